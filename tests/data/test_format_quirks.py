"""What is particular to one format, and the readings that need a key."""

import base64
import gzip
import math
import struct

import numpy as np
import pytest
from PIL import Image
from support.datasets import (
    bitmap,
    coco_content,
    kinds,
    load,
    write_image,
    write_json,
    write_voc_file,
)
from support.label_writers import encoded, framed, record

from anydet.datasets.images import read_image
from anydet.datasets.settings import SplitPaths
from anydet_runtime.errors import UserError


def train(root, **keys):
    return load(root, ("train",), **keys).splits["train"]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def yolo(root, line="1 0.5 0.5 0.25 0.5", images="images", labels="labels", name="a"):
    write_image(root / images / f"{name}.jpg", boxes=[(len(images), ord(name) % 20, 9, 9)])
    write_text(root / labels / f"{name}.txt", line)


@pytest.mark.parametrize(
    "line",
    [
        "1 .5 .5 .25 .5 0.93",
        "1.0\t0.5\t0.5\t2.5e-1\t0.5",
        "1 0,5 0,5 0,25 0,5",
        "1,0.5,0.5,0.25,0.5",
    ],
)
def test_yolo_lines_as_tools_write_them(tmp_path, line):
    yolo(tmp_path, line)
    write_json(tmp_path / "notes.json", {"categories": [], "info": {}})
    dataset = load(tmp_path, ("train",))
    assert dataset.splits["train"].boxes.tolist() == [[24, 12, 16, 24]]
    assert dataset.splits["train"].classes.ids == (1,) and kinds(dataset)["unnamed_classes"] == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 32 24 16 24", "line 1: its numbers look like pixels"),
        ("0 .5 .5 .2 .2\n0 .5 .5", "line 2: it has 3 values"),
        ("2 .5 .5 .2 .2", "there is no class 2 in .*classes.txt"),
    ],
)
def test_yolo_mistakes_name_their_line(tmp_path, line, cause):
    yolo(tmp_path, line)
    write_text(tmp_path / "labels/classes.txt", "a\nb\n")
    with pytest.raises(UserError, match=f"a.txt.*{cause}"):
        train(tmp_path)


def test_yolo_splits_come_from_the_yaml_or_from_lists(tmp_path):
    for folder, name in (("day", "a"), ("night", "b"), ("dusk", "c")):
        yolo(tmp_path, "0 .5 .5 .2 .2 .1 .1 2", f"images/{folder}", f"labels/{folder}", name)
    rest = "\nkpt_shape: [1, 3]\nnames: [on]"
    text = "train: [images/day, D:\\x\\images\\night]\nval: images/dusk" + rest
    write_text(tmp_path / "data.yaml", text)

    def ids(root, **keys):
        splits = load(root, **keys).splits.values()
        assert all(index.classes.names == ("on",) and not index.has_mask.any() for index in splits)
        return [[index.image_id(row) for row in range(len(index))] for index in splits]

    assert ids(tmp_path) == ids(tmp_path / "data.yaml") == [["day/a", "night/b"], ["c"]]
    write_text(tmp_path / "data.yaml", "train: one.txt\nval: two.txt" + rest)
    write_text(tmp_path / "one.txt", "./images/dusk/c.jpg\n./images/gone/z.jpg\n")
    write_text(tmp_path / "two.txt", "/old/images/day/a.jpg\n")
    assert ids(tmp_path) == [["c"], ["a"]] and kinds(load(tmp_path))["only_listed"] == 1
    assert ids(tmp_path, val=SplitPaths("labels/night")) == [["c"], ["b"]]


def test_yaml_builds_no_objects_and_runs_nothing(tmp_path):
    yolo(tmp_path)
    mark = (tmp_path / "ran").as_posix()
    write_text(
        tmp_path / "data.yaml",
        f"names: [a, b]\nx: !!python/object/apply:os.mkdir ['{mark}']\ndownload: mkdir '{mark}'",
    )
    assert train(tmp_path).classes.names == ("a", "b") and not (tmp_path / "ran").exists()


def via(root, *regions):
    write_image(root / "a.jpg")
    listed = [{"shape_attributes": shape, "region_attributes": about} for shape, about in regions]
    write_json(root / "via.json", {"a": {"filename": "a.jpg", "regions": listed}})


def test_via_shapes_and_class_attributes(tmp_path):
    circle, box = (
        {"name": "circle", "cx": 20, "cy": 20, "r": 10},
        {"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4},
    )
    turned = {"name": "ellipse", "cx": 30, "cy": 20, "rx": 12, "ry": 4, "theta": math.pi / 2}
    via(tmp_path, (circle, {}), (turned, {}), (box, {}), ({"name": "point", "cx": 1, "cy": 1}, {}))
    index = train(tmp_path)
    assert index.classes.names == ("object",) and index.has_mask.tolist() == [True, True, False]
    assert index.boxes.round(3).tolist() == [[10, 10, 20, 20], [26, 8, 8, 24], [1, 2, 3, 4]]
    assert bitmap(index, 0).sum() == pytest.approx(math.pi * 100, rel=0.03)
    via(tmp_path, (circle, {"name": "Tom", "type": {"cat": True}}), (box, {"name": "Rex"}))
    with pytest.raises(UserError, match=r"name, type.*data\.class_attribute"):
        train(tmp_path)
    dataset = load(tmp_path, ("train",), class_attribute="type")
    assert dataset.class_names == ("cat",) and kinds(dataset)["unnamed_object"] == 1


def test_labelme_uses_its_own_picture_when_the_file_has_gone(tmp_path):
    data = base64.b64encode(encoded(np.full((30, 40), 77, np.uint8))).decode()
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[10, 10], [13, 14]]},
        {"label": "a", "shape_type": "line", "points": [[1, 1], [3, 4]]},
    ]
    write_json(tmp_path / "a.json", {"imageData": data, "shapes": shapes, "imagePath": "a.png"})
    index = train(tmp_path)
    assert index.boxes.round(3).tolist() == [[5, 5, 10, 10]] and index.size(0) == (30, 40)
    assert read_image(index, 0).getpixel((0, 0)) == (77, 77, 77)


def test_cvat_tracks_and_turned_boxes(tmp_path):
    write_image(tmp_path / "images/frame_000003.PNG")
    box = '<box frame="{}" outside="{}" xtl="10" ytl="20" xbr="30" ybr="26" rotation="90"/>'
    track = f'<track label="car">{box.format(3, 0)}{box.format(4, 1)}</track>'
    write_text(
        tmp_path / "annotations.xml", f"<annotations><version>1.1</version>{track}</annotations>"
    )
    assert train(tmp_path).boxes.round(3).tolist() == [[17, 13, 6, 20]]


def test_a_mask_of_one_value_in_several_parts_needs_a_key(tmp_path):
    write_image(tmp_path / "images/a.jpg")
    write_image(tmp_path / "images/unlabelled.jpg", boxes=[(1, 1, 9, 9)])
    mask = np.zeros((48, 64), np.uint8)
    mask[2:10, 2:10] = mask[20:30, 30:50] = 255
    mask[10, :40] = np.arange(40)  # a smoothed edge
    (tmp_path / "masks/crack").mkdir(parents=True)
    Image.fromarray(mask).save(tmp_path / "masks/crack/a.png")
    with pytest.raises(UserError, match=r"a\.png.*data\.separate_masks"):
        train(tmp_path)
    assert train(tmp_path, separate_masks=True).boxes.tolist() == [[2, 2, 8, 8], [30, 20, 20, 10]]
    paths = SplitPaths("masks", "images")
    dataset = load(tmp_path, ("train",), separate_masks=False, train=paths)
    assert dataset.splits["train"].boxes.tolist() == [[2, 2, 48, 28]]
    assert dataset.class_names == ("crack",) and kinds(dataset)["unlabelled_image"] == 1


def test_photos_of_masks_are_class_folders(tmp_path):
    for folder in ("with_mask", "without_mask", "other"):
        (tmp_path / folder).mkdir()
        noise = np.random.default_rng(len(folder)).integers(0, 255, (20, 20, 3), np.uint8)
        Image.fromarray(noise).save(tmp_path / folder / "0.png")
    assert len(load(tmp_path, ("train",), "classes").class_names) == 3


def test_two_labellings_of_one_image_need_a_key(tmp_path):
    write_image(tmp_path / "images/a.jpg")
    for folder in ("first", "second"):
        write_voc_file(tmp_path / folder / "a.xml", [(folder, 1, 1, 9, 9, 0)])
    with pytest.raises(UserError, match=r"both label.*data\.train\.annotations"):
        train(tmp_path)
    assert train(tmp_path, train=SplitPaths("second")).classes.names == ("second",)


def shard_of(content, folder):
    records = []
    for image in content["images"]:
        items = [item for item in content["annotations"] if item["image_id"] == image["id"]]
        features = {"encoded": [(folder / image["file_name"]).read_bytes()]}
        features |= {
            "source_id": [b"%d" % image["id"]],
            "object/class/label": [i["category_id"] for i in items],
        }
        corners = np.array([i["bbox"] for i in items]) @ [
            [1, 0, 1, 0],
            [0, 1, 0, 1],
            [0, 0, 1, 0],
            [0, 0, 0, 1],
        ]
        for key, values in zip(
            ("xmin", "ymin", "xmax", "ymax"), (corners / [64, 48, 64, 48]).T, strict=True
        ):
            features[f"object/bbox/{key}"] = values.tolist()
        records.append(record(features))
    return b"".join(reversed(records))


def test_records_train_and_are_scored_against_a_coco_file(cli, tmp_path):
    (root := tmp_path / "records").mkdir()
    for seed, split in enumerate(("train", "val")):
        content = coco_content(tmp_path / "photos" / split, seed=seed)
        (root / f"{split}-00000-of-00001.tfrecord").write_bytes(
            shard_of(content, tmp_path / "photos" / split)
        )
    content["annotations"][0]["iscrowd"] = 1  # which only the JSON knows
    labels = write_json(tmp_path / "photos/val.json", content)
    keys = [f"data.root={root}", f"data.val.annotations={labels}", "data.num_workers=1"]
    run = cli.train("retinanet", "data=custom", keys)
    assert run.read("audit.json")["classes"] == ["cat", "dog"]
    joined = cli.evaluate(run, [f"data.val.annotations={labels}", f"data.val.images={root}/val-*"])
    plain = cli.evaluate(run, [f"data.root={tmp_path / 'photos'}", "data=custom"])
    assert joined.read("predictions.json") == plain.read("predictions.json")
    assert joined.scores() == plain.scores() == run.scores()


def test_damaged_shards_are_named(tmp_path):
    whole = shard_of(coco_content(tmp_path / "photos"), tmp_path / "photos")
    (root := tmp_path / "records").mkdir()
    for data, cause in (
        (whole[:100] + b"?" + whole[101:], r"record at byte 0 \(its checksum is wrong"),
        (whole[:-9], "truncated"),
        (gzip.compress(whole), "compressed"),
        (framed(struct.pack("<Q", 2**40)), "past the limit"),
    ):
        (root / "a-00000-of-00002.tfrecord").write_bytes(data)
        with pytest.raises(UserError, match=f"a-00000-of-00002.tfrecord.*{cause}"):
            train(root)
    (root / "a-00000-of-00002.tfrecord").write_bytes(whole)
    assert kinds(load(root))["absent_shard"] == 1
