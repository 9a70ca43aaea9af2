"""What measuring masks adds to pasting and encoding them, which `predict` does in any case.

python benchmarks/measurements.py
"""

import time
import timeit

import numpy as np

from anydet_runtime.arrays import Found
from anydet_runtime.outputs.object_table import ObjectTable
from anydet_runtime.outputs.pixel_size import PixelSize
from anydet_runtime.predict.prediction import Prediction
from anydet_runtime.structures import LabelMap

CLASSES, SIZE = LabelMap(("grain",), (1,)), (1080, 1920)


def ellipses(count: int) -> Prediction:
    """Masks of 20 to 120 pixels a side."""
    rng, (y, x) = np.random.default_rng(0), np.ogrid[-1:1:28j, -1:1:28j]
    corners = rng.uniform(0, 900, (count, 2))
    boxes = np.hstack((corners, corners + rng.uniform(20, 120, (count, 2)))).astype(np.float32)
    masks = np.broadcast_to(x**2 + x * y + y**2 < 0.7, (count, 28, 28)).astype(np.float32)
    found = Found(boxes=boxes, scores=np.ones(count), labels=np.zeros(count, int), masks=masks)
    return Prediction(found, SIZE, CLASSES)


def compare(count: int) -> None:
    table, found = ObjectTable(CLASSES, {"grain": 0.5}, PixelSize(0.2, "mm")), ellipses(count)
    entries = found.to_coco()
    encoding, rows = (
        1000 * min(timeit.repeat(work, timer=time.process_time, number=1, repeat=9))
        for work in (found.to_coco, lambda: table.rows(entries))
    )
    print(f"{count:>5} masks: encoded in {encoding:.1f} ms, and their rows in {rows:.1f} ms")


if __name__ == "__main__":
    for objects in (5, 300, 3000):
        compare(objects)
