"""Lists such as train.txt, and label files whose names look like those of other files."""

import pytest
from support.datasets import kinds, load, write_image, write_voc_file
from support.readings import objects, train, write_text

from anydet.datasets.settings import SplitPaths
from anydet_runtime.errors import UserError

TEXTS = {
    "kitti": "bolt 0 0 0 8 6 24 18 0 0 0 0 0 0 0",
    "dota": "8 6 24 6 24 18 8 18 bolt 0",
    "yolo": "0 0.25 0.25 0.25 0.25",
}


def write_labelled(root, kind, stem, images="training/image_2", labels="training/label_2"):
    box = (sum(stem.encode()) * 7 % 50, 20, 9, 9)
    if kind == "folders":
        write_image(root / "images" / ("bolt", "nut")[int(stem) % 2] / f"{stem}.jpg", boxes=[box])
        return
    write_image(root / images / f"{stem}.jpg", boxes=[box])
    if kind == "voc":
        write_voc_file(root / labels / f"{stem}.xml", [("bolt", 8, 6, 24, 18, 0)])
    elif kind == "masks":
        write_image(root / "training/masks" / f"{stem}.png", boxes=[box])
    else:
        write_text(root / labels / f"{stem}.txt", TEXTS[kind])


def stems(dataset):
    return {s: [f[-7:-4] for f in sorted(x.all_files())] for s, x in dataset.splits.items()}


@pytest.mark.parametrize("kind", [*TEXTS, "voc", "masks", "folders"])
@pytest.mark.parametrize(
    ("place", "line"),
    [
        ("{}.txt", "{}"),
        ("training/label_2/{}.TXT", "{}.jpg"),
        ("splits/{}_list.txt", "D:\\data\\{}.jpg"),
        ("training/ImageSets/{}.txt", "{}"),
    ],
)
def test_lists_give_the_splits_wherever_they_lie(tmp_path, kind, place, line):
    expected = {"train": ["000", "002", "001", "003"], "val": ["004", "005"]}
    for split, names in expected.items():
        write_text(tmp_path / place.format(split), "\r\n".join(map(line.format, names)))
        for name in names:
            write_labelled(tmp_path, kind, name)
    dataset = load(tmp_path, task="classes" if kind == "folders" else "boxes")
    assert {s: set(own) for s, own in stems(dataset).items()} == {
        s: set(own) for s, own in expected.items()
    }
    assert (dataset.format, dataset.held_out) == (kind, False)
    assert set(kinds(dataset)) <= {"unnamed_classes", "mask_background"}


def test_lists_that_disagree_must_be_chosen_from(tmp_path):
    for fold, names in (("a", ["000", "001"]), ("b", ["001", "000"])):
        for split, name in zip(("train", "val"), names, strict=True):
            write_labelled(tmp_path, "kitti", name)
            write_text(tmp_path / fold / f"{split}.txt", name)
    with pytest.raises(UserError, match=r"train labels could be .*data\.train\.annotations"):
        load(tmp_path)
    dataset = load(tmp_path, train=SplitPaths("b/train.txt"), val=SplitPaths("b/val.txt"))
    assert stems(dataset) == {"train": ["001"], "val": ["000"]}


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("labels", ["images", "labels"])
def test_a_photos_labels_are_read_whatever_its_name(tmp_path, kind, labels):
    names = ["license_plate_1", "Licence", "README_2", "readme", "notes", "classes", "train"]
    for name in names:
        write_labelled(tmp_path, kind, name, "images", labels)
    write_text(tmp_path / "classes.txt", "bolt")
    write_text(tmp_path / labels / "LICENSE.txt", "Copyright 2020")
    write_text(tmp_path / labels / "README.roboflow.txt", "Exported in 2020")
    assert objects(train(tmp_path)) == [("bolt", 8, 6, 16, 12)] * len(names)
    write_text(tmp_path / labels / "license_plate_1.txt", "0 0.5")
    with pytest.raises(UserError, match=r"license_plate_1\.txt, line 1"):
        train(tmp_path)


def test_yolo_splits_that_were_exported_one_by_one(tmp_path):
    for subset, stems in (("Train", "123"), ("Validation", "45")):
        export = tmp_path / subset.lower()
        for stem in stems:
            write_labelled(export, "yolo", stem, f"images/{subset}", f"labels/{subset}")
        listed = "".join(f"data/images/{subset}/{stem}.jpg\n" for stem in stems)
        write_text(export / f"{subset}.txt", listed)
        write_text(export / "data.yaml", f"{subset}: {subset}.txt\nnames:\n  0: bolt\npath: .\n")
    dataset = load(tmp_path, ("train", "val"), score_seen=True)
    assert {split: len(x.labels) for split, x in dataset.splits.items()} == {"train": 3, "val": 2}
    assert not dataset.held_out
