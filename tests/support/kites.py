"""A drawn keypoint dataset, whose points can be found again from its pixels.

A kite has a coloured disc at each corner. Its two sides look alike, as an animal's do, so that only
their place tells left from right: a mirrored kite is a kite too.
"""

import numpy as np
from PIL import Image, ImageDraw

from support.datasets import write_json

NAMES = ("nose", "left_wing", "right_wing", "tail")
COLOURS = ((255, 0, 0), (0, 255, 0), (0, 255, 0), (0, 0, 255))
EDGES = [[1, 2], [1, 3], [2, 4], [3, 4]]  # from 1, as COCO has them
RADIUS = 3  # of a disc
_SHAPE = np.array([(0, -1), (-0.75, -0.2), (0.75, -0.2), (0, 1)])  # with its nose up


def is_left_on_the_left(points):
    """For the points [4, 2] of one kite."""
    forward, across = points[0] - points[3], points[2] - points[1]
    return forward[0] * across[1] > forward[1] * across[0]


def _draw_kite(pen, points, scale):
    pen.polygon([tuple(points[n] * scale) for n in (0, 1, 3, 2)], (130, 130, 130))
    for point, colour in zip(points, COLOURS, strict=True):
        pen.ellipse([*(point - RADIUS) * scale, *(point + RADIUS) * scale - 1], colour)


def kite_content(folder, images=6, seed=0, names=NAMES):
    """Write images of 128 x 96 with two kites each, and return their labels as COCO has them."""
    rng, annotations, listed = np.random.default_rng(seed), [], []
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(1, images + 1):
        image = Image.new("RGB", (512, 384), tuple(rng.integers(10, 60, 3).tolist()))
        for x in (32, 96):
            angle, size = rng.uniform(0, 2 * np.pi), rng.uniform(16, 24)
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            centre = rng.uniform((x - 4, 28), (x + 4, 68))
            points = (4 * (_SHAPE @ turn * size + centre)).round() / 4
            _draw_kite(ImageDraw.Draw(image), points, 4)
            box = [*points.min(0) - RADIUS, *np.ptp(points, axis=0) + 2 * RADIUS]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": n,
                    "category_id": 1,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": 0,
                    "keypoints": [value for point in points.tolist() for value in (*point, 2)],
                    "num_keypoints": len(points),
                }
            )
        image.reduce(4).save(folder / f"{seed}_{n}.png")
        listed.append({"id": n, "file_name": f"{seed}_{n}.png", "width": 128, "height": 96})
    category = {"id": 1, "name": "kite", "keypoints": list(names), "skeleton": EDGES}
    return {"images": listed, "annotations": annotations, "categories": [category]}


def write_kites(root, splits=("train", "val"), edit=None, **options):
    """A COCO folder. `edit` may change each split's labels before they are written."""
    for seed, split in enumerate(splits):
        content = kite_content(root / split, seed=seed, **options)
        if edit:
            edit(content)
        write_json(root / "annotations" / f"keypoints_{split}.json", content)
    return root
