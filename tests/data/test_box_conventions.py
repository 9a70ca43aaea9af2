"""COCO boxes that are written as corners, centres or fractions."""

import numpy as np
import pytest
from support.datasets import load, rectangle, write_image, write_json, write_voc_file
from support.readings import objects, train, write_text

from anydet_runtime.errors import UserError

BOXES = [(2 + 5 * n, 30 - 3 * n, 16, 14) for n in range(10)]
EXPECTED = [("bolt", *box) for box in BOXES]
WRITERS = {
    "xywh": lambda x, y, w, h: [x, y, w, h],
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "cxcywh": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
}


def fractions(numbers):
    return (np.reshape(numbers, (-1, 2)) / (64, 48)).ravel().tolist()


def write(root, describe, boxes=BOXES):
    write_image(root / "a.png")
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
        "annotations": [{"image_id": 1, "category_id": 1} | describe(box) for box in boxes],
        "categories": [{"id": 1, "name": "bolt"}],
    }
    write_json(root / "instances.json", content)
    return root


@pytest.mark.parametrize("name", ["xyxy", "cxcywh"])
def test_another_convention_stops_until_it_is_named(tmp_path, name):
    write(tmp_path, lambda box: {"bbox": WRITERS[name](*box)})
    with pytest.raises(UserError, match=rf"a\.png.*Set data\.box_format={name} "):
        train(tmp_path)
    assert objects(train(tmp_path, box_format=name)) == EXPECTED
    assert train(tmp_path, box_format="xywh").boxes[0].tolist() == WRITERS[name](*BOXES[0])


@pytest.mark.parametrize("name", WRITERS)
def test_fractions_stop_until_their_convention_is_named(tmp_path, name):
    write(tmp_path, lambda box: {"bbox": fractions(WRITERS[name](*box))})
    with pytest.raises(UserError, match=r"fractions.*data\.box_format"):
        train(tmp_path)
    assert objects(train(tmp_path, box_format=name)) == EXPECTED


def test_areas_give_away_corners_that_stay_inside_the_image(tmp_path):
    boxes = [(4, 6, 10, 8), (9, 3, 12, 9)]
    write(tmp_path, lambda box: {"bbox": WRITERS["xyxy"](*box), "area": box[2] * box[3]}, boxes)
    with pytest.raises(UserError, match=r"data\.box_format=xyxy"):
        train(tmp_path)


def test_a_convention_from_other_labels_does_not_bend_right_boxes(tmp_path):
    write(tmp_path, lambda box: {"bbox": box})
    with pytest.raises(UserError, match=r"Set data\.box_format=xywh "):
        train(tmp_path, box_format="xyxy")
    write_image(tmp_path / "yolo/b.png")
    write_text(tmp_path / "yolo/b.txt", "0 0.5 0.5 0.25 0.5")
    assert objects(train(tmp_path / "yolo", box_format="cxcywh")) == [("0", 24, 12, 16, 24)]


def test_fractions_need_no_key_where_masks_or_tags_say_what_they_are(tmp_path):
    def with_mask(box):
        return {"bbox": fractions(box), "segmentation": [fractions(rectangle(*box))]}

    index = train(write(tmp_path / "coco", with_mask))
    assert objects(index) == EXPECTED
    assert index.polygons(3)[0].ravel() == pytest.approx(rectangle(*BOXES[3]))
    write_image(tmp_path / "voc/a.png")
    write_voc_file(tmp_path / "voc/a.xml", [("bolt", 0.25, 0.25, 0.5, 0.75, 0)])
    assert objects(train(tmp_path / "voc")) == [("bolt", 16, 12, 16, 24)]


def test_a_box_or_two_across_the_edge_is_no_other_convention(tmp_path):
    write(tmp_path, lambda box: {"bbox": box}, [*BOXES[2:8], (54, 20, 16, 14), (20, 38, 16, 14)])
    assert len(load(tmp_path, ("train",)).splits["train"].boxes) == 8
