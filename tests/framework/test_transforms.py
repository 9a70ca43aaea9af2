"""augment.transforms: boxes and masks stay on their objects."""

from dataclasses import replace

import pytest
import torch
from support.cli import tiny
from support.datasets import load, write_coco
from torch.testing import assert_close

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.settings import NO_AUGMENTATION
from anydet.tasks import BOXES, MASKS

V2 = "torchvision.transforms.v2"
UPRIGHT = [
    {"_target_": f"{V2}.RandomVerticalFlip", "p": 1},
    {"_target_": f"{V2}.RandomZoomOut", "p": 1, "side_range": [1.2, 2]},
    {"_target_": f"{V2}.RandomResizedCrop", "size": [96, 128], "scale": [0.5, 1]},
    {"_target_": f"{V2}.RandomAffine", "degrees": 0, "translate": [0.2, 0.2]},
]
TURNING = [
    {"_target_": f"{V2}.RandomRotation", "degrees": [20, 70], "expand": True},
    {"_target_": f"{V2}.RandomPerspective", "p": 1, "distortion_scale": 0.3},
]


def images_with_objects(root, task, transform):
    """The objects are white. Yields where an image is white, its boxes and its mask patches."""
    dataset = load(write_coco(root), ("train",), min_size=96, num_workers=0)
    augment = replace(NO_AUGMENTATION, transforms=(transform,))
    for batch in Loaders(dataset.settings, task).training(
        dataset.splits["train"], augment, 0, range(3), 3
    ):
        for n, valid in enumerate(batch.targets.valid):
            masks = batch.targets.masks[n][valid] if task is MASKS else None
            yield (
                batch.images[n, 0] > 140,
                batch.targets.boxes[n][valid].round().int().tolist(),
                masks,
            )


def overlap(first, second):
    return float((first & second).sum() / (first | second).sum())


@pytest.mark.parametrize("transform", UPRIGHT, ids=lambda each: each["_target_"])
def test_boxes_move_with_the_image(tmp_path, transform):
    for white, boxes, _ in images_with_objects(tmp_path, BOXES, transform):
        drawn = torch.zeros_like(white)
        for x1, y1, x2, y2 in boxes:
            drawn[y1:y2, x1:x2] = True
        assert overlap(drawn, white) > 0.9


@pytest.mark.parametrize("transform", UPRIGHT + TURNING, ids=lambda each: each["_target_"])
def test_masks_move_with_the_image_and_their_boxes_stay_tight(tmp_path, transform):
    for white, boxes, masks in images_with_objects(tmp_path, MASKS, transform):
        drawn = torch.zeros_like(white)
        for (x1, y1, x2, y2), patch in zip(boxes, masks, strict=True):
            mask = (
                torch.nn.functional.interpolate(patch[None, None], (y2 - y1, x2 - x1))[0, 0] > 127
            )
            drawn[y1:y2, x1:x2] |= mask
            assert all(edge.any() for edge in (mask[:3], mask[-3:], mask[:, :3], mask[:, -3:]))
        assert overlap(drawn, white) > 0.85


@pytest.mark.parametrize("model", ["maskrcnn", "classifier"])
@pytest.mark.slow
def test_transforms_follow_the_seed_whatever_the_workers(cli, model):
    keys = f"+augment.transforms=[{{_target_:{V2}.RandomRotation,degrees:40}}]"
    first, again = (cli.train(model, keys, f"data.num_workers={n}") for n in (0, 1))
    assert_close(first.weights(), again.weights(), atol=0, rtol=0)
    assert first.metrics["train/loss"] != cli.train(model).metrics["train/loss"]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (f"_target_:{V2}.RandomRotation", "augment.transforms[0] cannot be made"),
        (f"_target_:{V2}.RandomCrop,size:999", "augment.transforms[0] has failed"),
        (f"_target_:{V2}.ConvertImageDtype", "each model normalises its own input"),
        ("p:1", "Give it a _target_"),
    ],
)
def test_a_transform_that_cannot_work_is_refused_before_training(cli, transform, message):
    assert message in cli.refused(
        "train", tiny("retinanet", f"augment.transforms=[{{{transform}}}]")
    )
    assert not list(cli.folder.iterdir())
