"""Generated shapes on a cluttered ground. Only its outline tells a shape's class."""

import math
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Findings
from anydet.datasets.index import Fields, Index
from anydet.datasets.ragged import Ragged
from anydet.datasets.settings import SPLITS, DataSettings
from anydet.datasets.sources import SOURCES
from anydet_runtime.skeleton import VISIBLE, Skeleton

_CORNERS = {"circle": 32, "square": 4, "triangle": 3}
_SKELETON = Skeleton(("centre", "top", "left", "right"), (0, 1, 3, 2), ((0, 1), (0, 2), (0, 3)))


def _outline(rng: np.random.Generator, corners: int, cell: np.ndarray) -> np.ndarray:
    """A regular polygon [corners, 2] somewhere inside `cell`, which is (x1, y1, x2, y2)."""
    radius = rng.uniform(0.3, 0.5) * (cell[2:] - cell[:2]).min()
    centre = rng.uniform(cell[:2] + radius, cell[2:] - radius)
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
    return (centre + radius * np.stack((np.cos(angles), np.sin(angles)), 1)).round(2)


def _draw(index: Index, row: int) -> Image.Image:
    rng = np.random.default_rng(int(index.image_id(row)))
    height, width = index.size(row)
    ground = Image.fromarray(rng.integers(0, 110, (6, 6, 3), np.uint8))
    image = ground.resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for x1, y1, x2, y2 in rng.random((4, 4)) * (width, height, width, height):
        pen.line((x1, y1, x2, y2), tuple(rng.integers(0, 200, 3)))
    for item in index.objects(row):
        colour = rng.permutation([rng.integers(low, 256) for low in (190, 100, 0)])
        # Pillow's coordinates name pixel centres.
        pen.polygon((index.polygons(item)[0] - 0.5).round().ravel().tolist(), tuple(colour))
    return image


def synthetic_index(
    settings: DataSettings, split: str, classify: bool, fields: Fields = ()
) -> Index:
    """Lay out a split. Images are drawn when they are read, and no two splits share one."""
    number = SPLITS.index(split)
    rng = np.random.default_rng([settings.split_seed, number])
    builder = IndexBuilder(Findings(split))
    builder.has_boxes = not classify
    for name in _CORNERS:
        builder.add_class(name)
    short = min(settings.min_size, settings.long_side)
    height, width = settings.canvas or (short, min(settings.long_side, short * 5 // 4))
    most = settings.synthetic.max_objects
    if classify:
        height, width, most = settings.image_size, settings.image_size, 1
    count = settings.synthetic.train_images if split == "train" else settings.synthetic.val_images
    for n in range(count):
        row = builder.add_image(3 * n + number + 1, f"synthetic/{split}/{n}", height, width)
        objects = rng.integers(1, most + 1)
        grid = math.ceil(math.sqrt(objects))
        for slot in rng.permutation(grid * grid)[:objects]:
            x, y = divmod(slot, grid)
            cell = np.array([x, y, x + 1, y + 1]) * (width, height, width, height) / grid
            label = int(rng.integers(len(_CORNERS)))
            outline = _outline(rng, list(_CORNERS.values())[label], cell)
            builder.add_object(row, label, slot, polygons=[outline.ravel().tolist()])
    index = replace(builder.build(), open_image=_draw)
    return _with_keypoints(index) if "keypoints" in fields else index


def _with_keypoints(index: Index) -> Index:
    """Give each drawn shape points: its centre, and its highest, leftmost and rightmost corner."""
    points = np.zeros((len(index.labels), len(_SKELETON), 4))
    points[..., 0], points[..., 3] = np.arange(len(_SKELETON)), VISIBLE
    for item, own in enumerate(points):
        (corners,) = index.polygons(item)
        (left, top), right = corners.argmin(0), corners[:, 0].argmax()
        own[:, 1:3] = corners.mean(0), *corners[[top, left, right]]
    offsets = np.arange(len(points) + 1) * 4 * len(_SKELETON)
    return replace(index.with_skeleton(_SKELETON), points=Ragged(points.ravel(), offsets))


SOURCES.add("synthetic", synthetic_index)
