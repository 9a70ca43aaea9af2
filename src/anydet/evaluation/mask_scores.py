"""Scoring masks."""

import math
from typing import Any

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.formats.coco import read_segmentation
from anydet.datasets.formats.coco_writing import object_mask
from anydet.datasets.index import Index
from anydet.evaluation.coco_scores import IGNORED_AREA, IouType
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.outputs.run_lengths import compress
from anydet_runtime.structures import Size


class MaskIou(IouType):
    """Compares masks, as COCO's run lengths. An object without one is ignored."""

    name, key, title = "segm", "segmentation", "Masks"

    def is_labelled(self, index: Index) -> bool:
        return bool(index.has_mask.any())

    def remarks(self, index: Index) -> list[str]:
        if not (count := index.model_masks.sum()):
            return []
        return [
            f"{count:,} of these {index.has_mask.sum():,} masks are model-labelled, so mask AP "
            "measures agreement with the model that drew them. Correct them for a true score."
        ]

    def truth(self, index: Index, item: int, size: Size) -> dict[str, Any]:
        if not (mask := object_mask(index, item, size)):
            box = mask_codec.frPyObjects(np.array([index.boxes[item]]), *size)[0]
            return {self.key: box, "area": IGNORED_AREA}
        area = float(index.areas[item])
        return {self.key: mask, "area": float(mask_codec.area(mask)) if math.isnan(area) else area}

    def box(self, value: Any) -> list[float]:
        return mask_codec.toBbox(value).tolist()

    def area(self, result: Result) -> float:
        return float(mask_codec.area(result[self.key]))  # pycocotools' loader takes the box's

    def read(self, value: Any, index: Index, size: Size) -> dict[str, Any]:
        shape = read_segmentation(value)
        if "runs" in shape:
            runs, own_size = shape["runs"]
            if (
                size not in (own_size, (0, 0))
                or runs.min() < 0
                or runs.sum() != math.prod(own_size)
            ):
                raise ValueError(f"its mask does not cover its image of {size[1]} x {size[0]}")
            return compress(runs, own_size)
        parts = [np.array(part, float) for part in shape.get("polygons", ()) if len(part) >= 6]
        if not parts:
            return compress(np.array([math.prod(size)]), size)
        if not all((abs(part) < 1e6).all() for part in parts):
            raise ValueError("its polygon lies far outside its image")
        return mask_codec.merge(mask_codec.frPyObjects(parts, *size))


SEGM = MaskIou()
