import shutil
import struct
import zlib

import pytest
from PIL import Image
from support.datasets import kinds, load, rectangle, write_coco, write_image, write_json

from anydet.datasets import limits
from anydet.datasets.matching import match_to_model
from anydet.tasks import BOXES
from anydet_runtime.errors import UserError


def test_a_few_lost_images_are_reported_and_more_stop_the_run(tmp_path):
    write_coco(tmp_path, images=40)
    (tmp_path / "train/0_1.png").unlink()
    (tmp_path / "train/0_2.png").write_bytes(b"")
    dataset = load(tmp_path)
    assert len(dataset.splits["train"]) == 38
    assert [(f.kind, f.count, f.action) for f in dataset.findings] == [
        ("missing_image", 1, "dropped"),
        ("corrupt_image", 1, "dropped"),
    ]
    write_image(tmp_path / "train/0_3.png", (30, 90))
    with pytest.raises(UserError, match=r"(?s)3 of 40 train.*0_1.*0_2.*0_3.*max_dropped=0\.08"):
        load(tmp_path)
    assert len(load(tmp_path, max_dropped=0.08).splits["train"]) == 37


def each_object(change):
    return lambda content: [change(item) for item in content["annotations"]]


def repeat_image(**changes):
    return lambda content: content["images"].append(content["images"][0] | changes)


@pytest.mark.parametrize(
    ("edit", "kind", "count"),
    [
        (each_object(lambda item: item.update(id=5)), "shared_object_id", 11),
        (each_object(lambda item: item.update(bbox=[0, 0, 0, 0])), "box_replaced", 12),
        (repeat_image(), "repeated_image", 1),
        (repeat_image(file_name="0_1.png"), "shared_image_id", 2),
        (repeat_image(id=999), "duplicate_image", 1),
        (each_object(lambda item: item.update(category_id=3)), "unused_class", 1),
    ],
)
def test_findings_have_a_count_an_example_and_an_action(tmp_path, edit, kind, count):
    dataset = load(write_coco(tmp_path, ("train",), edit), ("train",), max_dropped=0.5)
    (finding,) = (finding for finding in dataset.findings if finding.kind == kind)
    assert finding.count == count and finding.action and finding.examples


def test_splits_are_compared(tmp_path):
    def one_class_each(content):
        category = 3 if content["images"][0]["file_name"][0] == "0" else 7
        each_object(lambda item: item.update(category_id=category))(content)

    write_coco(tmp_path, edit=one_class_each)
    shutil.copy(tmp_path / "train/0_4.png", tmp_path / "val/1_2.png")
    dataset = load(tmp_path, score_seen=False, min_size=32, max_size=32)
    match_to_model(dataset, BOXES, dataset.splits["train"].classes, 1)
    examples = {f.kind: f.examples[0] for f in dataset.findings if f.split == "val"}
    assert "1_2.png" in examples["leaked_image"] and "0_4.png" in examples["leaked_image"]
    assert (examples["absent_class"], examples["untrained_class"]) == ("cat", "dog")
    assert kinds(dataset)["past_detection_limit"] == 11 and 0 < kinds(dataset)["tiny_object"] < 24


def test_mostly_crowd_needs_a_key(tmp_path):
    write_coco(tmp_path, edit=each_object(lambda item: item.update(iscrowd=item["id"] > 1)))
    with pytest.raises(UserError, match=r"(?s)10 of 12.*data\.crowd_as_objects"):
        load(tmp_path)
    for value, crowds in ((True, 0), (False, 10)):
        assert load(tmp_path, crowd_as_objects=value).splits["val"].crowd.sum() == crowds


def one_image(root, box, turn=1, annotations=1, outline=None, **recorded):
    exif = Image.Exif()
    exif[0x0112] = turn
    write_image(root / "a.jpg", exif=exif)
    item = {"image_id": 1, "category_id": 1, "bbox": box, "segmentation": outline}
    images, categories = [{"id": 1, "file_name": "a.jpg", **recorded}], [{"id": 1, "name": "a"}]
    write_json(
        root / "a.json",
        {"images": images, "categories": categories, "annotations": [item] * annotations},
    )


@pytest.mark.parametrize(
    ("box", "turn", "exif", "upright", "finding"),
    [
        ([50, 5, 12, 9], 6, "auto", False, "exif_ignored"),
        ([5, 50, 9, 12], 6, "auto", True, None),
        ([5, 5, 9, 9], 6, "auto", True, "exif_assumed"),
        ([5, 5, 9, 9], 3, "ignore", False, "exif_ignored"),
    ],
)
def test_without_a_recorded_size_the_labels_decide_the_rotation(
    tmp_path, box, turn, exif, upright, finding
):
    one_image(tmp_path, box, turn)
    dataset = load(tmp_path, ("train",), exif=exif)
    assert dataset.splits["train"].upright[0] == upright
    assert set(kinds(dataset)) == {finding} - {None}


def test_input_past_a_limit_is_refused(tmp_path):
    def refused(cause):
        with pytest.raises(UserError, match=f"a\\.j.*limit of {cause}"):
            load(tmp_path, ("train",))

    one_image(tmp_path, [1, 1, 5, 5], annotations=limits.MAX_OBJECTS + 1)
    refused("20,000 objects")
    one_image(
        tmp_path, [1, 1, 5, 5], outline=[rectangle(1, 1, 5, 5) * (limits.MAX_VERTICES // 4 + 1)]
    )
    refused("100,000 vertices")
    one_image(tmp_path, [1, 1, 5, 5])
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 15_000, 8, 0, 0, 0, 0)
    chunks = b"\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "a.jpg").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    with pytest.warns(Image.DecompressionBombWarning):
        refused("250,000,000 pixels")
    nested = "[" * 100_000 + "]" * 100_000
    (tmp_path / "a.json").write_text(f'{{"images": {nested}}}', encoding="utf-8")
    with pytest.raises(UserError, match=r"a\.json has nesting past"):
        load(tmp_path, ("train",))
    with (tmp_path / "a.json").open("ab") as file:
        file.truncate(limits.MAX_JSON_BYTES + 1)  # a hole, which takes no space
    refused("4,096 MiB")
    (tmp_path / "a.json").unlink()


def test_a_hundred_megapixel_photo_passes(tmp_path):
    one_image(tmp_path, [100, 100, 9000, 5000], width=12_000, height=8_400)
    Image.new("L", (12_000, 8_400)).save(tmp_path / "a.jpg")
    assert load(tmp_path, ("train",)).splits["train"].size(0) == (8_400, 12_000)
