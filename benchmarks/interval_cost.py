"""The time that the 95% intervals add to scoring 5,000 images.

    python benchmarks/interval_cost.py DATA/coco

The labels repeat that folder's validation images. Each image gets 100 detections with masks: near
its objects, and elsewhere.
"""

import sys
from time import perf_counter

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.dataset import load_dataset
from anydet.datasets.formats.coco_writing import object_mask
from anydet.datasets.settings import DataSettings
from anydet.tasks import MASKS

IMAGES, DETECTIONS = 5000, 100


def candidates(index, row, rng):
    """Each object as it is, and boxes of the image's classes at random places."""
    size, items = index.size(row), index.objects(row).tolist()
    found = [(index.labels[n], index.boxes[n], object_mask(index, n, size)) for n in items]
    while len(found) < DETECTIONS:
        box = rng.uniform((0, 0, 0.05, 0.05), 0.5) * np.tile(size[::-1], 2)
        label = (
            index.labels[rng.choice(items)] if items and rng.random() < 0.7 else rng.integers(80)
        )
        found.append((label, box, mask_codec.frPyObjects(box[None], *size)[0]))
    return [
        {"category_id": int(label) + 1, "bbox": box.tolist(), "segmentation": mask}
        for label, box, mask in found[:DETECTIONS]
    ]


def main():
    rng = np.random.default_rng(0)
    few = load_dataset(DataSettings(root=sys.argv[1]), MASKS, ("val",)).splits["val"]
    found, rows = (
        [candidates(few, row, rng) for row in range(len(few))],
        np.arange(IMAGES) % len(few),
    )
    evaluator = MASKS.evaluator(few.select_images(rows), DETECTIONS, "hotcoco")
    evaluator.add_results(
        [
            each | {"image_id": number, "score": rng.random()}
            for number, row in enumerate(rows.tolist(), 1)
            for each in found[row]
        ]
    )
    for name, work in (("Scores", evaluator.score), ("Intervals", evaluator.intervals)):
        started = perf_counter()
        work()
        print(f"{name} of boxes and masks: {perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
