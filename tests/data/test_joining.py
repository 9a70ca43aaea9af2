"""Several label sets in one split, and classes that are renamed or merged."""

import json

import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from support.datasets import bitmap, kinds, load, rectangle, write_json, write_voc_file
from support.label_writers import WRITERS, Saver
from support.photos import save_photo, write_photo_boxes, write_photo_classes

from anydet.config.data import data_for, settle_data
from anydet.config.overrides import overrides_from, prepare_override
from anydet.datasets.images import read_image
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.evaluation.merged_classes import merged_detections, merged_probabilities
from anydet.structures import Detections
from anydet_runtime.errors import UserError


def joined(root, *places, images=None, **keys):
    return load(root, ("train",), train=SplitPaths(places, images), **keys)


def objects_of(index):
    rows = zip(index.image_of_object, index.labels, index.boxes.tolist(), strict=True)
    return sorted((index.file(row), index.classes.names[n], box) for row, n, box in rows)


def test_sets_of_different_formats_are_joined_by_class_name(tmp_path):
    write_photo_boxes(tmp_path / "one/labels.json", {1: "cat", 2: "dog"}, first_id=5)
    write_photo_boxes(tmp_path / "two/labels.json", {3: "ant", 4: "dog"}, first_id=5)
    save_photo(tmp_path / "three/p5.png", 5)
    write_voc_file(tmp_path / "three/p5.xml", [("bee", 1, 1, 9, 9, 0), ("cat", 2, 2, 9, 9, 0)])
    dataset = joined(tmp_path, "one/labels.json", "two", "three")
    index = dataset.splits["train"]
    assert dict(zip(index.classes.names, index.classes.ids, strict=True)) == {
        "cat": 5,
        "dog": 6,
        "ant": 7,
        "bee": 8,
    }
    found = [(file[-6:], name) for file, name, _ in objects_of(index)]
    expected = zip("123455", ["cat", "dog", "ant", "dog", "bee", "cat"], strict=True)
    assert sorted(found) == [(f"p{n}.png", name) for n, name in expected]
    assert [index.image_id(row) for row in range(5)] == [0, 1, "labels/0", "labels/1", "p5"]
    assert dataset.format == "coco+voc" and not kinds(dataset)


def test_every_format_joins_with_every_other(tmp_path):
    def contents(index):
        pixels = [read_image(index, row).tobytes() for row in range(len(index))]
        masks = [bitmap(index, n).tobytes() for n in index.has_mask.nonzero()[0]]
        return [objects_of(index), pixels, masks]

    places, apart = [], [[], [], []]
    for n, write in enumerate(WRITERS):
        write(saver := Saver(tmp_path / f"set {n}", n))
        places.append(str(saver.root))
        for whole, part in zip(apart, contents(load(saver.root).splits["train"]), strict=True):
            whole += part
    (tmp_path / "elsewhere").mkdir()
    together = contents(joined(tmp_path / "elsewhere", *places).splits["train"])
    assert list(map(sorted, together)) == list(map(sorted, apart))


def test_an_image_in_two_sets_gets_the_objects_of_both_and_each_once(tmp_path):
    write_photo_boxes(tmp_path / "a.json", {1: "Cat", 2: "Cat"})
    write_photo_boxes(tmp_path / "b.json", {2: "dog", 3: "dog"})
    content = json.loads(write_photo_boxes(tmp_path / "c.json", {1: "cat"}).read_bytes())
    content["annotations"][0]["segmentation"] = [rectangle(4, 4, 20, 20)]
    write_json(tmp_path / "c.json", content)
    with pytest.raises(UserError, match=r"data\.train\.annotations=\[a,b\]"):
        load(tmp_path)
    dataset = joined(tmp_path, "*.json", class_map={"Cat": "cat"})
    index = dataset.splits["train"]
    assert [index.classes.names[n] for n in index.labels] == ["cat", "cat", "dog", "dog"]
    assert index.object_offsets.tolist() == [0, 1, 3, 4] and index.has_mask.tolist()[0]
    assert kinds(dataset) == {"repeated_image": 2, "repeated_object": 1}
    content["images"][0] |= {"width": 128, "height": 96}
    write_json(tmp_path / "c.json", content)
    with pytest.raises(UserError, match=r"a\.json and .*c\.json label .*p1\.png at different"):
        joined(tmp_path, "a.json", "c.json")


def test_each_set_may_have_its_own_images_of_the_same_names(tmp_path):
    for name in ("may", "june"):
        write_photo_boxes(tmp_path / f"{name}.json", {1: name}, name)
    index = joined(tmp_path, "may.json", "june.json", images=("may", "june")).splits["train"]
    assert [file.endswith(f"{name}/p1.png") for file, name, _ in objects_of(index)] == [True] * 2
    with pytest.raises(UserError, match="2 folders, for 1 label sets"):
        joined(tmp_path, "may.json", images=("may", "june"))


def test_a_further_folder_may_bring_one_class(tmp_path):
    write_photo_classes(tmp_path / "may", range(4), ("cat", "dog"))
    write_photo_classes(tmp_path / "june", [7, 8], ("ant",))
    classes = joined(tmp_path, "may", "june", task="classes").splits["train"].classes
    assert (classes.names, classes.ids) == (("cat", "dog", "ant"), (1, 2, 3))


@pytest.mark.parametrize(
    ("class_map", "ids", "labels"),
    [
        ({"a": "z"}, {"z": 1, "b": 2, "c": 3}, "zbc"),
        ({"a": "c"}, {"c": 3, "b": 2}, "cbc"),
        ({"b": "z", "c": "z"}, {"a": 1, "z": 2}, "azz"),
        ({"a": "b", "b": "a"}, {"b": 1, "a": 2, "c": 3}, "bac"),
    ],
)
def test_a_class_map_renames_and_merges(tmp_path, class_map, ids, labels):
    write_photo_boxes(tmp_path / "labels.json", dict(enumerate("abc")))
    index = load(tmp_path, ("train",), class_map=class_map).splits["train"]
    assert (index.classes.names, index.classes.ids) == (tuple(ids), tuple(ids.values()))
    assert "".join(index.classes.names[n] for n in index.labels) == labels


def test_a_slip_in_a_class_map_is_refused(tmp_path):
    write_photo_boxes(tmp_path / "labels.json", {1: "bolt"})
    with pytest.raises(UserError, match=r"no class named bolts\. Did you mean bolt"):
        load(tmp_path, ("train",), class_map={"bolts": "screw"})
    for text, cause in (("{a:null}", r"data\.classes"), ("{a:}", "no name"), ("a", "old:new")):
        with pytest.raises(UserError, match=cause):
            typed_map(f"data.class_map={text}")


def typed(argument, multirun=False):
    parsed = OverridesParser.create().parse_override(prepare_override(argument, multirun))
    if not parsed.is_sweep_override():
        return parsed.value()
    return [typed(f"key={choice}") for choice in parsed.sweep_string_iterator()]


def typed_map(argument):
    return settle_data({"class_map": typed(argument)}, None).class_map


def test_keys_are_read_as_people_type_them():
    assert typed_map("data.class_map={0:cat, 007: no,été:夏,traffic light (red):light}") == {
        "0": "cat",
        "007": "no",
        "été": "夏",
        "traffic light (red)": "light",
    }
    assert typed_map("""data.class_map={'a,b':"c:d", "e" : f}""") == {"a,b": "c:d", "e": "f"}
    for pattern in (r"^(video\d{1,3})_[a-z]+$", r"[^/]+/", r"(?P<id>\w+)\.rf\\"):
        assert (
            typed(f"data.group_by={pattern}") == typed(f"data.group_by={pattern}", True) == pattern
        )
    key = "data.train.annotations"
    assert typed(rf"{key}=[week 1.json, C:\été\2,'a,b']") == ["week 1.json", r"C:\été\2", "a,b"]
    assert typed(f"{key}=[old] labels.json") == "[old] labels.json"
    assert typed(f"{key}=[a,b],c", multirun=True) == [["a", "b"], "c"]


NAMES = st.text("a1é\\'\"(),=[]:#.{}", min_size=1, max_size=6)


@given(st.dictionaries(NAMES, NAMES, min_size=1, max_size=3), st.lists(NAMES, max_size=3))
def test_any_names_and_paths_come_through_from_python(class_map, paths):
    (override,) = overrides_from({"data": {"class_map": class_map}})
    assert typed_map(override) == class_map
    assert typed(*overrides_from({"data.val.annotations": paths})) == paths


def test_a_further_map_applies_after_the_stored_one():
    stored = DataSettings(class_map={"a": "b"}, classes=("b", "c"))
    values = data_for({"class_map": {"b": "c"}}, stored)
    assert (values["class_map"], values["classes"]) == ({"a": "c", "b": "c"}, ["c"])
    swap = DataSettings(class_map={"a": "b", "b": "a"})
    assert data_for({"class_map": swap.class_map}, swap)["class_map"] == swap.class_map


def test_an_object_found_as_two_merged_classes_counts_once():
    boxes = torch.tensor([[[0.0, 0, 9, 9]] * 3 + [[20, 20, 30, 30]]])
    scores, labels = torch.tensor([[0.9, 0.8, 0.7, 0.6]]), torch.tensor([[0, 2, 1, 2]])
    table = torch.tensor([0, 1, 0])
    found = merged_detections(Detections(boxes, scores, labels, scores > 0), table)
    assert found.labels[0, :3].tolist() == [0, 1, 0] and found.valid[0].tolist() == [1, 1, 1, 0]
    assert found.scores[0, :3].tolist() == pytest.approx([0.9, 0.7, 0.6])
    assert merged_probabilities(torch.tensor([[0.25, 0.5, 0.25]]), table).tolist() == [[0.5, 0.5]]
