"""Masks under any name and in any place, and what the values of a map mean."""

import numpy as np
import pytest
from PIL import Image
from support.datasets import load, write_image
from support.readings import objects, train, write_text

from anydet_runtime.errors import UserError

SPOTS = [(4, 4, 10, 8), (24, 4, 10, 8), (44, 4, 10, 8), (4, 30, 10, 8)]


def write_pair(root, photo, mask, values):
    """`values` gives the mask's value at each box."""
    write_image(root / photo, boxes=list(values))
    pixels = np.zeros((48, 64), np.uint8)
    for (x, y, width, height), value in values.items():
        pixels[y : y + height, x : x + width] = value
    (root / mask).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(root / mask)


def write_pairs(root, photo, mask, numbers=range(3)):
    """Return the box of each photo."""
    boxes = {photo.format(n): (8 * n, 8, 16, 16) for n in numbers}
    for n, box in zip(numbers, boxes.values(), strict=True):
        write_pair(root, photo.format(n), mask.format(n), {box: 255})
    return boxes


def boxes_by_photo(index, root):
    names = [file.removeprefix(str(root))[1:].replace("\\", "/") for file in index.all_files()]
    return dict(zip(names, (item[1:] for item in objects(index)), strict=True))


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/00{}_image.png", "masks/00{}_mask.png"),
        ("images/img_{}.jpg", "masks/mask_{}.png"),
        ("images/image00{}.png", "labels/label{}.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("image_{}.png", "mask_{}.png"),
        ("image_{}.jpg", "MASK_{}.jpg"),
        ("p{}.jpg", "p{}.png"),
        ("inputs/p{}.png", "targets/p{}.png"),
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.gif"),
        ("photos/a_{}.png", "photos_labels/a_{}_L.png"),
        ("case{}/img.png", "case{}/label.png"),
        ("segmentation/p{}.png", "segmentation/p{}_mask.png"),
    ],
)
def test_masks_pair_with_photos_however_they_are_named(tmp_path, photo, mask):
    expected = write_pairs(tmp_path, photo, mask)
    index = train(tmp_path)
    assert boxes_by_photo(index, tmp_path) == expected and index.classes.names == ("object",)
    with pytest.raises(UserError, match="holds masks labels"):
        load(tmp_path, task="classes")


def test_a_mask_whose_photo_is_lost_takes_no_other(tmp_path):
    expected = write_pairs(tmp_path, "images/dog_{}_rgb.png", "masks/dog_{}_mask.png")
    write_pair(tmp_path, "lost.png", "masks/cat_1_mask.png", {SPOTS[3]: 255})
    (tmp_path / "lost.png").unlink()
    assert boxes_by_photo(train(tmp_path, max_dropped=0.5), tmp_path) == expected


@pytest.mark.parametrize("task", ["masks", "classes"])
def test_masks_that_pair_with_nothing_stop(tmp_path, task):
    write_pairs(tmp_path, "images/1{}.jpg", "masks/2{}.png")
    with pytest.raises(UserError, match=r"20\.png is a mask, and no photo"):
        load(tmp_path, task=task)


def test_masks_in_class_folders_are_no_photos(tmp_path):
    photos = write_pairs(tmp_path, "crack/Imgs/p{}.jpg", "crack/Imgs/p{}.png", [0, 1])
    photos |= write_pairs(tmp_path, "pit/Imgs/p{}.jpg", "pit/Imgs/p{}.png", [2, 3])
    assert [name for name, *_ in objects(train(tmp_path))] == ["crack", "crack", "pit", "pit"]
    index = train(tmp_path, task="classes", format="folders")
    assert index.all_files() == [str(tmp_path / name) for name in photos]


def test_a_mask_is_no_background_photo(tmp_path):
    photos = write_pairs(tmp_path, "p{}.jpg", "p{}.png")
    for n in range(2):
        write_text(tmp_path / f"p{n}.txt", "0 0.5 0.5 0.2 0.2")
    assert train(tmp_path).all_files() == [str(tmp_path / name) for name in photos]


def test_drawings_of_one_name_in_two_classes_are_no_masks(tmp_path):
    for name in ("ring", "square"):
        write_pairs(tmp_path, "photos/{}.png", f"data/{name}/{{}}.png")
    assert len(train(tmp_path / "data", task="classes")) == 6


def write_maps(root, maps):
    for n, values in enumerate(maps):
        write_pair(
            root, f"images/{n}.jpg", f"masks/{n}.png", dict(zip(SPOTS, values, strict=False))
        )


def names(root, **keys):
    return [name for name, *_ in objects(train(root, **keys))]


def test_values_that_cover_several_shapes_are_classes(tmp_path):
    write_maps(tmp_path, [(1, 1, 2), (1, 2, 2), (1, 1, 2, 2)])
    assert "".join(names(tmp_path)) == "1121221122"
    assert names(tmp_path, mask_values="objects") == ["object"] * 6


@pytest.mark.parametrize(
    "maps",
    [
        [(1, 2, 3), (1, 2), (1,), (1, 2, 3, 4), (1, 2, 1)],  # something hides the last one's middle
        [(17, 93), (201, 5, 44), (120,), (64, 9)],
    ],
)
def test_values_in_a_row_or_at_random_are_objects(tmp_path, maps):
    write_maps(tmp_path, maps)
    assert names(tmp_path) == ["object"] * sum(len(set(values)) for values in maps)


@pytest.mark.parametrize("maps", [[(1, 1, 2)], [(1,), (2,), (1, 2), (2,)]])
def test_values_that_could_be_either_stop_until_the_key_is_set(tmp_path, maps):
    write_maps(tmp_path, maps)
    with pytest.raises(UserError, match=r"\d\.png.*data\.mask_values=classes"):
        train(tmp_path)
    assert names(tmp_path, mask_values="classes") == [str(v) for values in maps for v in values]
