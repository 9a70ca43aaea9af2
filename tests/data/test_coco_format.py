import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as mask_codec
from pycocotools.coco import COCO
from support import datasets
from support.datasets import coco_content, rectangle, write_coco, write_image, write_json

from anydet.datasets.dataset import load_dataset
from anydet.datasets.formats import coco
from anydet.datasets.images import as_pixels, read_image
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.tasks import MASKS
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.run_lengths import compress, decode_columns, encode_window, parse_counts


def load(root, splits=("train", "val"), **settings):
    return datasets.load(root, splits, "masks", **settings)


def counts(dataset):
    return {finding.kind: finding.count for finding in dataset.findings if finding.split == "train"}


@given(st.integers(0, 10_000), st.sampled_from([0.0, 0.02, 0.5, 0.98, 1.0]))
def test_run_lengths_agree_with_pycocotools(seed, density):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 90, 2).tolist()
    top, left = (int(rng.integers(side)) * int(rng.integers(2)) for side in (height, width))
    bitmap = np.zeros((height, width), np.uint8, order="F")
    bitmap[top:, left:] = rng.random((height - top, width - left)) < density
    text = mask_codec.encode(bitmap)["counts"].decode()
    runs = encode_window(bitmap[top:, left:] > 0, top, left, (height, width))
    assert compress(runs, (height, width))["counts"] == text
    assert np.array_equal(parse_counts(text), runs)
    assert np.array_equal(decode_columns(runs, height, left, width), bitmap[:, left:])


def test_polygons_and_both_run_length_forms_in_one_file(tmp_path):
    def edit(content):
        items = content["annotations"]
        for item in items[:2]:
            runs = mask_codec.merge(mask_codec.frPyObjects(item["segmentation"], 48, 64))
            item["segmentation"] = {"size": [48, 64], "counts": runs["counts"].decode()}
        items[1]["segmentation"]["counts"] = parse_counts(runs["counts"]).tolist()
        items[2]["segmentation"] += [[1, 2, 3, 4]]
        items[3]["iscrowd"] = 1
        expected.append([item.pop("bbox") for item in items])

    expected = []
    dataset = load(write_coco(tmp_path, edit=edit))
    index = dataset.splits["train"]
    assert index.has_mask.all() and index.crowd.tolist() == [n == 3 for n in range(12)]
    assert index.boxes.tolist() == expected[0]
    assert counts(dataset) == {"short_polygon": 1}


def test_bad_boxes_are_dropped_by_name_and_empty_images_are_kept(tmp_path):
    def edit(content):
        boxes = [5, 5, 0, 9], [30, 30, -9, -9], [70, 5, 9, 9], [0, 0, 0, 0], [60, 40, 20, 20]
        for item, box in zip(content["annotations"], boxes, strict=False):
            item.update(bbox=box, segmentation=[])

    dataset = load(write_coco(tmp_path, edit=edit))
    assert counts(dataset) == {"empty_box": 4, "box_leaves_image": 1, "empty_image": 2}
    assert dataset.findings[0].examples[1].endswith("0_0.png (annotation 1)")
    assert dataset.report()["train"] == {"images": 6, "objects": 8}


def test_corner_boxes_are_flagged(tmp_path):
    def edit(content):
        for item in content["annotations"]:
            item["bbox"][2:] = item["segmentation"][0][4:6]

    assert "corners_replaced" in counts(load(write_coco(tmp_path, edit=edit)))
    with pytest.raises(UserError, match=r"data\.box_format=xyxy"):
        load(tmp_path, repair_boxes=False)


@pytest.mark.parametrize("parent", ["animals", "cat"])
def test_an_unused_parent_goes_and_a_real_class_0_stays(tmp_path, parent):
    def edit(content):
        for category in content["categories"]:
            category["supercategory"] = parent
        content["categories"] += [{"id": 1, "name": parent, "supercategory": "none"}]
        content["categories"] += [{"id": 9, "name": "unused", "supercategory": "unused"}]

    classes = load(write_coco(tmp_path, edit=edit, ids=(0, 7))).splits["train"].classes
    assert (classes.names, classes.ids) == (("cat", "dog", "unused"), (0, 7, 9))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(tmp_path, encoding):
    content = coco_content(tmp_path / "my photos", names=("café", "dog"))
    expected = [item["bbox"] for item in content["annotations"]]
    content["images"][0] |= {"id": "100", "width": "64", "file_name": "..\\media\\0_0.JPG"}
    content["images"][1] = {"id": "abc", "file_name": "https://example.org/x/0_1.png?key=1"}
    for item in content["annotations"]:
        item["image_id"] = "abc" if item["image_id"] == 101 else item["image_id"]
        item["bbox"] = [str(value) for value in item["bbox"]]
        del item["area"], item["iscrowd"], item["id"]
    write_json(tmp_path / "result.json", content, encoding)
    write_json(tmp_path / "__MACOSX" / "instances.json", {})
    index = load(tmp_path, ("train",)).splits["train"]
    assert index.classes.names == ("café", "dog")
    assert [index.image_id(row) for row in range(6)] == ["100", 102, 103, 104, 105, "abc"]
    assert sorted(index.boxes.tolist()) == sorted(expected)
    assert index.sizes.tolist() == [[48, 64]] * 6


def test_the_held_out_split_is_seeded_and_the_same_for_evaluation(tmp_path):
    write_json(tmp_path / "labels.json", coco_content(tmp_path / "images", images=20))

    def ids(split, splits=("train", "val"), **settings):
        index = load(tmp_path, splits, **settings).splits[split]
        return {index.image_id(row) for row in range(len(index))}

    assert len(ids("val")) == 4 and ids("val") | ids("train") == set(range(100, 120))
    assert len(ids("train")) == 16
    assert ids("val") == ids("val", ("val",)) != ids("val", split_seed=1)


def test_an_image_missing_from_one_split_is_not_taken_from_another(tmp_path):
    write_coco(tmp_path)
    (tmp_path / "val" / "1_2.png").rename(tmp_path / "train" / "1_2.png")
    with pytest.raises(UserError, match=r"1 of 6 val images .*1_2.png \(not found\)"):
        load(tmp_path)


def test_explicit_paths_need_no_root(tmp_path):
    labels = write_coco(tmp_path) / "annotations" / "instances_val.json"
    settings = DataSettings(train=SplitPaths(str(labels)))
    assert load_dataset(settings, MASKS, ("train",)).splits["train"].file(0).endswith("1_0.png")


@pytest.mark.parametrize("recorded", [(64, 48), (48, 64)])
def test_the_orientation_that_fits_the_labels_is_taken(tmp_path, recorded):
    exif = Image.Exif()
    exif[274] = 6
    write_image(tmp_path / "a.jpg", boxes=[(0, 0, 20, 20)], exif=exif)
    image = {"id": 1, "file_name": "a.jpg", "width": recorded[0], "height": recorded[1]}
    item = {"image_id": 1, "category_id": 1, "segmentation": [rectangle(1, 1, 9, 9)]}
    content = {"images": [image], "annotations": [item], "categories": [{"id": 1, "name": "a"}]}
    write_json(tmp_path / "labels.json", content)
    pixels = as_pixels(read_image(load(tmp_path, ("train",)).splits["train"], 0))
    assert pixels.shape == (3, recorded[1], recorded[0])
    assert pixels[0, 5, 5 if recorded == (64, 48) else -5] > 200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "annotation 2: a box has 3 numbers"),
        ({"category_id": 5}, "annotation 2: category_id 5 is not among the categories"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd number"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e12]]}, r"annotation 2\) has a polygon coordinate"),
        ({"segmentation": {"size": [48, 64], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [64, 48], "counts": [3072]}}, "its mask is 48 x 64"),
        ({"segmentation": {"size": [48, 64], "counts": "!!"}}, "compressed text"),
    ],
)
def test_a_broken_annotation_is_named(tmp_path, change, message):
    write_coco(tmp_path, edit=lambda content: content["annotations"][2].update(change))
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@given(st.data())
def test_a_mutated_file_gives_a_result_or_a_clear_error(tmp_path_factory, data):
    root = tmp_path_factory.mktemp("mutated")
    content = coco_content(root, images=1)
    node = data.draw(st.sampled_from([content, *(items[0] for items in content.values())]))
    values = [None, "", "x", -1, 1e300, [], [[]], [None], {}, {"a": 1}, True]
    node[data.draw(st.sampled_from(sorted(node)))] = data.draw(st.sampled_from(values))
    write_json(root / "instances.json", content)
    try:
        assert len(load(root, ("train",)).splits["train"]) == 1
    except UserError as error:
        assert str(root) in str(error)


def test_real_coco_equals_pycocotools_reading(real_data):
    index = load(real_data / "coco", ("val",)).splits["val"]
    reference = COCO(real_data / "coco" / "annotations" / "instances_val2017.json")
    assert index.classes.ids == tuple(sorted(reference.cats)) and index.crowd.any()
    assert [index.image_id(row) for row in range(len(index))] == sorted(reference.imgs)
    for row in range(len(index)):
        items = reference.imgToAnns[index.image_id(row)]
        assert index.boxes[index.objects(row)].tolist() == [item["bbox"] for item in items]
        ids = [index.classes.ids[label] for label in index.labels[index.objects(row)]]
        assert ids == [item["category_id"] for item in items]


def test_real_data_without_a_split(real_data):
    report = load(real_data / "fruits").report()
    content = json.loads((real_data / "fruits" / "trainval.json").read_text(encoding="utf-8"))
    assert report["train"]["objects"] + report["val"]["objects"] == len(content["annotations"])
    assert report["classes"] == ["date", "fig", "hazelnut"]


def test_the_fast_route_reads_what_the_careful_one_does(real_data, tmp_path, monkeypatch):
    def train(cache):
        monkeypatch.setenv("ANYDET_CACHE", str(tmp_path / cache))
        return pickle.dumps(vars(load(real_data / "coco", ("train",)).splits["train"]))

    monkeypatch.setattr(coco, "_CHUNK", 50)  # so that both routes take turns
    mixed = train("first")
    monkeypatch.setattr(coco._Objects, "add_plain", lambda *_: int("not plain"))
    assert train("second") == mixed
