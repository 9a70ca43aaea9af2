import numpy as np
import pytest
from support import datasets
from support.datasets import write_class_folders, write_image, write_voc_file

from anydet.datasets.matching import match_to_model
from anydet.tasks import BOXES, CLASSES
from anydet_runtime.errors import UserError


def load(root, task, splits=("train", "val"), **settings):
    return datasets.load(root, splits, task, **settings)


def write_voc(root, encoding="utf-8"):
    objects = {
        "a": [("zebra", 1, 2, 21, 12, 0), ("été", "5,5", 6, 15.5, 26, 1)],
        "b 1": [("zebra", 1, 2, 21, 12, 0)],
        "c": [],
    }
    for stem, items in objects.items():
        write_image(root / "JPEGImages" / f"{stem}.JPG")
        write_image(root / "SegmentationClass" / f"{stem}.png")
        write_voc_file(root / "Annotations" / f"{stem}.xml", items, "stale.jpg", encoding=encoding)
    lists = root / "ImageSets" / "Main"
    lists.mkdir(parents=True)
    for name, text in (("train", "a\r\n\r\nc\r\n"), ("val", "b 1\n"), ("zebra_train", "a  1\n")):
        (lists / f"{name}.txt").write_text(text, encoding=encoding, newline="")
    return root


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_voc_with_image_sets(tmp_path, encoding):
    write_voc(tmp_path / "VOCdevkit" / "VOC2007", encoding)
    dataset = load(tmp_path, "boxes")
    train = dataset.splits["train"]
    match_to_model(dataset, BOXES, train.classes, 100)
    assert train.boxes.tolist() == [[1, 2, 20, 10], [5.5, 6, 10, 20]]
    assert train.difficult.tolist() == [False, True]
    assert [train.classes.names[label] for label in train.labels] == ["zebra", "été"]
    assert train.file(1).endswith("c.JPG")
    val = dataset.splits["val"]
    assert (val.image_id(0), val.labels.tolist()) == ("b 1", [train.labels[0]])


def test_voc_beside_its_images(tmp_path):
    for split in ("Train", "valid"):
        write_image(tmp_path / split / "x.png", size=(30, 20))
        write_voc_file(tmp_path / split / "1.xml", [("a", 1, 2, 9, 9, 0)], "x.png", size=(0, 0))
    splits = load(tmp_path, "boxes").splits
    assert splits["val"].file(0) == str(tmp_path / "valid" / "x.png")
    assert splits["train"].size(0) == (20, 30)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation><object>", "a.xml is not valid XML"),
        ("<annotation><object><name>x</name></object></annotation>", "a.xml, object 1: .*xmin"),
        ('<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>', "entities"),
    ],
)
def test_a_broken_xml_file_is_named(tmp_path, text, message):
    (write_voc(tmp_path) / "Annotations" / "a.xml").write_text(text, encoding="utf-8")
    with pytest.raises(UserError, match=message):
        load(tmp_path, "boxes")


def test_real_voc(real_data):
    report = load(real_data / "bccd", "boxes", ("train", "val", "test")).report()
    files = (real_data / "bccd" / "Annotations").glob("*.xml")
    objects = sum(path.read_text(encoding="utf-8").count("<object>") for path in files)
    splits = [report[split] for split in ("train", "val", "test")]
    assert [split["images"] for split in splits] == [205, 87, 72]
    assert sum(split["objects"] for split in splits) == objects - 2  # two have no size


def test_class_folders_without_splits_are_stratified(tmp_path):
    write_class_folders(tmp_path / "archive", {"train": 10, "car": 20, "bus": 1})
    write_image(tmp_path / "archive" / ".thumbnails" / "a.jpg")
    splits = load(tmp_path, "classes").splits
    assert splits["train"].classes.names == ("bus", "car", "train")
    assert np.bincount(splits["val"].labels).tolist() == [0, 4, 2]
    assert np.bincount(splits["train"].labels).tolist() == [1, 16, 8]


def test_class_folders_with_splits_match_by_name(tmp_path):
    write_class_folders(tmp_path / "Training", {"a": 2, "b": 2, "c": 2})
    write_class_folders(tmp_path / "validation", {"c": 1, "new": 1})
    dataset = load(tmp_path, "classes")
    match_to_model(dataset, CLASSES, dataset.splits["train"].classes, None)
    assert dataset.splits["val"].labels.tolist() == [2, 3]
    assert len(set(dataset.splits["val"].classes.ids)) == 4
    found = {finding.kind: finding.examples for finding in dataset.findings}
    assert (found["untrained_class"], found["absent_class"]) == (["new"], ["a", "b"])


def test_a_subset_of_classes(tmp_path):
    write_class_folders(tmp_path, {"cat": 5, "dog": 5, "fox": 5})
    train = load(tmp_path, "classes", classes=("fox", "cat")).splits["train"]
    assert (train.classes.names, len(train)) == (("cat", "fox"), 8)
    assert all(train.classes.names[n] in train.file(row) for row, n in enumerate(train.labels))
    with pytest.raises(UserError, match=r"no class named dogs\. Did you mean dog"):
        load(tmp_path, "classes", classes=("dogs",))


def test_the_wrong_kind_of_labels_names_the_way_forward(tmp_path):
    with pytest.raises(UserError, match="use model=classifier"):
        load(write_class_folders(tmp_path / "folders", {"a": 1, "b": 1}), "boxes")
    with pytest.raises(UserError, match="voc labels, which are for a detector"):
        load(write_voc(tmp_path / "voc"), "classes")
