"""Pre-labels with keypoints: each tool's files are read back, and corrections are noticed."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.datasets import load, write_json
from support.photos import names_in, save_photo

from anydet.deploy.prelabels.writer import Prelabels
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.inputs.loading import load_image
from anydet_runtime.outputs.predicted import Predicted
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

TOOLS = "coco", "yolo", "labelme", "cvat", "label_studio"
POINTS = "nose", "left <wing>", "right <wing>", "ёж"
OWNERS = ("kite", (0, 1, 2)), ("pin", (0, 3))  # a ball has none
SKELETON = Skeleton(POINTS, (0, 2, 1, 3), ((0, 1), (0, 2), (0, 3)), OWNERS)
CLASSES = LabelMap(("kite", "pin", "ball"), (1, 2, 3), SKELETON)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYDET_CACHE", str(tmp_path / "cache"))


def found(number):
    """Two kites, a pin and a ball, whose boxes overlap so that only groups tell their points."""
    results = []
    for n, name in enumerate(("kite", "kite", "pin", "ball")):
        points = np.zeros((len(POINTS), 3))
        for point in SKELETON.points_of(name):
            points[point] = 12.25 + 4 * point + n, 20.5 + n + number + point, 0.1 + point / 4
        result = {"category_name": name, "score": 0.9, "bbox": [5.37 + n, 6.81, 30.25, 30.5]}
        results.append(result | {"keypoints": points.ravel().tolist()})
    return results


def draft(folder, tool):
    thresholds = dict.fromkeys(CLASSES.names, 0.5)
    writer = Prelabels(folder / "draft", folder / "new", tool, CLASSES, thresholds)
    for n in range(3):
        photo = save_photo(folder / f"new/p{n}.png", n)
        writer.add(Predicted(photo.name, Frame(load_image(photo)), found(n), found(n)))
    writer.close()
    return folder / "draft/labels"


def training_set(labels, task="keypoints", **keys):
    return load(labels, ("train",), task=task, **keys).splits["train"]


@pytest.mark.parametrize("tool", TOOLS)
def test_the_points_come_back_with_their_names_and_boxes(tmp_path, tool):
    labels = draft(tmp_path, tool)
    index = training_set(labels, train_on_prelabels=True)
    order = [index.classes.point_names.index(name) for name in POINTS]
    assert len(index) == 3 and len(index.classes.skeleton) == len(POINTS)
    for row in range(len(index)):
        items = sorted(index.objects(row), key=lambda item: index.boxes[item, 0])
        for item, result in zip(items, found(int(Path(index.file(row)).stem[1])), strict=True):
            expected = np.reshape(result["keypoints"], (-1, 3))
            expected[:, 2] = 2 * (expected[:, 2] > 0)
            assert index.classes.names[index.labels[item]] == result["category_name"]
            np.testing.assert_allclose(index.keypoints(item)[order], expected, atol=0.01)
            np.testing.assert_allclose(index.boxes[item], result["bbox"], atol=0.01)
    if tool in ("coco", "yolo"):  # the other formats have no place for the pairs
        flips = [index.classes.point_names[index.classes.skeleton.flips[n]] for n in order]
        assert flips == [POINTS[n] for n in SKELETON.flips]
    assert len(training_set(labels, "boxes", train_on_prelabels=True).labels) == 12


def move_a_point(labels, tool):
    """The first kite's nose in p0.png goes two pixels to the right."""
    if tool == "cvat":
        path = labels / "annotations.xml"
        path.write_bytes(path.read_bytes().replace(b"12.25,20.50", b"14.25,20.50"))
    elif tool == "yolo":
        words = (path := labels / "labels/p0.txt").read_text().split(" ")
        path.write_text(" ".join([*words[:5], str(float(words[5]) + 2 / 64), *words[6:]]))
    elif tool == "label_studio":  # submitting confirms
        tasks = json.loads((path := labels / "tasks.json").read_bytes())
        (task,) = (each for each in tasks if "p0" in each["data"]["image"])
        task["annotations"] = task["predictions"]
        write_json(path, tasks)
    else:
        (path,) = labels.glob("annotations/*.json" if tool == "coco" else "images/p0.json")
        path.write_bytes(re.sub(rb"12\.25(,\s*20\.5\b)", rb"14.25\1", path.read_bytes()))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_moved_point_is_a_correction(tmp_path, tool):
    labels = draft(tmp_path, tool)
    with pytest.raises(UserError, match="nobody has changed or checked"):
        training_set(labels)
    move_a_point(labels, tool)
    assert names_in(training_set(labels)) == {"p0.png"}


@pytest.mark.parametrize(
    "change",
    [
        lambda values: [*values[:2], 1, *values[3:]],
        lambda values: [0, 0, 0, *values[3:]],
        lambda values: values[:3] + values[6:] + values[3:6],
    ],
    ids=["hidden", "deleted", "swapped"],
)
def test_so_is_any_other_change_of_a_point(tmp_path, change):
    labels = draft(tmp_path, "coco")
    content = json.loads(
        (path := labels / "annotations/person_keypoints_default.json").read_bytes()
    )
    kite = content["annotations"][0]
    kite["keypoints"] = change(kite["keypoints"])
    write_json(path, content)
    assert names_in(training_set(labels)) == {content["images"][0]["file_name"]}


@pytest.mark.parametrize("mark", [{"flags": {"occluded": True}}, {"description": "hidden"}])
def test_so_is_hiding_a_point_in_labelme(tmp_path, mark):
    labels = draft(tmp_path, "labelme")
    content = json.loads((path := labels / "images/p0.json").read_bytes())
    content["shapes"][1] |= mark
    write_json(path, content)
    assert names_in(training_set(labels)) == {"p0.png"}
