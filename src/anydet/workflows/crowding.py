"""Raising a detector's limits, so that they hold the most crowded image of a dataset."""

import math
from collections.abc import Container
from dataclasses import asdict, replace

import numpy as np

from anydet.base.nested import flatten, put
from anydet.batches.transforms.tiles import areas_in_tiles
from anydet.config.data import names_data
from anydet.config.keys import StoredModelJob
from anydet.config.overrides import as_override
from anydet.datasets.dataset import Dataset
from anydet.models.base import ModelSettings
from anydet.weights.checkpoints import Checkpoint, parse_model_settings
from anydet_runtime.counting import CountRecord
from anydet_runtime.engines.engine import ExportEngine
from anydet_runtime.errors import UserError
from anydet_runtime.structures import Limits

_MOST_DETECTIONS = 100_000
_ONLY_FOR_TRAINING = "model.rpn.train_candidates", "model.rpn.train_proposals"


def detections_for(objects: int) -> int:
    """The `max_detections` for so many objects. False detections take some of the places."""
    return min(100 * math.ceil(1.25 * objects / 100), _MOST_DETECTIONS)


def _most_objects(dataset: Dataset) -> int:
    """The objects of the most crowded image, without crowd regions."""
    counts = (np.bincount(x.image_of_object[~x.crowd]) for x in dataset.splits.values())
    return max(int(each.max(initial=0)) for each in counts)


def limits_for(dataset: Dataset, limit: int | None) -> Limits:
    """A higher `max_detections`, if an image has more objects than `limit`."""
    most = _most_objects(dataset)
    return Limits(None, detections_for(most) if most > (limit or most) else None)


def _in_one_input(dataset: Dataset) -> int:
    """The most objects of an image, or on average of its tiles."""
    rules, splits = dataset.settings.preprocessing, dataset.splits.values()
    shares = (np.diff(x.object_offsets) / areas_in_tiles(x, rules) for x in splits if len(x))
    return math.ceil(max((each.max() for each in shares), default=0))


def _changes(before: ModelSettings, after: ModelSettings) -> dict[str, int]:
    own = dict(flatten(asdict(before)))
    return {key: value for key, value in flatten(asdict(after)) if value != own.get(key)}


def with_room_for(dataset: Dataset, model: ModelSettings, given: Container[str]) -> ModelSettings:
    """The model with each limit raised that an image exceeds, unless its key is `given`."""
    roomy = model.with_limits(limits_for(dataset, model.limits.max_detections))
    if roomy.limits == model.limits:  # it has no more queries
        roomy = model
    if model.capacity is not None and (objects := _in_one_input(dataset)) > model.capacity:
        roomy = roomy.with_capacity(25 * math.ceil(objects / 25))
    if not (raised := _changes(model, roomy)):
        return model
    values, own = asdict(model), dict(flatten(asdict(model)))
    for key, limit in raised.items():
        if f"model.{key}" not in given:
            put(values, key, max(limit, own[key]))
    if "rpn.test_proposals" in raised or "rpn.test_candidates" in raised:
        needed = asdict(roomy)["rpn"]["test_candidates"]  # training keeps at least as many
        for key in ("train_candidates", "train_proposals"):
            if f"model.rpn.{key}" not in given:
                values["rpn"][key] = max(values["rpn"][key], needed)
    return parse_model_settings(values)


def note_on_room(before: ModelSettings, after: ModelSettings) -> list[str]:
    """What `with_room_for` has changed."""
    keys = [as_override(f"model.{key}", value) for key, value in _changes(before, after).items()]
    return [f"Raised for the most crowded image: {' '.join(keys)}"] if keys else []


def may_raise_limits(job: StoredModelJob, dataset: Dataset, validated: CountRecord | None) -> bool:
    """Not if one is given, nor on a model's own data as training knew it, which settled them."""
    is_known = validated and _most_objects(dataset) <= validated.most_objects
    return not job.max_detections and (names_data(job.data) or not is_known)


def checkpoint_with_room(dataset: Dataset, checkpoint: Checkpoint) -> tuple[Checkpoint, list[str]]:
    """The checkpoint with the limits that scoring it on `dataset` needs, and a note on them."""
    model = with_room_for(dataset, checkpoint.model, _ONLY_FOR_TRAINING)
    return replace(checkpoint, model=model), note_on_room(checkpoint.model, model)


def make_room_in_export(dataset: Dataset, engine: ExportEngine) -> None:
    """Raise the limit of all tiles together. The graph's own cannot rise, so a crowd is refused."""
    own = engine.description
    limits = limits_for(dataset, own.max_detections)
    if own.preprocessing.tile:
        engine.tighten(limits)
    elif limits.max_detections:
        raise UserError(
            f"The export keeps {own.max_detections} detections, and an image has more objects, "
            "which would count as missed.\nGive its checkpoint instead, or export again with "
            f"max_detections={limits.max_detections}."
        )
