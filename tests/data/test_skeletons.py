"""One skeleton for all classes, label sets and splits, and the pairs that a mirror swaps."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.datasets import load, write_json
from support.kites import write_kites
from support.pose_writers import NAMES, pose_content, random_poses
from support.readings import train

from anydet.datasets.dataset import load_dataset, survey_dataset
from anydet.datasets.formats.coco_writing import coco_content
from anydet.datasets.keypoints.sides import flips_by_name
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.datasets.sources import SOURCES
from anydet.datasets.sources.torch_dataset import register_dataset
from anydet.tasks import task_named
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import COCO_PERSON


def by_name(index):
    """Each object's labelled points."""
    names = index.classes.skeleton.names
    return [
        {name: point for name, point in zip(names, own, strict=True) if point[2]}
        for own in (index.keypoints(item).tolist() for item in range(len(index.labels)))
    ]


@pytest.mark.parametrize(
    ("names", "flips"),
    [
        (",".join(COCO_PERSON.names), COCO_PERSON.flips),
        ("head,tail", (0, 1)),
        ("Nose,Tail base,spine_1,spine_2", (0, 1, 2, 3)),
        ("LShoulder,Neck,RShoulder", (2, 1, 0)),
        ("eye_l,eye.R,leftear,Right-Ear", (1, 0, 3, 2)),
        ("LF_paw,RF_paw,LH_paw,RH_paw", (1, 0, 3, 2)),
        ("lsho,rsho,left_1,right_1", (1, 0, 3, 2)),
        ("top_left,top_right,bottom_right,bottom_left", (1, 0, 3, 2)),
        ("左眼,右眼", (1, 0)),
        ("left_eye,nose", None),
        ("left_eye,right_eye,mouth_1,mouth_2", None),
        ("corner_a,corner_b", None),
        ("start,end", None),
        ("0,1,2", None),
        ("tip1,tip2", None),
    ],
)
def test_pairs_by_name(names, flips):
    assert flips_by_name(names.split(",")) == flips


def write_reordered(root, split, order, names=NAMES):
    content = pose_content(random_poses(root / split, len(split)))
    content["categories"][0] |= {"keypoints": [names[n] for n in order], "skeleton": []}
    for item in content["annotations"]:
        item["keypoints"] = np.reshape(item["keypoints"], (-1, 3))[order].ravel().tolist()
    write_json(root / split / "labels.json", content)


@pytest.mark.parametrize("seed", range(4))
def test_splits_and_sets_are_matched_by_name(tmp_path, seed):
    rng = np.random.default_rng(seed)
    write_reordered(tmp_path, "train", rng.permutation(4)[: 4 - seed % 2])
    write_reordered(tmp_path, "val", rng.permutation(4))
    alone = [by_name(train(tmp_path / split, task="keypoints")) for split in ("train", "val")]
    first, second = load(tmp_path, task="keypoints").splits.values()
    assert [by_name(first), by_name(second)] == alone
    assert (skeleton := first.classes.skeleton) == second.classes.skeleton
    assert skeleton.flips == flips_by_name(skeleton.names) is not None
    both = SplitPaths(annotations=("train/labels.json", "val/labels.json"), images=("train", "val"))
    assert by_name(train(tmp_path, task="keypoints", train=both)) == alone[0] + alone[1]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("abcd", "abce"), ([f"point_{n}" for n in range(4)], None)]
)
def test_splits_with_other_points_are_refused(tmp_path, ours, theirs):
    write_reordered(tmp_path, "train", [0, 1, 2, 3], ours)
    write_reordered(tmp_path, "val", [0, 1, 2, 3] if theirs else [0, 1, 2], theirs or ours)
    with pytest.raises(UserError, match=r"cat has 4 points in the train split and \d in the val"):
        load(tmp_path, task="keypoints")
    assert load(tmp_path).splits["val"].classes.skeleton is None


def test_classes_with_their_own_points(tmp_path):
    content = pose_content(random_poses(tmp_path, 0))
    rod = {"id": 2, "name": "rod", "keypoints": ["a", "tail"], "skeleton": [[1, 2]]}
    content["categories"] += [rod, {"id": 3, "name": "box"}]
    content["annotations"][1] |= {"category_id": 2, "keypoints": [130, 30, 2, 131, 31, 1]}
    content["annotations"][2] |= {"category_id": 3, "keypoints": []}
    write_json(tmp_path / "labels.json", content)
    index = train(tmp_path, task="keypoints")
    skeleton, rods = index.classes.skeleton, {"a": [130, 30, 2], "tail": [131, 31, 1]}
    assert skeleton.class_points == (("cat", (0, 1, 2, 3)), ("rod", (3, 4)))
    assert skeleton.flips is None and skeleton.edges[-1] == (4, 3) and by_name(index)[1] == rods

    cats = train(tmp_path, task="keypoints", classes=("cat",)).classes.skeleton
    assert (cats.names, cats.flips, cats.class_points) == ((*NAMES,), (0, 2, 1, 3), None)
    mapped = train(tmp_path, task="keypoints", class_map={"rod": "box"}, classes=("box",))
    assert by_name(mapped) == [rods, {}] and mapped.classes.skeleton.names == ("tail", "a")

    write_json(tmp_path / "labels.json", coco_content(index, str))
    again = train(tmp_path, task="keypoints")
    assert again.classes == index.classes and by_name(again) == by_name(index)


def test_cocos_instances_come_first_unless_the_model_has_keypoints(tmp_path):
    folder = write_kites(tmp_path, images=2) / "annotations"
    for split in ("train", "val"):
        file = (folder / f"keypoints_{split}.json").rename(
            folder / f"person_keypoints_{split}.json"
        )
        content = json.loads(file.read_text()) | {"categories": [{"id": 1, "name": "thing"}]}
        for item in content["annotations"]:
            del item["keypoints"], item["num_keypoints"]
        write_json(folder / f"instances_{split}.json", content)
    assert survey_dataset(DataSettings(root=str(tmp_path)), None).class_names == ("thing",)
    for keys in ({}, {"train": SplitPaths(annotations="annotations/instances_train.json")}):
        assert load(tmp_path, **keys).class_names == ("thing",)
        assert load(tmp_path, task="keypoints", **keys).class_names == ("kite",)


def test_a_moved_point_changes_only_a_keypoint_models_fingerprint(tmp_path):
    content, prints = pose_content(random_poses(tmp_path, 0)), []
    for shift in (0, 0.25):
        content["annotations"][0]["keypoints"][0] += shift
        write_json(tmp_path / "labels.json", content)
        prints.append([train(tmp_path, task=t).fingerprint() for t in ("boxes", "keypoints")])
    assert prints[0][0] == prints[1][0] and prints[0][1] != prints[1][1]


def test_a_torch_dataset_with_torchvisions_target(monkeypatch):
    class Rods(list):
        classes, keypoint_names = ("rod",), ("head", "tail")

    given = SimpleNamespace(points=torch.tensor([[[3.0, 4, 1], [9, 9, 0]]]))

    def rods(root, split):
        target = {"boxes": [[2, 2, 12, 12]], "labels": [0], "keypoints": given.points}
        return Rods([(torch.zeros(3, 16, 16), target)])

    monkeypatch.setattr(SOURCES, "_items", dict(SOURCES._items))
    register_dataset("rods")(rods)

    def read(task):
        dataset = load_dataset(DataSettings(format="rods"), task_named(task), ("train",))
        return dataset.splits["train"]

    assert by_name(read("keypoints")) == [{"head": [3, 4, 2]}]
    given.points = torch.zeros(1, 3, 3)
    with pytest.raises(UserError, match=r"item 0: .*shape \[1, 3, 3\] instead of \[1, 2, 3\]"):
        read("keypoints")
    assert read("boxes").classes.skeleton is None
