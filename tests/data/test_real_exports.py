"""Other people's files, against counts that are taken without our readers."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.datasets import bitmap, kinds, load

from anydet.datasets.dataset import survey_dataset
from anydet.datasets.settings import DataSettings


def count_in(root):
    texts = {
        s: [p.read_text("utf-8") for p in root.rglob(s)]
        for s in ("*.json", "*.xml", "labels/*.txt")
    }
    objects = sum(len(json.loads(text)["annotations"]) for text in texts["*.json"])
    objects += sum(text.count("<object>") for text in texts["*.xml"])
    objects += sum(len(re.findall(r"(?m)^\d", text)) for text in texts["labels/*.txt"])
    images = sum(path.suffix.lower() == ".jpg" for path in root.rglob("*"))
    return images, objects or images


@pytest.mark.parametrize(
    ("folder", "name", "findings"),
    [
        ("bccd", "voc", {"empty_box": 2}),
        ("coco", "coco", {"empty_image": 3, "box_replaced": 0}),
        ("fruits", "coco", {}),
        ("hand_signs", "folders", {}),
        ("potholes", "coco", {}),
        ("exports/roboflow_coco_leaf", "coco", {"parent_category": 2}),
        ("exports/roboflow_coco_bloodcells", "coco", {"parent_category": 2}),
        ("exports/cvat_coco_boxes_disagree", "coco", {"box_replaced": 29, "unused_class": 13}),
        ("exports/yolo_seg_potholes", "yolo", {}),
        ("exports/yolo_seg_cotton", "yolo", {"duplicate_image": 2, "empty_image": 1}),
        ("exports/yolo_box_books", "yolo", {}),
    ],
)
def test_a_folder_loads_from_its_root_alone(real_data, folder, name, findings):
    dataset = survey_dataset(DataSettings(root=str(real_data / folder)), None)
    found, splits = kinds(dataset), dataset.splits.values()
    assert dataset.format == name and not dataset.stops
    assert {kind: found[kind] for kind in findings} == findings
    objects = sum(len(index.labels) for index in splits) + found["empty_box"]
    assert (sum(map(len, splits)), objects) == count_in(real_data / folder)


@pytest.mark.parametrize(
    ("folder", "cause"),
    [
        ("coco_results", "100 of 100 val images cannot be used: images that are not found"),
        ("exports/voc_in_five_formats", "85 of 100 train images cannot be used"),
        ("exports/tfrecord_tiny", "train.tfrecord, record at byte 0 (not an image)"),
    ],
)
def test_the_others_stop_with_their_cause(real_data, folder, cause):
    assert cause in survey_dataset(DataSettings(root=str(real_data / folder)), None).stops[0]


def test_tensorflows_own_records_are_read(real_data):
    root = real_data / "exports/tfrecord_tiny/tf_detection_api_dataset"
    splits = load(root, ("train", "val", "test")).splits
    assert [(len(index), len(index.labels)) for index in splits.values()] == [
        (1, 3),
        (1, 1),
        (1, 0),
    ]


def test_five_formats_give_the_same_boxes(real_data):
    def objects(name):
        root = real_data / "exports/voc_in_five_formats"
        index = load(root, ("train",), format=name, max_dropped=0.85).splits["train"]
        rows = zip(index.image_of_object, index.labels, index.boxes.tolist(), strict=True)
        found = [(Path(index.file(r)).name, index.classes.names[n], box) for r, n, box in rows]
        return sorted(found, key=lambda item: (item[:2], np.round(item[2]).tolist()))

    expected = objects("voc")
    for name in ("coco", "cvat", "labelme", "yolo"):
        actual = objects(name)
        assert len(actual) == 36 and [o[:2] for o in actual] == [o[:2] for o in expected]
        np.testing.assert_allclose([o[2] for o in actual], [o[2] for o in expected], atol=1e-3)


def test_yolo_polygons_give_the_masks_of_their_coco_conversion(real_data):
    theirs, overlaps = load(real_data / "potholes").splits, []
    for split, index in load(real_data / "exports/yolo_seg_potholes").splits.items():
        other = theirs[split]
        rows = {digest: row for row, digest in enumerate(other.digests)}
        for row, digest in enumerate(index.digests):
            for mine, twin in zip(index.objects(row), other.objects(rows[digest]), strict=True):
                first, second = bitmap(index, mine), bitmap(other, twin)
                overlaps.append((first & second).sum() / (first | second).sum())
    assert len(overlaps) == 102 and min(overlaps) > 0.97 and np.mean(overlaps) > 0.998
