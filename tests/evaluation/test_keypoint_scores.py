"""Keypoint scores against pycocotools, and each point's error."""

import csv
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.datasets import rectangle, write_json
from support.kites import NAMES, kite_content

FIGURES = ["AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl"]
both_scorers = pytest.mark.parametrize("scorer", ["hotcoco", "pycocotools"])


def evaluated(cli, labels, results, keys="report=false", run=None):
    if not hasattr(labels, "name"):
        labels = write_json(cli.folder / "data" / "labels.json", labels)
    results = write_json(cli.folder / "results.json", results)
    files = [f"data.val.annotations={labels}", f"predictions={results}"]
    return (run or cli.run)("evaluate", "data=custom tracking.enabled=false", keys, files)


def by_pycocotools(labels, results, sigmas=None):
    truth = COCO(labels)
    truth.dataset.setdefault("info", {})
    scorer = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), "keypoints")
    if sigmas is not None:
        scorer.params.kpt_oks_sigmas = np.array(sigmas)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return [None if value == -1 else value for value in scorer.stats]


def guesses(content, with_boxes, seed=0):
    """Several for each object, crowds too, so that some images have more than 20."""
    rng, results = np.random.default_rng(seed), []
    for item in content["annotations"]:
        box, points = np.array(item["bbox"]), np.reshape(item["keypoints"], (-1, 3)).astype(float)
        for _ in range(rng.choice([0, 1, 2, 12])):
            anywhere = box[:2] + rng.random((len(points), 2)) * box[2:]
            near = points[:, :2] + rng.normal(0, rng.uniform(0, 0.1) * box[3], (len(points), 2))
            places = np.where(points[:, 2:] > 0, near, anywhere)
            results.append(
                {key: item[key] for key in ("image_id", "category_id")}
                | {"keypoints": np.c_[places, rng.random(len(points))].ravel().tolist()}
                | {"score": rng.random()}
                | ({"bbox": (box * rng.uniform(0.9, 1.1, 4)).tolist()} if with_boxes else {})
            )
    return results


@both_scorers
@pytest.mark.parametrize("with_boxes", [True, False])
def test_coco_people_score_as_in_pycocotools(cli, real_data, scorer, with_boxes):
    for split in ("train", "val"):
        labels = real_data / "coco_keypoints" / f"person_keypoints_{split}2017.json"
        results = guesses(json.loads(labels.read_bytes()), with_boxes)
        metrics = evaluated(cli, labels, results, f"report=false scorer={scorer}").metrics
        expected = by_pycocotools(labels, results)
        assert 0.05 < expected[0] < 0.95
        assert [metrics[f"val/keypoints/{x}"] for x in FIGURES] == pytest.approx(expected, abs=1e-9)
        assert ("val/bbox/AP" in metrics) == with_boxes


@both_scorers
@pytest.mark.parametrize(
    ("key", "sigmas"), [("null", [0.05] * 4), ("0.1", [0.1] * 4), ("[0.1,0.02,0.02,0.3]", None)]
)
def test_drawn_objects_score_as_in_pycocotools(cli, scorer, key, sigmas):
    content, rng = kite_content(cli.folder / "data", images=12), np.random.default_rng(1)
    content["categories"].append(content["categories"][0] | {"id": 5, "name": "glider"})
    for n, item in enumerate(content["annotations"]):
        points = np.reshape(item["keypoints"], (4, 3))
        points[:, 2] = rng.integers(3, size=4) * (n % 7 > 0)
        item["keypoints"] = (points * (points[:, 2:] > 0)).ravel().tolist()
        item["num_keypoints"], item["iscrowd"] = int((points[:, 2] > 0).sum()), int(n % 11 == 3)
        item["category_id"], item["area"] = 5 if n % 6 > 3 else 1, item["area"] * (1 + n % 9)
    labels, results = write_json(cli.folder / "data/labels.json", content), guesses(content, True)
    keys = f"report=false scorer={scorer} data.keypoint_sigmas={key}"
    metrics = evaluated(cli, labels, results, keys).metrics
    expected = by_pycocotools(labels, results, sigmas or json.loads(key))
    assert [metrics[f"val/keypoints/{x}"] for x in FIGURES] == pytest.approx(expected, abs=1e-9)
    each = [metrics[f"val/keypoints/class_AP/{name}"] for name in ("kite", "glider")]
    assert np.mean(each) == pytest.approx(expected[0], abs=1e-9)
    assert metrics["val/keypoints/AP_low"] < expected[0] < metrics["val/keypoints/AP_high"]


def test_each_points_error_is_in_pixels_even_where_oks_matches_nothing(cli):
    content = kite_content(cli.folder / "data")
    offsets = [3, 4, 0, 60, 0, 0, 0, -60, 0, 0, 0, 0]
    results = [
        item | {"score": 0.9, "keypoints": np.add(item["keypoints"], offsets).tolist()}
        for item in content["annotations"][1:]
    ]
    content["annotations"][1]["keypoints"][:3] = 0, 0, 0  # its nose is not measured
    run = evaluated(cli, content, results, "report=true")
    errors = [run.metrics[f"val/keypoints/point_error/{name}"] for name in NAMES]
    assert errors == pytest.approx([5, 60, 60, 0])
    assert run.metrics["val/keypoints/pixel_error"] == pytest.approx((10 * 5 + 22 * 60) / 43)
    assert run.metrics["val/keypoints/AP75"] == 0
    assert "left_wing" in run.text
    with (run.folder / "report/keypoints.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == ["nose", "0.05", "11", "10", "5.0", "5.0", "5.0"]


def test_more_than_twenty_objects_of_an_image_all_count(cli):
    content = kite_content(cli.folder / "data", images=15)
    for item in content["annotations"]:
        item["image_id"] = 1
    run = evaluated(cli, content, [item | {"score": 1} for item in content["annotations"]])
    assert run.metrics["val/keypoints/AP"] == pytest.approx(1)
    assert "up to 100 count here" in " ".join(run.text.split())


def test_results_are_scored_by_all_that_they_have(cli):
    content = kite_content(cli.folder / "data")
    for item in content["annotations"]:
        item["segmentation"] = [rectangle(*item["bbox"])]
    results = [item | {"score": 1} for item in content["annotations"]]
    metrics = evaluated(cli, content, results).metrics
    assert [metrics[f"val/{x}/AP"] for x in ("bbox", "segm", "keypoints")] == pytest.approx([1] * 3)

    bare = [{k: v for k, v in x.items() if k not in ("bbox", "segmentation")} for x in results]
    metrics = evaluated(cli, content, bare, "report=true").metrics
    assert metrics["val/keypoints/pixel_error"] == 0
    assert "val/bbox/AP" not in metrics


def test_results_that_do_not_fit_the_labels(cli):
    content = kite_content(cli.folder / "data")
    good = content["annotations"][0] | {"score": 1}

    def refused(result, keys=""):
        return evaluated(cli, content, [good, result], keys, cli.refused)

    message = refused(good | {"keypoints": [1, 2, 1]})
    assert "detection 2" in message
    assert "4 points need 12" in message
    assert "has 2 values, for the 4 points" in refused(good, "data.keypoint_sigmas=[0.1,0.1]")
    assert "data.keypoint_sigmas" in refused(good, "data.keypoint_sigmas=0")
    for item in (*content["annotations"], *content["categories"]):
        del item["keypoints"]
    assert "val/keypoints/AP" not in evaluated(cli, content, [good]).metrics
    del good["bbox"]
    assert "only keypoints, and the labels have none" in refused(good)
