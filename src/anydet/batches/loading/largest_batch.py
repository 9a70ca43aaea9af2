"""The training batch that needs most memory, for a search of the largest batch size."""

from collections.abc import Sequence

import numpy as np
import torch

from anydet.batches.loading.batches import object_capacity
from anydet.batches.transforms.canvases import blank_canvases
from anydet.batches.transforms.fields import Field
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.structures import ClassificationBatch, DetectionBatch, Targets
from anydet_runtime.preprocessing import canvas_for
from anydet_runtime.structures import Size


def largest_canvas(index: Index, settings: DataSettings, augment: AugmentSettings) -> Size:
    """Drawn images stand in for any, so they get the largest canvas that the sizes allow."""
    rules, scale = settings.preprocessing, max(augment.scales)
    sizes = {index.size(row) for row in range(len(index))}
    if settings.format == "synthetic":
        sizes.add((round(rules.min_size * scale), rules.long_side))
    # A batch of leftovers may have the short side of one canvas and the long side of another.
    sides = [sorted(canvas_for(size, rules, scale)) for size in sizes]
    return rules.canvas or (max(short for short, _ in sides), max(long for _, long in sides))


def largest_detection_batch(
    index: Index,
    settings: DataSettings,
    augment: AugmentSettings,
    fields: Sequence[Field],
    least_objects: int,
) -> DetectionBatch:
    """Blank images on the largest canvas, each as crowded as the dataset's most crowded one.

    Each has at least `least_objects`. An object is itself a positive RoI, so that many fill a
    model's mask slots, which the proposals of an untrained model would not.
    """
    count, canvas = settings.batch_size, largest_canvas(index, settings, augment)
    slots = count, object_capacity(max(least_objects, int(np.diff(index.object_offsets).max())))
    quarter = torch.tensor(canvas[::-1]) / 4
    corners = torch.rand(*slots, 2, generator=torch.Generator().manual_seed(0)) * 3 * quarter
    targets = Targets(
        boxes=torch.cat((corners, corners + quarter), -1),
        labels=torch.zeros(slots, dtype=torch.int64),
        valid=torch.ones(slots, dtype=torch.bool),
        seeds=torch.arange(count),
        **{field.name: torch.from_numpy(field.blank(slots)) for field in fields},
        **{field.presence: torch.ones(slots, dtype=torch.bool) for field in fields},
    )
    rows = torch.zeros(count, dtype=torch.int64)
    return DetectionBatch(
        blank_canvases(count, canvas), torch.tensor([canvas] * count), rows, targets
    )


def largest_classification_batch(index: Index, settings: DataSettings) -> ClassificationBatch:
    """Blank images. All of a classifier's batches need the same memory."""
    count, side, classes = settings.batch_size, settings.image_size, len(index.classes)
    rows, targets = torch.zeros(count, dtype=torch.int64), torch.full((count, classes), 1 / classes)
    return ClassificationBatch(blank_canvases(count, (side, side)), rows, targets)
