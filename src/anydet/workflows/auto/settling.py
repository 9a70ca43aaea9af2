"""From a config with `auto_settings` to a job in which everything is chosen."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.data.dataset import load_dataset
from anydet.data.index import Index
from anydet.data.loading.plans import repeats_per_epoch
from anydet.errors import UserError
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.workflows import preparation
from anydet.workflows.auto import rules
from anydet.workflows.auto.choices import Choice, Choices
from anydet.workflows.earlier_runs import run_of_weights
from anydet.workflows.invocation import Invocation
from anydet.workflows.timing import time_job

_EPOCHS, _FEWEST_IMAGES = 12, 3000  # the length without a budget
_ENOUGH_EPOCHS, _ENOUGH_IMAGES = 24, 12_000  # more time than that goes into a larger model


class _Size(NamedTuple):
    """One of the sizes of model that a budget can pay for."""

    small: bool  # ResNet-18, or else ResNet-50
    detail: float  # a factor on the images' size
    cost: float  # of an image, roughly, beside the first size's


_SIZES = _Size(True, 1.0, 1.0), _Size(True, 1.5, 2.0), _Size(False, 2.0, 12.0)


def _choices(invocation: Invocation) -> Choices:
    return Choices(invocation.config, invocation.overrides, invocation.inherited)


@dataclass
class _Situation:
    """What the choices are made from."""

    invocation: Invocation
    train: Index  # without crowd regions
    on_cpu: bool

    def _choose_model(self, choices: Choices, size: _Size) -> None:
        train = self.train
        if not train.has_boxes:
            choices.choose_model("the labels are one class for each image", "classifier")
            if not size.small:
                choices.choose("there is time for it", {"model.backbone.name": "resnet50.a1_in1k"})
        else:
            masks = train.has_mask.mean() >= 0.5
            name, labels = ("maskrcnn", "have masks") if masks else ("fasterrcnn", "are boxes")
            if size.small and choices["model.weights"] != "torchvision":
                name += "_small"
            choices.choose_model(f"the labels {labels}", name)

    def _choose_size(self, choices: Choices, size: _Size) -> None:
        if not self.train.has_boxes:
            rules.choose_classifier_size(choices, self.train)
        elif not (choices["model.weights"] and choices.job().model.preprocessing):
            rules.choose_detector_size(choices, self.train, size.detail)

    def choices_for(self, size: _Size) -> Choices:
        """Everything but the length, and what depends on it."""
        choices, train = _choices(self.invocation), self.train
        if "model" in self.invocation.inherited:
            name = f"model={choices['model_name']}"
            choices.made.append(Choice(name, "the model of model.weights"))
        elif not choices.is_given("model"):
            self._choose_model(choices, size)
        self._choose_size(choices, size)
        if train.has_boxes:
            preprocessing = choices.job().data.preprocessing
            if not choices["model.weights"]:  # which have learnt their own anchors
                rules.choose_anchors(choices, train, preprocessing)
            rules.choose_limits(choices, train, preprocessing)
        rules.choose_symmetries(choices, train)
        rules.choose_repeats(choices, train)
        batch = (2 if self.on_cpu else 8) if train.has_boxes else (16 if self.on_cpu else 64)
        reason = "small batches give a CPU more steps" if self.on_cpu else "to keep the device busy"
        choices.choose(reason, {"data.batch_size": min(batch, max(2, len(train)))})
        rules.choose_recipe(choices)
        return choices


def _survey(job: TrainJob, invocation: Invocation, hardware: Hardware) -> _Situation:
    if not any(job.data.places) and job.data.format == "auto" and not job.data.train.annotations:
        raise UserError("experiment=auto chooses from your labels. Give data.root=FOLDER.")
    given = _choices(invocation).is_given("model")
    earlier = run_of_weights(job.model)
    dataset = load_dataset(job.data, job.task if given else None, ("train", "val"), earlier=earlier)
    train = dataset.splits["train"]
    if train.crowd.all():
        raise UserError("The training labels have no objects, so there is nothing to choose from.")
    objects, on_cpu = train.select_objects(~train.crowd), hardware.device.type == "cpu"
    return _Situation(invocation, objects, on_cpu)


def _epoch(job: TrainJob, train: Index) -> int:
    """The images or tiles of one epoch."""
    return int(repeats_per_epoch(train, job.data.preprocessing, job.augment.repeat_rare).sum())


def _affordable_images(job: TrainJob, hardware: Hardware, ranks: Ranks) -> float:
    job, dataset = preparation.load_training_data(job, hardware)
    per_step = job.data.batch_size * ranks.count * job.trainer.accumulate_grad_batches
    return per_step * 60 * (job.budget_minutes or 0) / time_job(job, dataset, hardware, ranks).step


def _choose_length(choices: Choices, train: Index, ranks: int) -> float:
    """Give a run without a budget its length, and return the images that it will see."""
    job = choices.job()
    trainer, epoch = job.trainer, _epoch(job, train)
    per_step = job.data.batch_size * ranks * trainer.accumulate_grad_batches
    given = (trainer.max_steps or 0) * per_step, (trainer.max_epochs or 0) * epoch
    if images := min((n for n in given if n > 0), default=job.schedule.images):
        return images
    images = max(_EPOCHS * epoch, _FEWEST_IMAGES)
    reason = f"{_EPOCHS} epochs, and at least {_FEWEST_IMAGES:,} images; or give budget_minutes"
    choices.choose(reason, {"trainer.max_steps": math.ceil(images / per_step)})
    return images


def settle(
    job: TrainJob, invocation: Invocation, hardware: Hardware, ranks: Ranks
) -> tuple[TrainJob, list[Choice]]:
    """The job with its choices made, and those choices. Every rank calls this."""
    situation = _survey(job, invocation, hardware)
    train = situation.train
    choices = situation.choices_for(_SIZES[0 if situation.on_cpu or job.fits_budget else 1])
    if job.fits_budget:
        images = _affordable_images(choices.job(), hardware, ranks)
        enough = max(_ENOUGH_EPOCHS * _epoch(choices.job(), train), _ENOUGH_IMAGES)
        if larger := [size for size in _SIZES[1:] if images / size.cost >= enough]:
            choices, images = situation.choices_for(larger[-1]), images / larger[-1].cost
    else:
        images = _choose_length(choices, train, ranks.count)
    rules.choose_augmentation(choices, train, images / _epoch(choices.job(), train))
    rules.choose_second_pass(choices, images)
    if situation.on_cpu:  # Muon's many small products have not been timed on an accelerator
        rules.choose_quick_masks(choices, images)
    return choices.job(), choices.made
