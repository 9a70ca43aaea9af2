"""Peak memory of a training step on one 800 x 1344 image, with 10 objects and with 1,000.

python benchmarks/crowded_memory.py

Each step runs in a fresh process. The figure is how far its resident memory rose from before the
model was built, so the libraries' own memory does not flatter the ratio. It needs Linux.
"""

import argparse
import multiprocessing
import resource
from dataclasses import replace

import numpy as np
import torch

from anydet.batches.loading.batches import DetectionBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import BatchPlan
from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Findings
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings
from anydet.datasets.sources.synthetic import synthetic_index
from anydet.models.registry import build_model, model_class
from anydet.structures import DetectionBatch
from anydet.tasks import MASKS
from anydet.training.freezing import frozen_parameters, set_trainable

CANVAS = (800, 1344)


def crowded_batch(objects: int) -> DetectionBatch:
    rng = np.random.default_rng(0)
    builder = IndexBuilder(Findings("train"))
    row, label = builder.add_image(1, "crowd", *CANVAS), builder.add_class("triangle")
    for number in range(objects):
        x, y, side = rng.uniform((0, 0, 16), (CANVAS[1] - 96, CANVAS[0] - 96, 96))
        builder.add_object(row, label, number, polygons=[[x, y, x + side, y, x, y + side]])
    settings = DataSettings(canvas=CANVAS, max_size=CANVAS[1])
    index = replace(builder.build(), open_image=synthetic_index(settings, "val", False).open_image)
    batches = DetectionBatches(
        ImageSource(index), settings.preprocessing, NO_AUGMENTATION, MASKS.fields(index)
    )
    return batches[BatchPlan([row], CANVAS, seeds=[0])]


def step_megabytes(architecture: str, objects: int) -> float:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    torch.manual_seed(0)
    batch = crowded_batch(objects)
    assert int(batch.targets.valid.sum()) == objects
    model = build_model(model_class(architecture).settings_class(), classes=80)
    set_trainable(model, frozen_parameters(model, 3), False)
    loss = sum(model(batch).values())
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True).step()
    assert loss.isfinite()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["maskrcnn", "retinanet"])
    for architecture in parser.parse_args().models:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            few, many = (pool.apply(step_megabytes, (architecture, n)) for n in (10, 1000))
        print(f"{architecture}: {few:.0f} MB with 10, {many:.0f} MB with 1,000: {many / few:.2f}x")


if __name__ == "__main__":
    main()
