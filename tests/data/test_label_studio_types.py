"""A Label Studio region is what its type declares, whatever else a script has put in its value."""

import pytest
from support.datasets import kinds, load, write_image, write_json
from support.readings import objects

PLACE = {"x": 25, "y": 25, "width": 25, "height": 50}


def result(kind, **value):
    return {"type": kind, "from_name": kind, "value": PLACE | value}


@pytest.mark.parametrize(
    "point",
    [
        [result("keypointlabels", keypointlabels=["tip"])],
        [result("labels", labels=["tip"]) | {"id": "a"}, result("keypoint") | {"id": "a"}],
        [{"from_name": "tips", "value": PLACE | {"keypointlabels": ["tip"]}}],
    ],
)
def test_the_declared_type_decides(tmp_path, point):
    corners = [[0, 0], [50, 0], [50, 25]]
    results = [
        *point,
        result("rectanglelabels", rectanglelabels=["box"], points=corners, radiusX=1),
        result("polygonlabels", polygonlabels=["outline"], points=corners, rle=[]),
    ]
    write_image(tmp_path / "a.png")
    task = {"data": {"image": "a.png"}, "annotations": [{"result": results}]}
    write_json(tmp_path / "export.json", [task])
    dataset = load(tmp_path, ("train",))
    assert objects(dataset.splits["train"]) == [("box", 16, 12, 16, 24), ("outline", 0, 0, 32, 12)]
    assert kinds(dataset) == {"not_an_object": 1}
