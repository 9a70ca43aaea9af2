import csv
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name
from pycocotools import mask as mask_codec
from support.batches import random_boxes
from support.datasets import write_class_folders, write_coco, write_json, write_voc_file
from torchmetrics.functional import classification
from torchvision.models.detection.roi_heads import paste_masks_in_image

from anydet.batches.arrays import as_found
from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.names import metric_safe
from anydet.evaluation.result_names import ClassFinder, ImageFinder
from anydet.evaluation.results_file import ResultsFile, read_entries, read_results
from anydet.structures import ClassificationBatch, Detections
from anydet.tasks import BOXES, CLASSES, MASKS
from anydet_runtime.outputs.coco_results import image_results

FIGURES = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
both_scorers = pytest.mark.parametrize("scorer", ["hotcoco", "pycocotools"])


def score(labels, results, scorer, limit=100):
    settings = DataSettings(val=SplitPaths(str(labels)))
    index = load_dataset(settings, BOXES, ("val",), with_images=False).splits["val"]
    evaluator = DetectionEvaluator(index, MASKS.iou_types, limit, scorer)
    images = ImageFinder(index, read_entries(results), None)
    file = ResultsFile(
        results, "val", index, images, ClassFinder(index.classes, index.classes, {}, False)
    )
    evaluator.add_results(read_results(file, MASKS.iou_types))
    return evaluator.score()


def truth_as_results(labels, folder):
    items = json.loads(labels.read_text(encoding="utf-8"))["annotations"]
    results = [item | {"score": 1.0} for item in items if not item.get("iscrowd")]
    return write_json(folder / "results.json", results)


@both_scorers
@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_cocoapis_sample_results(cli, real_data, scorer, kind):
    folder = real_data / "coco_results"
    files = [
        f"predictions={folder / f'instances_val2014_fake{kind}100_results.json'}",
        f"data.val.annotations={folder / 'instances_val2014_100.json'}",
    ]
    metrics = cli.run("evaluate", f"data=custom scorer={scorer}", files).metrics
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))[kind]
    assert [metrics[f"val/{kind}/{name}"] for name in FIGURES] == pytest.approx(expected, abs=1e-9)


@both_scorers
def test_real_truth_scores_1_against_itself(real_data, tmp_path, scorer):
    labels = real_data / "coco_results" / "instances_val2014_100.json"
    scores = score(labels, truth_as_results(labels, tmp_path), scorer)
    assert [scores["bbox/AP"], scores["segm/AP"]] == pytest.approx([1, 1], abs=1e-12)


@both_scorers
def test_truth_with_id_0_text_ids_and_missing_fields_scores_1(tmp_path, scorer):
    def edit(content):
        for image in content["images"]:
            image["id"] = f"photo {image['id']}"
        for item in content["annotations"]:
            item["image_id"] = f"photo {item['image_id']}"
            del item["area"], item["iscrowd"]

    labels = write_coco(tmp_path, ["val"], edit, ids=(0, 7)) / "annotations" / "instances_val.json"
    scores = score(labels, truth_as_results(labels, tmp_path), scorer)
    assert [scores["bbox/AP"], scores["segm/class_AP/cat"]] == pytest.approx([1, 1], abs=1e-12)
    assert scores["bbox/APl"] is None


@both_scorers
def test_no_detections_score_0(tmp_path, scorer):
    labels = write_coco(tmp_path, ["val"]) / "annotations" / "instances_val.json"
    scores = score(labels, write_json(tmp_path / "results.json", []), scorer)
    assert (scores["bbox/AP"], scores["segm/AP"], scores["bbox/AR100"]) == (0, 0, 0)


@both_scorers
def test_the_detection_limit_reaches_the_scorer(tmp_path, scorer):
    def edit(content):
        boxes = [[4 * (n % 15), 4 * (n // 15), 3, 3] for n in range(150)]
        content["annotations"] = [{"image_id": 100, "category_id": 3, "bbox": b} for b in boxes]

    labels = write_coco(tmp_path, ["val"], edit) / "annotations" / "instances_val.json"
    results = truth_as_results(labels, tmp_path)
    assert score(labels, results, scorer)["bbox/AR100"] == pytest.approx(100 / 150)
    assert score(labels, results, scorer, limit=200)["bbox/AP"] == pytest.approx(1)


@both_scorers
@pytest.mark.parametrize("finds_difficult", [False, True])
def test_a_difficult_object_is_neither_required_nor_punished(tmp_path, scorer, finds_difficult):
    write_voc_file(tmp_path / "voc" / "a.xml", [("x", 0, 0, 9, 9, 1), ("x", 20, 20, 30, 30, 0)])
    found = [([20, 20, 10, 10], 0.5)] + [([0, 0, 9, 9], 0.9)] * finds_difficult
    results = [{"image_id": "a", "category_id": 1, "bbox": box, "score": s} for box, s in found]
    scores = score(tmp_path / "voc", write_json(tmp_path / "results.json", results), scorer)
    assert scores["bbox/AP"] == pytest.approx(1)


@given(st.integers(0, 10_000))
def test_masks_pasted_in_their_boxes_equal_full_size_pasting(seed):
    torch.manual_seed(seed)
    boxes, masks = random_boxes(4, extent=60).clamp(max=40) * 1.5 - 10, torch.rand(4, 28, 28) + 0.2
    boxes, ones = boxes.clamp(0, 40), torch.ones(4)
    found = Detections(boxes, ones, ones.long(), ones.bool(), masks)
    results = image_results(as_found(found).resized((40, 40), (80, 120)), (80, 120))
    full_size = boxes * torch.tensor([3, 2, 3, 2])
    expected = paste_masks_in_image(masks[:, None], full_size, (80, 120))[:, 0] > 0.5
    for result, bitmap, box in zip(results, expected, full_size, strict=True):
        assert np.array_equal(mask_codec.decode(result["segmentation"]), bitmap)
        assert result["bbox"][:2] == pytest.approx(box[:2].tolist(), abs=1e-3)


@given(st.lists(st.text("aA@,./ _é:\\\n%$", max_size=4), unique=True, max_size=12))
def test_class_names_become_distinct_valid_metric_names(names):
    safe = metric_safe(names)
    assert len({name.casefold() for name in safe}) == len(names)
    for name in safe:
        _validate_metric_name(f"val/bbox/class_AP/{name}")
        assert not set(name) & set("/:")


def test_classification_scores_equal_torchmetrics(tmp_path):
    names = ["=1+1", "$\\bad$", "猫", "d", "e", "f", "g"]
    write_class_folders(tmp_path / "data", {name.replace("\\", ""): 5 for name in names})
    settings = DataSettings(root=str(tmp_path / "data"))
    index = load_dataset(settings, CLASSES, ("train",)).splits["train"]
    torch.manual_seed(0)
    truth = torch.tensor(index.labels)
    output = (torch.randn(35, 7) + 1.5 * torch.eye(7)[truth]).softmax(1)
    evaluator = ClassificationEvaluator(index)
    evaluator.add(ClassificationBatch(None, torch.arange(35)), output)
    scores = evaluator.score()
    for k in (1, 5):
        expected = classification.multiclass_accuracy(output, truth, 7, "micro", top_k=k)
        assert scores[f"top{k}"] == pytest.approx(float(expected))
    for figure in ("precision", "recall"):
        expected = getattr(classification, f"multiclass_{figure}")(output, truth, 7, None)
        actual = [value for name, value in scores.items() if figure in name]
        assert actual == pytest.approx(expected.tolist())
    CLASSES.write_report(evaluator, tmp_path / "report")
    with (tmp_path / "report" / "confusion_matrix.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sum(int(r["count"]) for r in rows if r["true"] == r["predicted"]) == round(
        35 * scores["top1"]
    )
    assert "'=1+1" in {row["true"] for row in rows}
    assert (tmp_path / "report" / "confusion_matrix.png").stat().st_size > 5000
