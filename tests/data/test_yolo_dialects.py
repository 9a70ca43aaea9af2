"""YOLO as trainers, trackers and labelling tools write it."""

from pathlib import Path

import pytest
from support.datasets import kinds, load, write_image, write_json
from support.readings import objects, train, write_text

from anydet_runtime.errors import UserError

BOX, BOX_READ = "0 0.5 0.5 0.25 0.5", (24, 12, 16, 24)
OUTLINE = "0 0.375 0.25 0.625 0.25 0.625 0.75 0.375 0.75"


def labelled(root, text=BOX, image="images/a.png", labels="labels/a.txt"):
    write_image(root / image, boxes=[(len(image), sum(image.encode()) % 30, 9, 9)])
    write_text(root / labels, text)


def names(index):
    return sorted(Path(index.file(row)).name for row in range(len(index)))


@pytest.mark.parametrize(
    ("lines", "has_masks", "finding"),
    [
        ([f"{BOX} 0.9 1", f"{BOX} 0.8 27", f"{BOX} 0.7"], False, "extra_numbers"),
        ([f"{BOX} 0.9 1"], False, "extra_numbers"),
        (["0 3 0.5 0.5 0.25 0.5"], False, "extra_numbers"),
        ([f"{OUTLINE} 0.9"], True, "extra_numbers"),
        ([f"{OUTLINE} 0.9 1", f"{OUTLINE} 0.9 2"], True, "extra_numbers"),
        ([f"{OUTLINE} 4"], True, "extra_numbers"),
        ([f"{BOX} 0.4 0.3 2 0 0 0", f"{BOX} 0.4 0.3 1 0.6 0.7 2"], False, "keypoints"),
        ([f"{BOX} 0.4 0.3 0.6 0.7 0.5 0.5"] * 3, False, "keypoints"),
        ([f"{BOX} 0.4 0.3 0.98 0.6 0.7 0.41 0.9"] * 3, False, "keypoints"),
        (["0 0.375 0.25 0.625 0.25 0.5 0.75"] * 3, True, None),
        ([f"{OUTLINE} 0.4 0.5"] * 3, True, None),
    ],
)
def test_what_follows_a_box_or_a_polygon(tmp_path, lines, has_masks, finding):
    labelled(tmp_path, "\n".join(lines))
    write_text(tmp_path / "classes.txt", "bolt")
    dataset = load(tmp_path, ("train",))
    assert objects(index := dataset.splits["train"]) == [("bolt", *BOX_READ)] * len(lines)
    assert index.has_mask.tolist() == [has_masks] * len(lines)
    assert list(kinds(dataset)) == ([finding] if finding else [])


def test_a_polygon_may_end_on_the_edge_and_may_not_lack_a_number(tmp_path):
    labelled(tmp_path, "0 0.25 0.5 0.5 1 0.25 1")
    assert objects(train(tmp_path)) == [("0", 16, 24, 16, 24)]
    labelled(tmp_path, "\n".join([OUTLINE] * 9 + [OUTLINE[:-5]]))
    with pytest.raises(UserError, match=r"a\.txt, line 10: .*odd number"):
        train(tmp_path)


def test_each_folder_has_its_own_class_list(tmp_path):
    for day, listed in (("day1", "bolt\nnut"), ("day2", "nut\nwasher\nbolt")):
        labelled(tmp_path, BOX, f"{day}/{day}.png", f"{day}/{day}.txt")
        write_text(tmp_path / day / "classes.txt", listed)
    for _ in range(2):
        assert [name for name, *_ in objects(train(tmp_path))] == ["bolt", "nut"]
        write_text(tmp_path / "data.yaml", "names: [bolt, nut]")
    (tmp_path / "data.yaml").unlink()
    labelled(tmp_path, BOX, "day3/c.png", "day3/c.txt")
    with pytest.raises(UserError, match="day3 has no class list"):
        train(tmp_path)


def test_label_studios_prefixes_and_ids(tmp_path):
    labelled(tmp_path, BOX.replace("0", "5", 1), "images/my a.png", "labels/1a2b3c4d-my%20a.txt")
    labelled(tmp_path, BOX.replace("0", "1", 1), "images/b.png", "labels/ffee0011__b.txt")
    write_text(tmp_path / "classes.txt", "bolt\nnut\n")
    categories = [{"id": 1, "name": "bolt"}, {"id": 5, "name": "nut"}]
    write_json(tmp_path / "notes.json", {"categories": categories})
    index = train(tmp_path)
    assert names(index) == ["b.png", "my a.png"] and index.classes.ids == (1, 5)
    assert [name for name, *_ in objects(index)] == ["nut", "bolt"]
    write_text(tmp_path / "labels/00000000-b.txt", BOX.replace("0", "1", 1))  # another b.png
    with pytest.raises(UserError, match="not found"):
        train(tmp_path)


def test_labels_named_after_the_whole_file(tmp_path):
    for number, name in enumerate(("a.jpg", "a.png")):
        labelled(tmp_path, f"{number}{BOX[1:]}", f"images/{name}", f"labels/{name}.txt")
    labelled(tmp_path, f"2{BOX[1:]}", "images/b.png.jpg", "labels/b.png.txt")
    index = train(tmp_path)
    assert [Path(index.file(row)).name for row in range(3)] == ["a.jpg", "a.png", "b.png.jpg"]
    assert index.labels.tolist() == [0, 1, 2]


def test_folders_without_labels_are_background_only_where_something_says_so(tmp_path):
    for split in ("train", "val"):
        labelled(tmp_path, BOX, f"images/{split}/x/{split}.png", f"labels/{split}/x/{split}.txt")
    for place in ("train/negatives/n", "train/walls/w", "val/walls/v", "unsorted/u"):
        write_image(tmp_path / f"images/{place}.png")
    assert list(map(names, load(tmp_path).splits.values())) == [["n.png", "train.png"], ["val.png"]]
    write_text(tmp_path / "data.yaml", "train: images/train\nval: images/val\nnames: [a]")
    expected = [["n.png", "train.png", "w.png"], ["v.png", "val.png"]]
    assert list(map(names, load(tmp_path).splits.values())) == expected


def test_darknet_says_which_list_validates(tmp_path):
    for name, listing in (("a", "train"), ("b", "test")):
        labelled(tmp_path, BOX, f"obj/{name}.png", f"obj/{name}.txt")
        write_text(tmp_path / f"{listing}.txt", f"data/obj/{name}.png")
    write_text(tmp_path / "obj.data", "train  = data/train.txt\nvalid=C:\\x\\test.txt\nbackup = b/")
    assert list(map(names, load(tmp_path).splits.values())) == [["a.png"], ["b.png"]]
