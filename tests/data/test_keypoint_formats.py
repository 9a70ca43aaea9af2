"""Keypoints as each tool writes them."""

import json

import numpy as np
import pytest
from support.datasets import kinds, load, write_image, write_json
from support.pose_writers import (
    NAMES,
    POSE_WRITERS,
    as_coco,
    as_cvat,
    as_label_studio,
    as_labelme,
    as_yolo,
    pose_content,
    random_poses,
)
from support.readings import objects, train, write_text

from anydet.datasets.dataset import survey_dataset
from anydet.datasets.formats.yolo.lines import dialect_of
from anydet.datasets.settings import DataSettings
from anydet.datasets.shapes import rectangle
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import COCO_PERSON, Skeleton


def posed(root, **keys):
    return train(root, task="keypoints", **keys)


def found(root):
    return kinds(load(root, ("train",), "keypoints"))


def all_points(index):
    return np.array([index.keypoints(item) for item in range(len(index.labels))])


def true_points(poses):
    return np.array([pose.points for own in poses.values() for pose in own])


def edit_json(path, edit):
    edit(content := json.loads(path.read_text()))
    write_json(path, content)


@pytest.mark.parametrize("write", POSE_WRITERS)
@pytest.mark.parametrize("seed", range(4))
def test_every_format_gives_the_same_poses(tmp_path, write, seed):
    write(tmp_path, poses := random_poses(tmp_path, seed), grouped=seed % 2 == 0)
    surveyed = survey_dataset(DataSettings(root=str(tmp_path), score_seen=True), None)
    index = posed(tmp_path)
    assert surveyed.splits["train"].classes == index.classes
    names, flips = index.classes.skeleton.names, index.classes.skeleton.flips
    assert list(names) in (NAMES, sorted(NAMES))  # as they are listed, if they are
    mirrored = {name: names[n] for name, n in zip(names, flips, strict=True)}
    assert [mirrored[name] for name in NAMES] == ["nose", "right_eye", "left_eye", "tail"]
    index = index.with_skeleton(Skeleton(tuple(NAMES)))
    assert objects(index) == [("cat", *pose.box) for own in poses.values() for pose in own]
    np.testing.assert_allclose(all_points(index), true_points(poses), atol=1e-3)
    assert not found(tmp_path)


@pytest.mark.parametrize(
    ("write", "file", "old", "new", "message"),
    [
        (as_coco, "labels.json", ", 2.0]", "]", r"annotation \d: its keypoints have 11 numbers"),
        (as_coco, "labels.json", ", 2.0, ", ", 7, ", "annotation 1: a point has the visibility 7"),
        (as_yolo, "1.txt", "\n", " 0.5 0.5 2\n", r"line 1: it has 15 numbers.*\[4, 3\] needs 12"),
        (as_yolo, "data.yaml", "2, 1, 3", "2, 2, 3", "flip_idx must list each"),
        (as_yolo, "data.yaml", "[4, 3]", "4", "kpt_shape is 4"),
        (as_labelme, "0.json", '"tail"', '"nose"', r"point 4, nose\) gives its object a second"),
        (as_labelme, "1.json", '"nose"', '"Nose"', "its point Nose is spelt nose elsewhere"),
        (as_cvat, "annotations.xml", 'points="', 'points="x', r"image 0\.png: .*\(line 4\)"),
        (as_label_studio, "export.json", '"y"', '"y"', None),
    ],
)
def test_a_fault_in_points_stops_only_a_keypoint_model(tmp_path, write, file, old, new, message):
    write(tmp_path, random_poses(tmp_path, 0))
    before = train(tmp_path)
    write_text(tmp_path / file, (tmp_path / file).read_text().replace(old, new) + " ")
    if write is as_label_studio:
        edit_json(tmp_path / file, lambda c: c[0]["annotations"][0]["result"][1]["value"].pop("y"))
    with pytest.raises(UserError, match=f"{file}, .*{message or 'region 2 of task 0'}"):
        posed(tmp_path)
    after = train(tmp_path)
    assert after.fingerprint() == before.fingerprint() and after.classes.skeleton is None
    assert not after.has_keypoints.any()


@pytest.mark.parametrize(
    ("given", "edges"),
    [
        ([[1, 2], [1, 4]], ((0, 1), (0, 3))),
        ([[0, 1], [0, 3]], ((0, 1), (0, 3))),
        ([["2", "3"]], ((1, 2),)),
        ([["nose", "tail"], [1, 9], [1]], ((0, 3),)),
        (None, ()),
    ],
)
def test_cocos_edges(tmp_path, given, edges):
    content = pose_content(random_poses(tmp_path, 0, 1))
    content["categories"][0]["skeleton"] = given
    write_json(tmp_path / "labels.json", content)
    assert posed(tmp_path).classes.skeleton.edges == edges


def test_the_audit_of_points(tmp_path):
    content = pose_content(random_poses(tmp_path, 0))
    content["categories"].insert(0, {"id": 0, "name": "cats", "supercategory": "none"})
    content["categories"][1]["supercategory"] = "cats"  # as Roboflow writes it
    boxless, flat, empty, far, outside, miscounted = content["annotations"]
    boxless |= {"bbox": [], "keypoints": [20, 30, 2, 70, 50, 1, 0, 0, 0, 9, 9, 0]}
    flat |= {"bbox": [198, 50, 0, 0], "keypoints": [[198, 50, 2]] + [[None, None, 0]] * 3}
    empty |= {"keypoints": [0] * 12, "num_keypoints": 0}
    far["keypoints"][0], outside["keypoints"][0], miscounted["num_keypoints"] = 3, 230, 9
    write_json(tmp_path / "labels.json", content)
    index = posed(tmp_path)
    assert objects(index)[:2] == [("cat", 15, 25, 60, 30), ("cat", 194, 46, 6, 8)]
    assert index.has_keypoints.tolist() == [True, True, False, True, True, True]
    assert index.classes.skeleton.class_points is None
    assert found(tmp_path) == {
        "parent_category": 1,
        "box_from_points": 2,
        "point_outside_box": 1,
        "point_outside_image": 1,
        "point_count": 1,
    }


def test_ids_may_be_written_with_a_point(tmp_path):
    content = pose_content(random_poses(tmp_path, 0, 1))
    content["categories"][0]["id"] = 1.0
    write_json(tmp_path / "labels.json", content)
    assert train(tmp_path).classes.ids == posed(tmp_path).classes.ids == (1,)


def test_points_in_fractions_are_scaled_with_their_boxes(tmp_path):
    content = pose_content(poses := random_poses(tmp_path, 0))
    for item in content["annotations"]:
        item["bbox"] = np.divide(item["bbox"], [200, 100] * 2).tolist()
        item["keypoints"] = np.divide(item["keypoints"], [200, 100, 1] * 4).tolist()
    write_json(tmp_path / "labels.json", content)
    np.testing.assert_allclose(all_points(posed(tmp_path, box_format="xywh")), true_points(poses))


@pytest.mark.parametrize("stride", [2, 3])
def test_yolo_without_its_yaml(tmp_path, stride):
    as_yolo(tmp_path, poses := random_poses(tmp_path, 1), stride=stride)
    (tmp_path / "data.yaml").unlink()
    index, truth = posed(tmp_path), true_points(poses)
    truth[..., 2] = truth[..., 2] if stride == 3 else 2 * (truth[..., 2] > 0)
    np.testing.assert_allclose(all_points(index), truth, atol=1e-3)
    assert index.classes.skeleton.names[0] == "point_0" and index.classes.skeleton.flips is None


@pytest.mark.parametrize(
    ("keys", "values", "flags", "flips"),
    [
        ("", "0.4 0.4 0.93 0.6 0.6 0.12", [2, 0], None),
        ("flip_idx: [0, 1]", "0 0 2 0.6 0.6 1 0.88", [0, 1], (0, 1)),
        ("flip_idx: [0, 1]\nroboflow: {version: 1}", "-1 -1 2 0.6 0.6 2", [0, 2], None),
        ("flip_idx: [0, 1]\nkpt_names: [eyeL, eyeR]", "", [0, 0], (1, 0)),
        ("flip_idx: [0, 1]\nkpt_names: {cat: [left_eye, nose]}", "", [0, 0], None),
        ("flip_idx: [1, 0]\nroboflow: {version: 1}", "nan nan 0 0.6 0.6 2", [0, 2], (1, 0)),
    ],
)
def test_yolos_flags_and_pairs(tmp_path, keys, values, flags, flips):
    write_image(tmp_path / "a.png")
    write_text(tmp_path / "a.txt", f"0 0.5 0.5 0.5 0.5 {values}")
    write_text(tmp_path / "data.yaml", f"names: [cat]\nkpt_shape: [2, 3]\n{keys}")
    index = posed(tmp_path)
    assert (index.keypoints(0)[:, 2].tolist(), index.classes.skeleton.flips) == (flags, flips)


def test_seventeen_points_with_cocos_pairs_are_cocos(tmp_path):
    write_image(tmp_path / "a.png")
    write_text(tmp_path / "a.txt", "0 0.5 0.5 0.5 0.5" + " 0.5 0.5 2" * 17)
    keys = f"names: [person]\nkpt_shape: [17, 3]\nflip_idx: {list(COCO_PERSON.flips)}"
    write_text(tmp_path / "data.yaml", keys)
    assert posed(tmp_path).classes.skeleton == COCO_PERSON


@pytest.mark.parametrize("seed", range(60))
def test_poses_polygons_and_oriented_boxes_are_told_apart(tmp_path, seed):
    rng, count = np.random.default_rng(seed), (1, 2, 3, 4, 6, 12)[seed % 6]
    kinds_of_line = {"pairs": [], "flags": [], "scores": [], "polygon": [], "oriented": []}
    largest, spread = rng.uniform(0.1, 0.7), 1 if seed % 5 else 0.3
    for _ in range(20):
        sides = rng.uniform(largest / 2, largest, 2)
        centre = 0.5 + rng.uniform(-0.5, 0.5, 2) * (1 - sides) * spread
        points = centre + rng.uniform(-0.5, 0.5, (count, 2)) * sides
        angles = np.sort(rng.uniform(0, 2 * np.pi, count + 2)) + rng.uniform(0, 2 * np.pi)
        for kind, values in {
            "pairs": np.r_[centre, sides, points.ravel()],
            "flags": np.r_[centre, sides, np.c_[points, rng.integers(1, 3, count)].ravel()],
            "scores": np.r_[centre, sides, np.c_[points, rng.uniform(0, 1, count)].ravel()],
            "polygon": (centre + np.c_[np.cos(angles), np.sin(angles)] * sides / 2).ravel(),
            "oriented": rectangle(*(centre - sides / 3), *(centre + sides / 3), angles[0]),
        }.items():
            kinds_of_line[kind].append("0 " + " ".join(f"{value:.5f}" for value in values))
    shapes = {"pairs": (count, 2), "flags": (count, 3), "scores": (count, 3)}
    for kind, lines in kinds_of_line.items():
        write_text(tmp_path / "a.txt", "\n".join(lines))
        for expected in (False, True):
            assert dialect_of([tmp_path / "a.txt"], expected).pose == shapes.get(kind), kind


def labelme(root, *shapes, name="a"):
    write_image(root / f"{name}.png")
    listed = [
        {"label": label, "points": points, "group_id": group}
        | {"shape_type": {1: "point", 2: "rectangle"}.get(len(points), "polygon")}
        for label, points, group in shapes
    ]
    write_json(root / f"{name}.json", {"shapes": listed, "imagePath": f"{name}.png"})


def test_points_in_overlapping_boxes(tmp_path):
    boxes = ("cat", [[0, 0], [30, 30]], None), ("cat", [[20, 0], [50, 30]], None)
    points = ("nose", [[25, 5]], None), ("nose", [[5, 5]], None), ("tail", [[25, 25]], None)
    labelme(tmp_path, *boxes, *points, ("tail", [[60, 45]], None))
    assert all_points(posed(tmp_path)).tolist() == [[[5, 5, 2]], [[25, 5, 2]]]
    assert found(tmp_path) == {"stray_points": 2}


def test_an_object_with_a_rectangle_and_an_outline_has_its_points_on_the_rectangle(tmp_path):
    outline = "ruler_outline", [[1, 1], [29, 1], [1, 29]], None
    labelme(tmp_path, outline, ("ruler", [[0, 0], [30, 30]], None), ("tip", [[2, 2]], None))
    index = posed(tmp_path)
    assert [index.classes.names[n] for n in index.labels[index.has_keypoints]] == ["ruler"]
    assert "stray_points" not in found(tmp_path)


def test_an_outline_in_the_rectangle_of_another_object_leaves_its_points_in_doubt(tmp_path):
    bird, cage = ("bird", [[1, 1], [9, 1], [1, 9]], None), ("cage", [[0, 0], [30, 30]], None)
    labelme(tmp_path, bird, cage, ("beak", [[2, 2]], None), ("door", [[20, 20]], None))
    assert posed(tmp_path).classes.point_names == ("door",)
    assert found(tmp_path)["stray_points"] == 1


def test_points_without_any_box_are_objects(tmp_path):
    labelme(tmp_path, ("nose", [[10, 10]], 1), ("tail", [[30, 10]], 1), ("nose", [[40, 40]], 2))
    labelme(tmp_path, ("tail", [[10, 10]], None), ("nose", [[10, 30]], None), name="b")
    boxes = [(8, 8, 24, 4), (38, 38, 4, 4), (8, 8, 4, 24)]
    assert objects(posed(tmp_path)) == [("object", *box) for box in boxes]


def test_dots_for_counting_do_not_make_a_pose_dataset(tmp_path):
    for name in "ab":
        dots = [("seed", [[x, 9]], None) for x in (5, 9)]
        labelme(tmp_path, ("pod", [[0, 0], [30, 30]], None), *dots, name=name)
    dataset = survey_dataset(DataSettings(root=str(tmp_path), score_seen=True), None)
    assert dataset.splits["train"].classes.skeleton is None and kinds(dataset)["not_an_object"] == 4


def test_cvats_edges_lone_skeletons_and_tracks(tmp_path):
    as_cvat(tmp_path, random_poses(tmp_path, 0, 1))
    assert posed(tmp_path).classes.skeleton.edges == ((0, 1),)
    start = (tmp_path / "annotations.xml").read_text().partition("<image")[0]
    write_image(tmp_path / "frame_000000.png")
    tracks = """
    <track label="pose"><skeleton frame="0"><points label="tail" points="9,9" occluded="1"/>
      <points label="nose" points="29,19"/><points label="left_eye" points="1,1" outside="1"/>
    </skeleton></track>
    <track label="pose"><skeleton frame="0"><points label="nose" points="9,9" outside="1"/>
    </skeleton></track>
    <track label="rod" group_id="2"><box frame="0" xtl="40" ytl="4" xbr="60" ybr="9"/></track>
    <track label="end" group_id="2"><points frame="0" points="41,5;59,8"/></track>"""
    write_text(tmp_path / "annotations.xml", f"{start}{tracks}</annotations>")
    index = posed(tmp_path)
    assert objects(index) == [("pose", 7, 7, 24, 14), ("rod", 40, 4, 20, 5)]
    assert index.classes.skeleton.names == (*NAMES, "end_0", "end_1")
    assert all_points(index)[..., 2].tolist() == [[2, 0, 0, 1, 0, 0], [0, 0, 0, 0, 2, 2]]
