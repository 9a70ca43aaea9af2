"""Every image and label file under the root is used, or counted in a finding."""

import json
import shutil

import pytest
from support.datasets import kinds, load, write_coco, write_json, write_voc_file
from support.label_writers import WRITERS, Saver
from support.photos import save_photo, write_photo_boxes, write_photo_classes

from anydet.datasets.dataset import load_dataset, survey_dataset
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.tasks import BOXES
from anydet_runtime.errors import UserError


def survey(root, **keys):
    return survey_dataset(DataSettings(root=str(root), **keys), None)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def cats(numbers):
    return dict.fromkeys(numbers, "cat")


def stop_of(root, **keys):
    """The message with which training refuses a dataset. The survey must name the same place."""
    settings = DataSettings(root=str(root), **keys)
    with pytest.raises(UserError) as refusal:
        load_dataset(settings, BOXES, ("train", "val"), extra=("test",))
    try:
        stops = survey(root, **keys).stops
    except UserError as error:
        stops = [str(error)]
    assert stops[0].split()[:2] == str(refusal.value).split()[:2]
    return str(refusal.value)


@pytest.mark.parametrize("writer", WRITERS, ids=lambda writer: writer.__name__[6:])
def test_strays_are_counted_in_every_format_and_side_files_are_not(tmp_path, writer):
    writer(saver := Saver(tmp_path / "data", 0))
    before = kinds(load(saver.root))
    if next(saver.root.rglob("*.[jJpP][pPnN][gG]"), None):  # or else the records hold the images
        save_photo(saver.root / "later/on/x.jpg", 1)
        before["unlabelled_image"] += 1
    write(saver.root / "later/x.json", b'{"unknown": "format"}')
    write(saver.root / "later/x.dcm", b"DICM")
    for name in ("README.roboflow.txt", "LICENSE.txt", "later/args.yaml", "Thumbs.db"):
        write(saver.root / name, b"words")
    assert kinds(load(saver.root)) == {**before, "unread_labels": 1, "unread_kind": 1}


def test_files_that_no_list_names_are_counted_once(tmp_path):
    for n in range(5):
        save_photo(tmp_path / f"JPEGImages/{n}.jpg", n)
        write_voc_file(tmp_path / f"Annotations/{n}.xml", [("a", 1, 1, 9, 9, 0)])
    write(tmp_path / "JPEGImages/1.jpg", b"damaged")
    for name, text in (("train", b"0\n1\n2"), ("val", b"3"), ("a_val", b"3 1")):
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    found = {f.kind: (f.count, f.examples[0]) for f in survey(tmp_path).findings}
    assert found.pop("corrupt_image")[0] == 1
    assert found == {
        "unlabelled_image": (1, str(tmp_path / "JPEGImages/4.jpg")),
        "unread_labels": (1, str(tmp_path / "Annotations/4.xml")),
    }


def test_splits_that_share_a_folder_do_not_count_each_others_images(tmp_path):
    for n, split in enumerate(("train", "train", "val")):
        save_photo(tmp_path / f"images/{n}.jpg", n)
        write_voc_file(tmp_path / f"{split}/{n}.xml", [("a", 1, 1, 9, 9, 0)])
    assert not kinds(load(tmp_path))


def test_labels_that_a_key_passes_over_are_counted(tmp_path):
    write_photo_boxes(tmp_path / "a.json", cats(range(5)))
    write_photo_boxes(tmp_path / "b.json", cats([7, 8]))
    found = kinds(load(tmp_path, train=SplitPaths("images/../a.json")))
    assert found == {"other_labels": 1, "unlabelled_image": 2}


@pytest.mark.parametrize("name", ["val.json", "labels/valid_annotations.json", "test.json"])
@pytest.mark.parametrize("content", [b"", bytes(5000), b"\xef\xbb\xbf\r\n"], ids=len)
def test_an_empty_file_named_for_a_split_stops_the_run(tmp_path, name, content):
    write_photo_boxes(tmp_path / "train.json", cats(range(5)))
    write(tmp_path / name, content)
    for keys in ({}, {"train": SplitPaths("train.json")}):
        assert str(tmp_path / name) in stop_of(tmp_path, **keys)


def test_a_folder_named_for_a_split_that_gives_nothing_stops_the_run(tmp_path):
    for n in range(12):
        split = "train" if n < 6 else "val"
        save_photo(tmp_path / f"{split}/{n}.jpg", n)
        write_voc_file(tmp_path / f"{split}/{n}.xml", [("a", 1, 1, 9, 9, 0)])
    for path in sorted(tmp_path.glob("val/*.xml"))[:5]:
        path.write_bytes(b"")
    assert str(tmp_path / "val/10.xml") in stop_of(tmp_path)
    for path in tmp_path.glob("val/*.xml"):
        path.unlink()
    assert "val is named for the val split" in stop_of(tmp_path)
    allowed = load(tmp_path, train=SplitPaths("train"))
    assert allowed.held_out and kinds(allowed) == {"unlabelled_image": 6}
    write_photo_boxes(tmp_path / "val/labels.json", cats([20]))
    assert "data.val.annotations" in stop_of(tmp_path)
    assert len(load(tmp_path, val=SplitPaths("val/labels.json")).splits["val"]) == 1


def test_what_only_has_a_splits_word_in_its_name_stops_nothing(tmp_path):
    write_photo_boxes(tmp_path / "labels.json", cats(range(5)))
    for n, name in enumerate(("test/a.jpg", "runs/detect/val/b.jpg", "val_batch0_pred.jpg"), 10):
        save_photo(tmp_path / name, n)
    write_json(tmp_path / "eval_results.json", {"AP": 0.5})
    dataset = survey(tmp_path)
    assert not dataset.stops and kinds(dataset) == {"unlabelled_image": 3, "unread_labels": 1}


def test_a_format_with_only_a_test_split_hides_no_other(tmp_path):
    write_photo_boxes(tmp_path / "test/_annotations.coco.json", cats([9]), ".")
    for n, split in enumerate(("train", "train", "valid")):
        save_photo(tmp_path / f"{split}/images/{n}.jpg", n)
        write(tmp_path / f"{split}/labels/{n}.txt", b"0 .5 .5 .2 .2")
    write(tmp_path / "data.yaml", b"names: [cat]")
    dataset = survey(tmp_path)
    assert dataset.format == "yolo" and list(map(len, dataset.splits.values())) == [2, 1]
    assert not dataset.stops and kinds(dataset) == {"other_labels": 1, "unlabelled_image": 1}


def test_cocos_own_folder_loads_and_its_other_tasks_are_counted(tmp_path):
    folder = write_coco(tmp_path, ("train2017", "val2017")) / "annotations"
    for split in ("train2017", "val2017"):
        for task in ("person_keypoints", "captions"):
            shutil.copy(folder / f"instances_{split}.json", folder / f"{task}_{split}.json")
    write_json(folder / "image_info_test2017.json", {"images": [], "categories": []})
    save_photo(tmp_path / "test2017/a.jpg", 0)
    dataset = survey(tmp_path)
    found = kinds(dataset)
    assert not dataset.stops and list(map(len, dataset.splits.values())) == [6, 6]
    assert found["unread_labels"] + found["other_labels"] == 5 and found["unlabelled_image"] == 1


def test_no_advice_leads_to_discarding_a_class(tmp_path):
    write_photo_classes(tmp_path / "folders", range(9))
    write(tmp_path / "folders/a/p0.png", b"")
    with pytest.raises(UserError, match="max_dropped"):
        load(tmp_path / "folders", task="classes")
    for path in tmp_path.glob("folders/a/*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="all there is of a") as refusal:
        load(tmp_path / "folders", task="classes")
    assert "max_dropped" not in str(refusal.value) and "remove" not in str(refusal.value)
    assert kinds(load(tmp_path / "folders", task="classes", max_dropped=0.5))["lost_class"] == 1

    labels = tmp_path / "pasted/labels.json"
    first = json.loads(write_photo_boxes(labels, cats(range(4))).read_bytes())
    second = json.loads(write_photo_boxes(labels, {8: "dog", 9: "dog"}, first_id=2).read_bytes())
    write_json(labels, {key: first[key] + second[key] for key in first})
    message = stop_of(labels.parent)
    assert "max_dropped" not in message and "annotations=[a,b]" in message
