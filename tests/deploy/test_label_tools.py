"""Pre-labels in the tools' own parsers, which `.ci/vendor-checks label_tools` installs."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.datasets import write_image

from anydet.deploy.prelabels.label_files import WRITERS, Labelled, Shape
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

pytestmark = pytest.mark.label_tools

CLASSES = LabelMap(('a "cat" <&>', "ёж"), (0, 7))
TRIANGLE = np.array([[10.0, 8], [30, 8], [30, 24]])
SHAPES = {
    "boxes": [Shape(1, 0.9, [10, 8, 20, 16], area=320), Shape(0, 0.8, [40, 8, 20, 16], area=320)],
    "polygons": [
        Shape(1, 0.9, [10, 8, 20, 16], (TRIANGLE,), 160),
        Shape(0, 0.8, [40, 8, 20, 16], (TRIANGLE + np.array([30, 0]),), 160),
    ],
}
EXPECTED = [("ёж", [10, 8, 30, 24]), ('a "cat" <&>', [40, 8, 60, 24])]


def extent(points):
    points = np.reshape(points, (-1, 2))
    return np.concatenate((points.min(0), points.max(0))).round(2).tolist()


@pytest.fixture(params=SHAPES)
def written(request, tmp_path):
    def write(tool):
        write_image(tmp_path / "images/a b.png")
        WRITERS[tool](tmp_path, [Labelled("a b.png", 64, 48, SHAPES[request.param])], CLASSES)
        return tmp_path

    return write


def test_label_studio_accepts_the_predictions_for_the_interface(written):
    from label_studio_sdk.label_interface import LabelInterface

    folder = written("label_studio")
    interface = LabelInterface((folder / "interface.html").read_text("utf-8"))
    interface.validate()
    (task,) = json.loads((folder / "tasks.json").read_bytes())
    (prediction,) = task["predictions"]
    assert interface.validate_task({"data": task["data"]}) and interface.validate_prediction(
        prediction
    )
    prediction["result"][0]["from_name"] = "another"
    assert not interface.validate_prediction(prediction)


def test_labelme_loads_the_shapes(written):
    from labelme import LabelFile

    shapes = LabelFile(str(written("labelme") / "images/a b.json")).shapes
    assert [(shape["label"], extent(shape["points"])) for shape in shapes] == EXPECTED


@pytest.mark.parametrize(
    ("tool", "file", "importer"),
    [
        ("cvat", "annotations.xml", "cvat"),
        ("coco", "annotations/instances_default.json", "coco_instances"),
    ],
)
def test_datumaro_which_cvat_is_built_on_imports_the_objects(written, tool, file, importer):
    import datumaro

    dataset = datumaro.Dataset.import_from(str(written(tool) / file), importer)
    names, (item,) = dataset.categories()[datumaro.AnnotationType.label], dataset
    found = {names[each.label].name: extent(each.points) for each in item.annotations}
    assert found == dict(EXPECTED)


def test_supervision_imports_the_yolo_files(written):
    import supervision

    folder = written("yolo")
    places = (str(folder / name) for name in ("images", "labels", "data.yaml"))
    dataset = supervision.DetectionDataset.from_yolo(*places)
    (found,) = dataset.annotations.values()
    names = [dataset.classes[label] for label in found.class_id]
    assert list(zip(names, map(extent, found.xyxy.astype(float)), strict=True)) == EXPECTED


POINTS = {"nose": (12.5, 9.0), "t<ail>": (28.0, 20.25)}


@pytest.fixture
def posed(tmp_path):
    def write(tool):
        write_image(tmp_path / "images/a b.png")
        classes = replace(CLASSES, skeleton=Skeleton(tuple(POINTS), edges=((0, 1),)))
        shape = SHAPES["boxes"][0]._replace(points=POINTS)
        WRITERS[tool](tmp_path, [Labelled("a b.png", 64, 48, [shape])], classes)
        return tmp_path

    return write


def test_label_studio_accepts_points(posed):
    from label_studio_sdk.label_interface import LabelInterface

    folder = posed("label_studio")
    interface = LabelInterface((folder / "interface.html").read_text("utf-8"))
    interface.validate()
    (prediction,) = json.loads((folder / "tasks.json").read_bytes())[0]["predictions"]
    assert len(prediction["result"]) == 3 and interface.validate_prediction(prediction)


def test_labelme_loads_points(posed):
    from labelme import LabelFile

    box, *points = LabelFile(str(posed("labelme") / "images/a b.json")).shapes
    assert {each["label"]: tuple(each["points"][0]) for each in points} == POINTS
    assert {each["group_id"] for each in points} == {box["group_id"]} == {1}


def test_datumaro_imports_cocos_points(posed):
    import datumaro

    file = posed("coco") / "annotations/person_keypoints_default.json"
    (item,) = datumaro.Dataset.import_from(str(file), "coco_person_keypoints")
    found = {each.type.name: list(each.points) for each in item.annotations}
    assert found == {"points": [12.5, 9, 28, 20.25], "bbox": EXPECTED[0][1]}
