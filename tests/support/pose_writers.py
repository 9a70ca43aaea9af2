"""The same random poses, as each labelling tool stores them."""

from typing import NamedTuple
from xml.sax.saxutils import escape

import numpy as np

from support.datasets import write_image, write_json
from support.readings import write_text

NAMES = ["nose", "left_eye", "right_eye", "tail"]
WIDTH, HEIGHT = 200, 100


class Pose(NamedTuple):
    box: list  # x, y, width, height
    points: np.ndarray  # [J, 3]


def random_poses(root, seed, images=3):
    """Write images, and return two poses for each, side by side. The first has all its points."""
    rng, poses = np.random.default_rng(seed), {}
    for n in range(images):
        write_image(root / f"{n}.png", (WIDTH, HEIGHT), [(9 * n + seed % 50, 9, 20, 20)])
        poses[f"{n}.png"] = []
        for left in (0, 100):
            box = np.r_[rng.integers(2, 20, 2) + np.array([left, 0]), rng.integers(30, 70, 2)]
            flags = np.r_[2, rng.integers(0 if n or left else 1, 3, len(NAMES) - 1)]
            places = box[:2] + (rng.uniform(0, 1, (len(NAMES), 2)) * box[2:]).round()
            poses[f"{n}.png"].append(
                Pose(box.tolist(), np.c_[places * (flags > 0)[:, None], flags])
            )
    return poses


def _labelled(pose):
    pairs = zip(NAMES, pose.points.tolist(), strict=True)
    return [(name, *point) for name, point in pairs if point[2]]


def pose_content(poses):
    objects = [(n, pose) for n, own in enumerate(poses.values()) for pose in own]
    return {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(poses)],
        "categories": [{"id": 1, "name": "cat", "keypoints": NAMES, "skeleton": [[1, 2], [1, 4]]}],
        "annotations": [
            {"id": k, "image_id": n, "category_id": 1, "bbox": box, "keypoints": p.ravel().tolist()}
            for k, (n, (box, p)) in enumerate(objects, 1)
        ],
    }


def as_coco(root, poses, grouped=True):
    write_json(root / "labels.json", pose_content(poses))


def as_yolo(root, poses, grouped=True, stride=3):
    keys = f"kpt_shape: [4, {stride}]\nflip_idx: [0, 2, 1, 3]\nkpt_names:\n  0: {NAMES}\n"
    write_text(root / "data.yaml", f"names: [cat]\n{keys}")
    for name, own in poses.items():
        lines = []
        for (x, y, w, h), points in own:
            box = np.array([x + w / 2, y + h / 2, w, h]) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
            values = 0, *box, *(points / (WIDTH, HEIGHT, 1))[:, :stride].ravel()
            lines.append(" ".join(f"{value:g}" for value in values))
        write_text(root / name.replace(".png", ".txt"), "\n".join(lines))


def as_labelme(root, poses, grouped=True):
    for name, own in poses.items():
        shapes = []
        for n, pose in enumerate(own):
            (x, y, w, h), group = pose.box, {"group_id": n if grouped else None}
            shapes += [
                {"label": label, "shape_type": "point", "points": [[px, py]], **group}
                | {"flags": {"occluded": flag == 1}}
                for label, px, py, flag in _labelled(pose)
            ]
            corners = [[x, y], [x + w, y + h]]
            shapes.append({"label": "cat", "shape_type": "rectangle", "points": corners, **group})
        write_json(root / name.replace(".png", ".json"), {"shapes": shapes, "imagePath": name})


def as_label_studio(root, poses, grouped=True):
    """The first object of an image is its points' parent, and the second has relations."""
    tasks = []
    for name, own in poses.items():
        results = []
        for n, pose in enumerate(own):
            x, y, w, h = pose.box
            value = {"x": x / 2, "y": y, "width": w / 2, "height": h, "rectanglelabels": ["cat"]}
            results.append({"id": f"b{n}", "type": "rectanglelabels", "value": value})
            for label, px, py, flag in _labelled(pose):
                place, key = {"x": px / 2, "y": py, "width": 0.3}, {"id": f"{label}{n}"}
                point = {"type": "keypointlabels", "value": place | {"keypointlabels": [label]}}
                results.append(key | point | ({"parentID": "b0"} if grouped and not n else {}))
                if grouped and n:
                    results.append({"type": "relation", "from_id": "b1", "to_id": key["id"]})
                if flag == 1:
                    choice = {"from_name": "seen", "value": place | {"choices": ["Occluded"]}}
                    results.append(key | choice | {"type": "choices"})
        annotation = {"result": results, "was_cancelled": False}
        tasks.append({"id": len(tasks), "data": {"image": name}, "annotations": [annotation]})
    write_json(root / "export.json", tasks)


def as_cvat(root, poses, grouped=True):
    """Skeletons that are grouped with their boxes, or else single points."""
    svg = '<line data-node-from="7" data-node-to="9"></line>' + "".join(
        f'<circle data-node-id="{n}" data-label-name="{name}"></circle>'
        for n, name in zip((7, 9, 3, 4), NAMES, strict=True)
    )
    labels = f"<label><name>pose</name><type>skeleton</type><svg>{escape(svg)}</svg></label>"
    for name in NAMES:
        labels += f"<label><name>{name}</name><type>points</type><parent>pose</parent></label>"
    text = f"<annotations><version>1.1</version><meta><job><labels>{labels}</labels></job></meta>\n"
    for name, own in poses.items():
        text += f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">\n'
        for n, ((x, y, w, h), points) in enumerate(own, 1):
            group = f'group_id="{n}"' * grouped
            text += f'<box label="cat" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}" {group}/>\n'
            parts = "".join(
                f'<points label="{label}" points="{px or 5},{py or 5}" outside="{int(not flag)}" '
                f'occluded="{int(flag == 1)}"/>\n'
                for label, (px, py, flag) in zip(NAMES, points.tolist(), strict=True)
            )
            text += f'<skeleton label="pose" {group}>{parts}</skeleton>\n' if grouped else parts
        text += "</image>\n"
    write_text(root / "annotations.xml", f"{text}</annotations>")


POSE_WRITERS = as_coco, as_yolo, as_labelme, as_label_studio, as_cvat
