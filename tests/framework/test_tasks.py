"""What generic code asks of a task, and a field that no task has on its way through the batches."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.datasets import load, write_coco
from torchvision import tv_tensors

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.plans import BatchPlan
from anydet.batches.loading.samples import Samples
from anydet.batches.transforms.custom import CustomTransforms
from anydet.batches.transforms.fields import Field
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings, SyntheticSettings
from anydet.datasets.sources.synthetic import synthetic_index
from anydet.tasks import BOXES, CLASSES, MASKS, task_for_labels, task_for_results

DATA = DataSettings(min_size=64, image_size=32, num_workers=0, synthetic=SyntheticSettings(2))


def test_labels_and_results_name_the_task_that_makes_most_of_them():
    objects = synthetic_index(DATA, "train", classify=False)
    assert task_for_labels(objects) is MASKS
    assert task_for_labels(objects.select_objects(~objects.has_mask)) is BOXES
    assert task_for_labels(synthetic_index(DATA, "train", classify=True)) is CLASSES
    box = {"bbox": [0, 0, 1, 1], "segmentation": []}
    assert task_for_results([]) is task_for_results([box]) is BOXES
    assert task_for_results([box, {"segmentation": [[0, 0, 0, 1, 1, 1]]}]) is MASKS
    assert task_for_results([{"top": []}]) is CLASSES


@pytest.mark.parametrize("task", [BOXES, MASKS, CLASSES], ids=lambda task: task.name)
def test_the_largest_batch_has_the_fields_of_a_real_one_and_both_can_be_drawn(task):
    def layout(batch):
        leaves = torch.utils._pytree.tree_leaves(batch)
        return [x if x is None else (x.dtype, x.ndim, len(x)) for x in leaves]

    index = synthetic_index(DATA, "train", task.reads_image_classes)
    (real,) = Loaders(DATA, task).training(index, NO_AUGMENTATION, 0, range(1), 1)
    largest = task.largest_batch(index, DATA, NO_AUGMENTATION, 0)
    assert layout(largest) == layout(real)
    assert largest.images.numel() >= real.images.numel()
    assert len(task.draw_batch(real, index)) == len(task.draw_batch(largest, index)) == 2


class Spot(Field):
    """A point of each object, as shares of its box."""

    name, presence = "spots", "has_spot"
    blank = as_coco = None

    def original(self, item):
        return self.index.boxes[item, :2] + self.index.boxes[item, 2:] * (0.3, 0.6)

    def within(self, item, box, size):
        return (self.original(item) - box[:2]) / (box[2:] - box[:2])

    def turned(self, value, hflip, vflip, transposed):
        return np.where((hflip, vflip), 1 - value, value)[:: -1 if transposed else 1]

    def on_canvas(self, placed):
        return placed.box[:2] + placed.fields[self.name] * (placed.box[2:] - placed.box[:2])

    def for_transforms(self, objects, size):
        points = np.reshape([self.on_canvas(each) for each in objects], (-1, 2))
        return tv_tensors.KeyPoints(points, canvas_size=size, dtype=torch.float32)

    def from_transforms(self, moved, placed):
        value = (moved - placed.box[:2]) / (placed.box[2:] - placed.box[:2]).clip(min=1e-6)
        return placed._replace(fields={**placed.fields, self.name: value})


class Coordinates(ImageSource):
    """Red and green are four times each pixel's own x and y."""

    def for_training(self, row, largest):
        y, x = 4 * np.indices(self.index.size(row)) + 2
        return np.stack((x, y, 0 * x), -1).astype(np.uint8)


@pytest.mark.parametrize("tile", [None, 64])
def test_a_further_field_follows_its_pixels_through_every_transform(tmp_path, tile):
    dataset = load(write_coco(tmp_path), ("train",), min_size=96, tile=tile, tile_scale=2)
    index, rules = dataset.splits["train"], dataset.settings.preprocessing
    augment = replace(
        NO_AUGMENTATION, hflip=0.5, vflip=0.5, rot90=0.5, mosaic=0.5, scale_jitter=(0.8, 1.5)
    )
    crop = {"_target_": "torchvision.transforms.v2.RandomCrop", "size": 48, "pad_if_needed": True}
    spot, custom, checked = Spot(index), CustomTransforms([crop]), 0
    fields, spots = (*MASKS.fields(index), spot), spot.original(np.arange(len(index.labels)))
    samples = Samples(Coordinates(index), rules, augment, fields)
    for seed in range(60):
        sample = samples.draw(0, BatchPlan([0], (96, 128)), np.random.default_rng(seed))
        for pixels, objects in (sample, custom.for_detector(*sample, fields, (96, 128), seed)):
            for each in objects:
                point = spot.on_canvas(each)
                if (point > each.box[:2] + 1).all() and (point < each.box[2:] - 1).all():
                    shown = pixels[:2, int(point[1]), int(point[0])].numpy() / 4
                    assert np.abs(spots - shown).max(1).min() < 1
                    checked += 1
    assert checked > 60
