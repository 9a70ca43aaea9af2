"""An index as COCO JSON."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.index import Index
from anydet.datasets.keypoints.merging import renamed_skeleton
from anydet_runtime.outputs.run_lengths import compress
from anydet_runtime.structures import LabelMap

# Keys of our own, for what COCO has no word for: two of an annotation, and one of `info`.
MODEL_MASK, DIFFICULT = "model_labelled_mask", "voc_difficult"
ALL_ALIKE = "validated_on_the_same_scene"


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
    fields = {"segmentation": object_mask(index, item, size)}
    return fields | _point_fields(index.keypoints(item)) if index.classes.skeleton else fields


def _point_fields(points: np.ndarray) -> dict[str, Any]:
    values = [value for x, y, flag in points.tolist() for value in (x, y, int(flag))]
    return {"keypoints": values, "num_keypoints": int(np.count_nonzero(points[:, 2]))}


def _own_points(index: Index, item: int) -> dict[str, Any]:
    """A file has the points of the object's category alone."""
    skeleton, name = index.classes.skeleton, index.classes.names[index.labels[item]]
    own = skeleton.points_of(name) if skeleton else ()
    return _point_fields(index.keypoints(item)[list(own)]) if own else {}


def coco_categories(classes: LabelMap) -> list[dict[str, Any]]:
    """Each class's id and name, and its points if it has any."""
    categories = []
    for category_id, name in zip(classes.ids, classes.names, strict=True):
        category: dict[str, Any] = {"id": category_id, "name": name}
        if own := renamed_skeleton(classes, {name: name}):
            category["keypoints"] = list(own.names)
            category["skeleton"] = [[a + 1, b + 1] for a, b in own.edges]
            category |= {"flip_idx": list(own.flips)} if own.flips else {}
        categories.append(category)
    return categories


def _annotation(index: Index, item: int, size: tuple[int, int]) -> dict[str, Any]:
    box = index.boxes[item]
    corners = np.concatenate((box[:2], box[:2] + box[2:]))
    if ((inside := corners.clip(0, size[::-1] * 2)) != corners).any():
        box = np.concatenate((inside[:2], inside[2:] - inside[:2]))
    segmentation: Any = [part.ravel().tolist() for part in index.polygons(item)]
    if len(runs := index.run_lengths(item)):
        segmentation = compress(runs, size)
    marks = {MODEL_MASK: index.model_masks[item], DIFFICULT: index.difficult[item]}
    return {
        "id": item + 1,
        "category_id": index.classes.ids[index.labels[item]],
        "bbox": box.tolist(),
        "area": object_area(index, item, size, box),
        "iscrowd": int(index.crowd[item]),
        "segmentation": segmentation,
        **_own_points(index, item),
        **{key: True for key, is_set in marks.items() if is_set},
    }


def coco_lists(index: Index, file_name: Callable[[int], str]) -> dict[str, list[dict[str, Any]]]:
    """Categories and images. Images are numbered anew unless their ids are distinct integers."""
    ids = [index.image_id(row) for row in range(len(index))]
    if len({i for i in ids if isinstance(i, int)}) < len(ids):
        ids = list(range(1, len(ids) + 1))
    images = [
        {"id": ids[row], "file_name": file_name(row), "height": height, "width": width}
        for row, (height, width) in enumerate(index.sizes.tolist())
    ]
    return {"categories": coco_categories(index.classes), "images": images}


def coco_annotations(index: Index, row: int, image_id: int) -> Iterator[dict[str, Any]]:
    """An image's objects, with their boxes clipped."""
    for item in index.objects(row).tolist():
        yield {"image_id": image_id, **_annotation(index, item, index.size(row))}


def coco_content(index: Index, file_name: Callable[[str], str]) -> dict[str, Any]:
    """A whole file. `file_name` gives the name for an image's path."""
    lists = coco_lists(index, lambda row: file_name(index.file(row)))
    images = enumerate(lists["images"])
    annotations = [x for row, image in images for x in coco_annotations(index, row, image["id"])]
    return {"info": {}, **lists, "annotations": annotations}
