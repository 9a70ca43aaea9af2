"""An index as COCO JSON."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.index import Index
from anydet_runtime.outputs.run_lengths import compress


def object_mask(index: Index, item: int, size: tuple[int, int]) -> dict[str, Any] | None:
    """An object's mask as COCO's run lengths, over its whole image."""
    if len(runs := index.run_lengths(item)):
        return compress(runs, size)
    if (parts := index.polygons(item)) and min(size) > 0:
        return mask_codec.merge(mask_codec.frPyObjects([part.ravel() for part in parts], *size))
    return None


def object_area(index: Index, item: int, size: tuple[int, int], box: np.ndarray) -> float:
    """The area that the labels give, or else that of the mask, or of `box` (x, y, w, h)."""
    if np.isfinite(area := float(index.areas[item])):
        return area
    mask = object_mask(index, item, size)
    return float(mask_codec.area(mask) if mask else box[2] * box[3])


def object_fields(index: Index, item: int, size: tuple[int, int]) -> dict[str, Any]:
    """What an object has besides its box, as a detection's result would give it."""
    return {"segmentation": object_mask(index, item, size)}


def _annotation(index: Index, item: int, size: tuple[int, int]) -> dict[str, Any]:
    box = index.boxes[item]
    corners = np.concatenate((box[:2], box[:2] + box[2:]))
    if ((inside := corners.clip(0, size[::-1] * 2)) != corners).any():
        box = np.concatenate((inside[:2], inside[2:] - inside[:2]))
    segmentation: Any = [part.ravel().tolist() for part in index.polygons(item)]
    if len(runs := index.run_lengths(item)):
        segmentation = compress(runs, size)
    return {
        "id": item + 1,
        "category_id": index.classes.ids[index.labels[item]],
        "bbox": box.tolist(),
        "area": object_area(index, item, size, box),
        "iscrowd": int(index.crowd[item]),
        "segmentation": segmentation,
    }


def coco_content(index: Index, file_name: Callable[[str], str]) -> dict[str, Any]:
    """Boxes are clipped. Images are numbered anew unless all their ids are distinct integers."""
    ids = [index.image_id(row) for row in range(len(index))]
    if len({i for i in ids if isinstance(i, int)}) < len(ids):
        ids = list(range(1, len(ids) + 1))
    images, annotations = [], []
    for row, image_id in enumerate(ids):
        size, name = index.size(row), file_name(index.file(row))
        images.append({"id": image_id, "file_name": name, "height": size[0], "width": size[1]})
        for item in index.objects(row).tolist():
            annotations.append({"image_id": image_id, **_annotation(index, item, size)})
    classes = zip(index.classes.ids, index.classes.names, strict=True)
    categories = [{"id": category, "name": name} for category, name in classes]
    return {"info": {}, "categories": categories, "images": images, "annotations": annotations}
