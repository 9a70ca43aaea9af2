"""Mask pictures: their backgrounds, their classes and their splits."""

import numpy as np
import pytest
from PIL import Image
from support.datasets import kinds, load, write_image, write_json
from support.readings import objects, train, write_text

from anydet_runtime.errors import UserError

BOXES = [(4, 4, 16, 12), (20, 4, 16, 12), (44, 28, 16, 16)]  # the first two touch
BLACK, WHITE, RED, GREEN, BLUE = (0, 0, 0), (255,) * 3, (128, 0, 0), (0, 128, 0), (0, 0, 255)


def write_mask(root, place, values, background=0, palette=None, **options):
    write_image(
        root / "images" / f"{(root / place).stem}.jpg", boxes=[(ord(place[-5]) % 9, 1, 9, 9)]
    )
    mask = np.full((48, 64, *np.shape(background)), background, np.uint8)
    for (x, y, width, height), value in zip(BOXES, values, strict=True):
        mask[y : y + height, x : x + width] = value
    image = Image.fromarray(mask)
    if palette:
        image.putpalette([channel for colour in palette for channel in colour])
    (root / place).parent.mkdir(parents=True, exist_ok=True)
    image.save(root / place, **options)


def named(*names):
    return sorted((name, *box) for name, box in zip(names, BOXES, strict=True) if name)


@pytest.mark.parametrize(
    ("values", "background", "palette"),
    [
        ([RED, BLACK, BLUE], WHITE, None),
        ([RED, GREEN, BLUE], (68, 1, 84), None),
        ([1, 2, 3], 255, None),
        ([0, 1, 2], 3, [RED, GREEN, BLUE, WHITE]),
    ],
)
def test_a_background_that_is_not_black_is_no_object(tmp_path, values, background, palette):
    write_mask(tmp_path, "masks/a.png", values, background, palette)
    dataset = load(tmp_path, ("train",))
    assert sorted(objects(dataset.splits["train"])) == named("object", "object", "object")
    assert kinds(dataset) == {"mask_background": 1}


@pytest.mark.parametrize(("value", "background"), [(255, 0), (WHITE, BLACK), (0, 255)])
def test_black_and_white_jpeg_masks(tmp_path, value, background):
    write_mask(tmp_path, "masks/a.jpg", [value, background, background], background)
    assert objects(train(tmp_path)) == named("object", None, None)


def test_other_jpeg_masks_need_their_colours_listed(tmp_path):
    write_mask(tmp_path, "masks/a.jpg", [RED, BLACK, BLUE], BLACK, quality=95)
    with pytest.raises(UserError, match=r"a\.jpg is a JPEG mask"):
        train(tmp_path)
    write_text(tmp_path / "labelmap.txt", "bolt:128,0,0::\nnut:0,0,255::")
    assert sorted(objects(train(tmp_path))) == named("bolt", None, "nut")


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("class_names.txt", "__ignore__\n_background_\nbolt\nnut", [1, 2, 1]),
        ("class_names.txt", "_background_\nbolt\nnut", [RED, GREEN, RED]),
        ("classes.txt", "bolt\nnut", [1, 2, 1]),
        ("labels.txt", "10: bolt\n20: nut", [10, 20, 10]),
        ("label_colors.txt", "0 0 255\tbolt\n0 128 0\tnut\n0 0 0\tVoid", [BLUE, GREEN, BLUE]),
        ("class_dict.csv", "name,r,g,b\nbolt,0,0,255\nnut,0,128,0", [BLUE, GREEN, BLUE]),
        ("id2label.json", '{"0": "background", "3": "bolt", "7": "nut"}', [3, 7, 3]),
    ],
)
def test_values_are_the_classes_that_a_file_names(tmp_path, name, text, values):
    write_mask(tmp_path, "masks/a.png", values, BLACK if np.ndim(values) > 1 else 0)
    write_text(tmp_path / name, text)
    assert sorted(objects(train(tmp_path))) == named("bolt", "nut", "bolt")
    assert len(train(tmp_path, separate_masks=False).labels) == 2


def test_a_list_that_does_not_fit_the_values(tmp_path):
    write_mask(tmp_path, "masks/a.png", [1, 2, 3])
    write_text(tmp_path / "classes.txt", "cell")
    dataset = load(tmp_path, ("train",))
    assert len(dataset.splits["train"].labels) == 3 and kinds(dataset) == {"unused_names": 1}
    write_text(tmp_path / "classes.txt", "sky\nroad\ncar\ntree")
    with pytest.raises(UserError, match="whether sky is the value 0 or 1"):
        train(tmp_path)
    write_json(tmp_path / "classes.json", {"bolt": 1, "nut": 2})
    with pytest.raises(UserError, match=r"a\.png has the value 3, which .*classes\.json"):
        train(tmp_path)


def test_black_and_white_masks_are_not_emptied_by_a_class_list(tmp_path):
    write_mask(tmp_path, "masks/a.png", [255, 0, 0])
    write_text(tmp_path / "classes.txt", "background\nbolt\nnut")
    assert objects(train(tmp_path)) == named("object", None, None)
    write_text(tmp_path / "classes.txt", "background\nbolt")
    assert objects(train(tmp_path)) == named("bolt", None, None)


def test_pascals_layout_gives_objects_their_classes_and_splits(tmp_path):
    palette = [BLACK, RED, GREEN, BLUE] + [(224, 224, 192)] * 252
    for stem, split in (("a", "train"), ("b", "val")):
        write_mask(tmp_path, f"SegmentationClass/{stem}.png", [2, 2, 255], palette=palette)
        write_mask(tmp_path, f"SegmentationObject/{stem}.png", [1, 2, 255], palette=palette)
        write_image(tmp_path / f"SegmentationClassVisualization/{stem}.png", boxes=BOXES)
        write_text(tmp_path / f"ImageSets/Segmentation/{split}.txt", stem)
    dataset = load(tmp_path)
    assert [index.image_id(0) for index in dataset.splits.values()] == ["a", "b"]
    assert objects(dataset.splits["val"]) == named("2", "2", None)
    write_text(tmp_path / "labelmap.txt", "background:0,0,0::\nbolt:128,0,0::\nnut:0,128,0::")
    assert objects(train(tmp_path)) == named("nut", "nut", None)
