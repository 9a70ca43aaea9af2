"""Results files join their labels by name, whatever their ids say."""

import json

import numpy as np
import pytest
from support.datasets import write_class_folders, write_coco, write_json
from support.scenes import index_of

from anydet.evaluation.result_names import ImageFinder

UNTRACKED = "report=false tracking.enabled=false"


@pytest.fixture
def labels(tmp_path):
    return write_coco(tmp_path / "data", ("val",)) / "annotations/instances_val.json"


def perfect(labels, file_name=str, category_name=str):
    """Right results, whose ids are those of other images and classes."""
    content = json.loads(labels.read_text())
    files = {each["id"]: each["file_name"] for each in content["images"]}
    names = {each["id"]: each["name"] for each in content["categories"]}
    return [
        {
            "image_id": 205 - each["image_id"],
            "file_name": file_name(files[each["image_id"]]),
            "category_id": 10 - each["category_id"],
            "category_name": category_name(names[each["category_id"]]),
            "bbox": each["bbox"],
            "score": 0.9,
        }
        for each in content["annotations"]
    ]


def arguments(cli, labels, results):
    write_json(cli.folder / "found.json", results)
    return "evaluate", "predictions=found.json", UNTRACKED, [f"data.val.annotations={labels}"]


def ap(cli, labels, results, *keys):
    return cli.run(*arguments(cli, labels, results), *keys).metrics["val/bbox/AP"]


@pytest.mark.parametrize(
    "spelling", [str, str.upper, "C:\\photos\\{}".format, lambda name: f"{name[:-3]}jpg"]
)
def test_names_decide_where_ids_disagree(cli, labels, spelling):
    assert ap(cli, labels, perfect(labels, spelling, str.title)) == pytest.approx(1)


def test_names_may_stand_as_ids_or_in_a_whole_coco_file(cli, labels):
    results = perfect(labels)
    as_ids = [each | {"image_id": each["file_name"][:-4], "file_name": None} for each in results]
    whole = {
        "images": [{"id": x["image_id"], "file_name": x.pop("file_name")} for x in results],
        "categories": [{"id": x["category_id"], "name": x.pop("category_name")} for x in results],
        "annotations": results,
    }
    assert ap(cli, labels, as_ids) == ap(cli, labels, whole) == pytest.approx(1)


def test_other_images_and_classes_cost_nothing(cli, labels):
    results = perfect(labels)
    others = [results[0] | {"file_name": "new.png"}, results[0] | {"category_name": "bird"}]
    assert ap(cli, labels, [*others, *results]) == pytest.approx(1)


def test_names_that_cannot_be_joined_are_refused(cli, labels):
    def error(results):
        return cli.refused(*arguments(cli, labels, results))

    assert "file_name x0_0.png" in error(perfect(labels, "x{}".format))
    twice = perfect(labels, "a/{}".format) + perfect(labels, "b/{}".format)
    assert "both stand for" in error(twice)
    plurals = perfect(labels, category_name="{}s".format)
    assert "category_name cats" in error(plurals)
    assert ap(cli, labels, plurals, "data.class_map={cat:cats,dog:dogs}") == pytest.approx(1)


def test_all_objects_of_a_crowded_image_count(cli, labels):
    content = json.loads(labels.read_text())
    first = content["annotations"][0] | {"segmentation": []}
    boxes = [[n % 15 * 4, n // 15 * 4, 3, 3] for n in range(150)]
    content["annotations"] = [first | {"id": n, "bbox": box} for n, box in enumerate(boxes)]
    results = perfect(write_json(labels, content))
    assert ap(cli, labels, results) == pytest.approx(1)
    # False detections with better scores take no place from the objects.
    false = [results[0] | {"bbox": [50, 42, 3, 3], "score": 2}] * 30
    assert ap(cli, labels, false + results) == pytest.approx(150 / 180, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["retinanet", "classifier"])
def test_what_predict_wrote_on_all_images_scores_as_its_checkpoint(cli, model):
    root = cli.folder / "data"
    if model == "classifier":
        write_class_folders(root, {"fist": 12, "palm": 12})
    else:
        write_coco(root, ("train",), images=20)
    data = ["data=custom", f"data.root={root}"]
    run = cli.train(model, data, UNTRACKED)
    found = cli.predict(run.path("best"), root, "pictures=false").folder / "predictions.json"
    scored = cli.run("evaluate", [f"predictions={found}"], data, UNTRACKED)
    expected = {name: x for name, x in run.scores().items() if name[-4:] not in ("_low", "high")}
    assert {name: scored.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert "are not among the val images" in scored.text


def test_results_for_images_that_the_model_has_seen_are_passed_over(tmp_path):
    whole = index_of(tmp_path, [[], [], []])
    entries = [{"image_id": 1}, {"image_id": 3}, {"file_name": "1.png"}, {"file_name": "2.png"}]
    scored, seen = (whole.select_images(np.array(rows)) for rows in ([1, 2], [0]))
    finder = ImageFinder(scored, entries, seen)
    assert list(map(finder.row, entries)) == [None, 1, None, 0] and not finder.unlabelled
