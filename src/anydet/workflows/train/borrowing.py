"""Trying starting weights on training images, to see which of their classes finds each of ours."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import BatchPlan
from anydet.config.schema import RecipeJob
from anydet.datasets.class_mapping import mapped_classes
from anydet.datasets.dataset import Dataset, renaming_of_model
from anydet.datasets.index import Index
from anydet.datasets.settings import NO_AUGMENTATION
from anydet.evaluation.class_pairs import ClassPairs
from anydet.hardware.selection import Hardware
from anydet.models.base import Model
from anydet.models.detr_family.base import QueryDetector
from anydet.structures import DetectionBatch, Detections
from anydet.tasks.boxes import BOXES
from anydet.weights.initial import StoredWeights, initial_model, read_stored_weights
from anydet.weights.published import trained_classes
from anydet_runtime.structures import LabelMap, Limits

_FEWEST_IMAGES, _IMAGES_PER_CLASS, _MOST_IMAGES = 24, 4, 256
_LOWEST_SCORE = 1e-4  # a class may rank strange objects well, although it doubts them all
_LOWEST_AP = 0.03  # a class that scores less has found nothing
_NAMESAKES_LEAD = 0.2  # in AP; a few images must be clear to overrule a class's name


class Probe(NamedTuple):
    """What starting weights find in some training images."""

    images: int
    borrow: tuple[tuple[str, str], ...]  # for `finetune.borrow`
    ap: float  # the mean over the classes, each by the one that it starts from
    recall: float  # by all detections, whatever their class


def starting_weights(job: RecipeJob, dataset: Dataset) -> StoredWeights | None:
    """The job's, under `data.class_map`. Of merged classes, one gives its weights."""
    stored = read_stored_weights(job.model)
    if not (stored and (classes := stored.classes) and job.data.class_map):
        return stored
    merged = mapped_classes(classes, renaming_of_model(dataset, classes))[0]
    new_names = dict(zip(merged.ids, merged.names, strict=True))
    names = tuple(new_names.get(each, "") for each in classes.ids)
    return replace(stored, classes=replace(classes, names=names))


def _lending_classes(stored: StoredWeights, own: LabelMap) -> tuple[str, ...]:
    """Without the rows that were never trained, and those that a class map has merged away."""
    listed = set(stored.classes.names if stored.classes else ())
    idle = listed - set(trained_classes(stored).names) | {""}
    return tuple(name for name in stored.names_for(own) if name not in idle)


def _rows_by_turns(train: Index) -> list[int]:
    """Images with objects. The classes take turns, so any start of the list samples them evenly."""
    rng, images = np.random.default_rng(0), train.image_of_object
    by_class = (np.unique(images[train.labels == label]) for label in np.unique(train.labels))
    turns = zip_longest(*(rng.permutation(rows)[:_MOST_IMAGES].tolist() for rows in by_class))
    return list(dict.fromkeys(row for turn in turns for row in turn if row is not None))


def _samples(job: RecipeJob, train: Index) -> Iterator[DetectionBatch]:
    """Batches of one image as training shows it, or of one of its tiles. No seed has a say."""
    rules, rows = job.data.preprocessing, _rows_by_turns(train)
    count = min(max(_FEWEST_IMAGES, _IMAGES_PER_CLASS * len(train.classes)), _MOST_IMAGES)
    batches = BOXES.batches(ImageSource(train), rules, NO_AUGMENTATION, False)
    for seed, row in enumerate(islice(cycle(rows) if rules.tile else rows, count)):
        yield batches[BatchPlan([row], BOXES.canvas_for(train.size(row), rules), [seed])]


@torch.no_grad()
def _detect(model: Model, batch: DetectionBatch, hardware: Hardware) -> Detections:
    if hardware.backend.compiles_per_shape:  # which takes longer than the host does
        return model.predict(batch)
    precision = hardware.backend.precision_plugin(hardware.precision, hardware.index)
    with precision.forward_context():
        found = model.to(hardware.device).predict(move_data_to_device(batch, hardware.device))
    return found.map(torch.Tensor.cpu)


def _lenders(
    pairs: ClassPairs, own: tuple[str, ...], theirs: tuple[str, ...]
) -> Iterator[tuple[str, str, float]]:
    """Each class that starts trained, with the class that it starts from and that one's AP."""
    for label, name in enumerate(own):
        found = pairs.average_precisions(label)
        aps = {theirs[their]: ap for their, ap in found.items()}
        best = max(aps, key=aps.__getitem__, default="")
        if name in theirs and aps.get(name, 0) + _NAMESAKES_LEAD >= aps.get(best, 0):
            yield name, name, aps.get(name, 0)
        elif aps.get(best, 0) >= _LOWEST_AP:
            yield name, best, aps[best]


def probe_weights(
    job: RecipeJob,
    dataset: Dataset,
    hardware: Hardware,
    is_enough: Callable[[int, float], bool] = lambda images, recall: False,
) -> Probe:
    """Run a detector's `model.weights`, with their own classes, on images of the training split."""
    train, stored = dataset.splits["train"], starting_weights(job, dataset)
    if not (stored and stored.class_count):
        return Probe(0, (), 0.0, 0.0)
    theirs = _lending_classes(stored, train.classes)
    settings = job.model.with_limits(Limits(_LOWEST_SCORE)).settled(1, stored.settings)
    classes = replace(train.classes, names=theirs, ids=tuple(range(len(theirs))))
    model = initial_model(settings, classes, stored, job.data.image_size, False)[0].eval()
    if isinstance(model, QueryDetector):
        model.score_classes_apart()
    pairs, images = ClassPairs(len(train.classes)), 0
    for images, batch in enumerate(_samples(job, train), 1):
        assert batch.targets
        pairs.add(_detect(model, batch._replace(targets=None), hardware), batch.targets)
        if is_enough(images, pairs.recall()):
            break
    lenders = list(_lenders(pairs, train.classes.names, theirs))
    borrow = tuple((name, lender) for name, lender, _ in lenders if lender != name)
    mean_ap = sum(ap for *_, ap in lenders) / max(int((pairs.objects > 0).sum()), 1)
    return Probe(images, borrow, mean_ap, pairs.recall())
