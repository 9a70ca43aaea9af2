"""What the labels say about a model's sizes, limits and augmentation.

docs/auto.md lists these rules, and docs/benchmarks.md has what they gain.
"""

import math
from typing import Any

import numpy as np

from anydet.batches.loading.plans import repeats_per_epoch
from anydet.batches.transforms.tiles import areas_in_tiles, has_large_objects
from anydet.datasets.index import Index
from anydet.datasets.matching import sides_at_model_size
from anydet.workflows.crowding import detections_for
from anydet.workflows.train.auto.choices import Choices
from anydet_runtime.preprocessing import Preprocessing

# In the model's pixels: the median object, that of the smallest class, and the 10th centile.
_TYPICAL_SIDE, _SMALLEST_CLASS_SIDE, _SMALL_SIDE = 48, 26, 16
_SMALLEST_IMAGE, _LARGEST_IMAGE, _TILE = 320, 640, 320
_MOST_ENLARGEMENT = 2.0
_CROWDED = 5  # objects in an input
_SHORT_RUN = 3000  # images
_RARE = 1 / 8  # of the images that have the commonest class
_SMALL_RCNNS = "maskrcnn_small", "fasterrcnn_small", "keypointrcnn_small"


def _multiple_of_32(side: float) -> int:
    return max(32, 32 * round(side / 32))


def _smallest_class(sides: np.ndarray, labels: np.ndarray) -> float:
    """The lowest median side of a class. AP weighs all classes alike, unless they are very rare."""
    common = np.flatnonzero(np.bincount(labels) >= max(10, len(labels) / 100))
    return float(min((np.median(sides[labels == n]) for n in common), default=np.median(sides)))


def _enlargement(sides: np.ndarray, labels: np.ndarray) -> float:
    """The factor that brings objects with these sides to the size at which they are learnt well."""
    small, typical = np.percentile(sides, (10, 50))
    by_class = _SMALLEST_CLASS_SIDE / _smallest_class(sides, labels)
    return float(max(_TYPICAL_SIDE / typical, _SMALL_SIDE / small, by_class))


def detector_for(train: Index) -> tuple[str, str]:
    """The model for labels with boxes, and what those labels are."""
    if train.has_keypoints.mean() >= 0.25:  # small and crowded objects often get none
        return "keypointrcnn", "have keypoints"
    if train.has_mask.mean() >= 0.5:
        return "maskrcnn", "have masks"
    return "fasterrcnn", "are boxes"


def choose_detector_size(choices: Choices, train: Index, detail: float) -> None:
    """Whole images or tiles, and how large. `detail` is a factor on every size."""
    sides, short = np.sqrt(train.boxes[:, 2:].prod(1)), train.sizes.min(1)
    small, typical = np.percentile(sides, (10, 50))
    objects = f"objects are {typical:.0f} pixels across, and a tenth are under {small:.0f}"
    needed = _enlargement(sides / short[train.image_of_object], train.labels)
    needed = min(needed, _MOST_ENLARGEMENT * float(np.median(short)))
    sized = choices.is_given("data.min_size", "data.max_size", "data.canvas", "data.tile")
    if not sized and needed > _LARGEST_IMAGE and choices["data.loader"] != "rocal":
        reason = f"{objects}, so whole images would need data.min_size={_multiple_of_32(needed)}"
        choices.choose(reason, {"data.tile": _multiple_of_32(_TILE * detail)})
    if choices["data.tile"]:
        scale = round(min(detail * _enlargement(sides, train.labels), _MOST_ENLARGEMENT), 2)
        choices.choose(objects, {"data.tile_scale": max(scale, 0.01)})
        rules = Preprocessing(tile=choices["data.tile"], tile_scale=choices["data.tile_scale"])
        large = has_large_objects(train, rules)
        reason = f"{'some' if large else 'hardly any'} objects are longer than half a tile"
        choices.choose(reason, {"data.tile_whole_image": large})
    elif not choices.is_given("data.max_size", "data.canvas"):
        side = _multiple_of_32(detail * max(needed, _SMALLEST_IMAGE))
        choices.choose(objects, {"data.min_size": side})


def choose_classifier_size(choices: Choices, train: Index) -> None:
    """Enlarging a small image helps up to a point, and the network was pretrained at 224."""
    own = float(np.median(train.sizes.max(1)))
    side = min(224, _multiple_of_32(max(1.3 * own, 64)))
    choices.choose(f"the images are {own:.0f} pixels across", {"data.image_size": side})


def choose_anchors(choices: Choices, train: Index, rules: Preprocessing) -> None:
    """Anchors that are as small as the small objects, and have the typical one's proportions."""
    sides = sides_at_model_size(train, rules)
    small = min(float(np.percentile(sides, 10)), _smallest_class(sides, train.labels))
    ratio = float(np.median(train.boxes[:, 3] / train.boxes[:, 2]).clip(1 / 4, 4))
    ratio = 1.0 if 0.8 < ratio < 1.25 else ratio
    choices.choose(
        f"at that size the small objects are {small:.0f} pixels across, and the typical height is "
        f"about {ratio:.1f} of the width",
        {
            "model.anchors.smallest": 8 * min(max(round(1.4 * small / 8), 1), 4),
            "model.anchors.ratios": [round(ratio * factor, 2) for factor in (0.5, 1, 2)],
        },
    )


def choose_limits(choices: Choices, train: Index, rules: Preprocessing) -> None:
    """Room for the most crowded image, and more samples where there are many objects to learn."""
    counts, inputs = np.diff(train.object_offsets), areas_in_tiles(train, rules)
    most, in_one_input = int(counts.max()), (counts / inputs).max()
    limits = {
        "model.max_detections": detections_for(most),
        "model.rpn.test_proposals": 100 * math.ceil(4 * in_one_input / 100),
        "model.rpn.test_candidates": 100 * math.ceil(6 * in_one_input / 100),
        "model.rpn.train_proposals": 100 * math.ceil(6 * in_one_input / 100),
        "model.rpn.train_candidates": 100 * math.ceil(6 * in_one_input / 100),
    }
    # A limit of None is the DETR family's: as many as the model can report.
    changed = {
        key: limit for key, limit in limits.items() if limit > (choices.get(key, 0) or limit)
    }
    choices.choose(f"the most crowded image has {most:,} objects", changed)
    if (typical := counts.sum() / inputs.sum()) >= _CROWDED:
        samples = max(256, choices.get("model.box_head.samples", 0))
        choices.choose(
            f"{'a tile' if rules.tile else 'an image'} has {typical:.0f} objects on average",
            {
                "model.box_head.samples": samples,
                "model.box_head.positive_fraction": 0.5,
                "model.mask_head.samples": 32,
            },
        )


def choose_repeats(choices: Choices, train: Index) -> None:
    """Show a rare class more often, unless so many are rare that an epoch would double."""
    _, labels = np.unique(np.stack((train.image_of_object, train.labels)), axis=1)
    present, images = np.unique(labels, return_counts=True)
    if images.min() >= _RARE * images.max():
        return
    share = float(f"{images.max() / len(train) / 2:.2g}")
    if repeats_per_epoch(train, Preprocessing(), share).mean() < 2:
        name = train.classes.names[present[images.argmin()]]
        reason = f"the class {name} is in only {images.min():,} of {len(train):,} images"
        choices.choose(reason, {"augment.repeat_rare": share})


def choose_augmentation(choices: Choices, train: Index, epochs: float) -> None:
    """The more often an image is seen, the more it is varied."""
    values: dict[str, Any] = {}
    if train.has_boxes and epochs >= 3 and not choices.is_given("augment.scales"):
        values |= {"augment.scales": [1.0], "augment.scale_jitter": [0.7, 1.4]}
    if train.has_boxes and epochs >= 8:
        values |= {"augment.color_jitter": 0.3}
    if train.has_boxes and epochs >= 8 and not choices["data.tile"]:  # tiles are crops already
        values |= {"augment.mosaic": 0.6}
    choices.choose(f"each image will be seen about {epochs:,.0f} times", values)


def choose_recipe(choices: Choices) -> None:
    """What has raised the scores of short runs."""
    values: dict[str, Any] = {"model.box_voting": True, "model.soft_nms": True}
    if not choices["ema_decay"]:
        values["ema_decay"] = 0.995
    if choices["model_name"] in _SMALL_RCNNS:
        values |= {"model.adamw_lr_factor": 1.5, "model.box_head.iou_aware": True}
        if not choices.get("model.mask_head.samples", None):  # fewer masks make a step cheaper
            values["model.mask_head.samples"] = 12
    choices.choose("these raise the scores of short runs", values)


def choose_second_pass(choices: Choices, images: float) -> None:
    """A second pass makes up for a box head that has learnt little. Later it lowers the AP."""
    if images < _SHORT_RUN and choices["model_name"] in _SMALL_RCNNS:
        reason = f"the box head will learn from only about {images:,.0f} images"
        choices.choose(reason, {"model.box_head.second_pass": True})


def choose_quick_heads(choices: Choices, images: float) -> None:
    """For a new branch in a short run. Muon without the identity start can lower the mask AP."""
    job = choices.job()
    takes_muon = job.optimizer.is_adamw
    is_new = (
        choices["model_name"] in ("maskrcnn_small", "keypointrcnn_small") and not job.model.weights
    )
    if images < _SHORT_RUN and is_new and takes_muon and not job.ipex:
        choices.choose(
            "a new head learns in fewer steps with these",
            {"optimizer.muon_heads": True, "model.mask_head.identity_init": True},
        )
