"""A torch `Dataset` as a split. It is read once for its labels, and again for each image."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from anydet.base.instantiation import call
from anydet.console.meter import Meter, side_console
from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Findings
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.index import Fields, Index, digest_of
from anydet.datasets.keypoints.collecting import Points, named_points
from anydet.datasets.keypoints.declared import declared_skeleton, numbered
from anydet.datasets.settings import DataSettings
from anydet.datasets.sources import SOURCES
from anydet.datasets.splits.near_duplicates import thumbnail
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.run_lengths import encode_window
from anydet_runtime.skeleton import VISIBLE

F = TypeVar("F", bound=Callable[..., Any])


def register_dataset(name: str) -> Callable[[F], F]:
    """A decorator that makes a function's datasets available as `data.format=NAME`.

    The function takes `data.root`, a split's name and the keys of `data.options`. It returns a
    map-style dataset with a list `classes`, or None if it lacks that split. An item is an image
    and a target: a class's number, or a dict of `boxes` [N, 4], `labels` [N] and optionally `masks`
    [N, H, W], `iscrowd` [N] and `keypoints` [N, J, 3]. The dataset may have `keypoint_names` and
    `flip_idx` for those.
    """

    def register(open_split: F) -> F:
        SOURCES.add(name, partial(_read, name, open_split))
        return open_split

    return register


def _as_image(value: Any) -> Image.Image:
    """A PIL image, a tensor [C, H, W] or an array [H, W, C]; uint8, or floats from 0 to 1."""
    if isinstance(value, Image.Image):
        return value
    pixels = torch.as_tensor(value)
    if pixels.is_floating_point() and not 0 <= pixels.min() <= pixels.max() <= 1:
        raise ValueError("its image has values outside 0 to 1; leave normalising to the model")
    from torchvision.transforms.v2 import functional

    return functional.to_pil_image(value)


def _open_image(dataset: Any, index: Index, row: int) -> Image.Image:
    """An image's file name ends with its place in the dataset."""
    item = int(index.file(row).rpartition("/")[2])
    return _as_image(dataset[item][0]).copy()  # the caller closes it


def _object_points(builder: IndexBuilder, dataset: Any, target: Mapping[str, Any]) -> list[Points]:
    """The points of each object. All classes have the same ones."""
    count, given = len(target["labels"]), target.get("keypoints")
    if given is None or not (builder.points.wanted and count):
        return [{}] * count
    values, declared = np.asarray(given, float), builder.points.declared
    if not declared and values.ndim == 3:
        names = list(getattr(dataset, "keypoint_names", None) or numbered(values.shape[1]))
        skeleton = declared_skeleton(names, list(getattr(dataset, "flip_idx", None) or ()))
        declared |= dict.fromkeys(range(len(dataset.classes)), skeleton)
    points = len(declared.get(0, ()))
    if values.shape not in ((count, points, 2), (count, points, 3)):
        needed = f"[{count}, {points or 'J'}, 3]"
        raise ValueError(f"its keypoints have the shape {list(values.shape)} instead of {needed}")
    return [named_points(declared[0].names, own.ravel(), values.shape[2]) for own in values]


def _add_objects(builder: IndexBuilder, row: int, dataset: Any, target: Mapping[str, Any]) -> None:
    points, count = _object_points(builder, dataset, target), len(dataset.classes)
    boxes, masks, crowd = target["boxes"], target.get("masks"), target.get("iscrowd")
    if hasattr(boxes, "format"):  # torchvision's BoundingBoxes
        from torchvision.transforms.v2 import functional

        boxes = functional.convert_bounding_box_format(boxes, new_format="XYXY")
    corners = torch.as_tensor(boxes).reshape(-1, 4).tolist()
    for n, ((x1, y1, x2, y2), label) in enumerate(zip(corners, target["labels"], strict=True)):
        runs = None
        if masks is not None:
            mask = np.asarray(masks[n]) > 0
            runs = encode_window(mask, 0, 0, mask.shape), mask.shape
        box, is_crowd = (x1, y1, x2 - x1, y2 - y1), crowd is not None and bool(crowd[n])
        builder.add_object(
            row, _label(label, count), n, box, runs=runs, keypoints=points[n], crowd=is_crowd
        )


def _label(value: Any, count: int) -> int:
    if not 0 <= (label := int(value)) < count:
        raise ValueError(f"its label {label} is not a place in the dataset's {count} classes")
    return label


def _read(
    name: str,
    open_split: Callable[..., Any],
    settings: DataSettings,
    split: str,
    classify: bool,
    fields: Fields,
) -> Index | None:
    key = f"data.format={name}"
    dataset = call(open_split, key, settings.root, split, **settings.options)
    if dataset is None:
        return None
    if not (getattr(dataset, "classes", None) and hasattr(dataset, "__len__") and len(dataset)):
        raise UserError(f"{key}: the {split} dataset needs items, a length and a list `classes`.")
    builder, digests, thumbnails = IndexBuilder(Findings(split), fields), [], bytearray()
    count = len(builder.add_categories(dict(enumerate(dataset.classes))))
    with (
        Meter(side_console(), f"reading {name}", len(dataset)) as meter,
        located_errors(f"The {split} dataset of {key}") as place,
    ):
        for item in range(len(dataset)):
            place.now = f"item {item}"
            pixels, target = dataset[item]
            image = _as_image(pixels)
            digests.append(digest_of(content := image.tobytes()))
            thumbnails += thumbnail(image)
            if item < 8 and _as_image(dataset[item][0]).tobytes() != content:
                raise ValueError("it changes at each read; use augment.transforms for random ones")
            row = builder.add_image(item, f"{name}/{split}/{item}", image.height, image.width)
            builder.has_boxes = isinstance(target, Mapping)
            if builder.has_boxes:
                _add_objects(builder, row, dataset, target)
            else:
                builder.add_object(row, _label(target, count), 0)
            meter.update(item + 1)
    open_image = partial(_open_image, dataset)
    index = replace(builder.build(), digests=np.array(digests), open_image=open_image)
    flags = index.points.values[3::4]
    if VISIBLE not in flags:  # torchvision's own flags are 0, and 1 for a visible point
        flags[:] = VISIBLE
    return replace(index, thumbnails=np.frombuffer(thumbnails, np.uint8).reshape(len(index), -1))
