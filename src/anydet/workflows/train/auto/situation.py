"""The data that `experiment=auto` chooses for, read once, and the choices for a size of model."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.datasets.dataset import Dataset, load_dataset
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings
from anydet.hardware.selection import Hardware
from anydet.workflows import preparation
from anydet.workflows.earlier_runs import run_of_weights
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.choices import Choice, Choices
from anydet_runtime.errors import UserError


class Size(NamedTuple):
    """One of the sizes of model that a device's time can pay for."""

    small: bool  # ResNet-18, or else ResNet-50
    detail: float  # a factor on the images' size


SMALLEST, USUAL, DETAILED, LARGEST = Size(True, 1), Size(True, 1.5), Size(True, 2), Size(False, 2)


@dataclass
class Situation:
    """What the choices are made from."""

    invocation: Invocation
    hardware: Hardware
    given: Choices  # before any is made
    dataset: Dataset
    read_with: DataSettings
    train: Index  # without crowd regions

    @property
    def on_cpu(self) -> bool:
        """Whether the run has no accelerator."""
        return self.hardware.device.type == "cpu"

    def dataset_for(self, job: TrainJob) -> Dataset | None:
        """A copy of the dataset with this job's sizes, or None if it must be read for the job."""
        splits = self.dataset.splits.values()
        is_drawn = job.data.format == "synthetic"  # at the job's size
        if is_drawn or any(index.has_boxes != job.task.has_boxes for index in splits):
            return None
        own = copy.deepcopy(self.dataset, {id(index): index for index in splits})
        chosen = {k: v for k, v in vars(job.data).items() if v != getattr(self.read_with, k)}
        own.settings = replace(own.settings, **chosen)
        return own

    def loaded(self, job: TrainJob) -> tuple[TrainJob, Dataset]:
        """A job and its data, ready for a trial."""
        return preparation.load_training_data(job, self.hardware, loaded=self.dataset_for(job))

    def _choose_model(self, choices: Choices, size: Size) -> None:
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

    def _choose_size(self, choices: Choices, size: Size) -> None:
        if not self.train.has_boxes:
            rules.choose_classifier_size(choices, self.train)
        elif not (choices["model.weights"] and choices.job().model.preprocessing):
            rules.choose_detector_size(choices, self.train, size.detail)

    def choices_for(self, size: Size) -> Choices:
        """Everything but the length, and what depends on it."""
        choices, train = copy.deepcopy(self.given), self.train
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


def survey(job: TrainJob, invocation: Invocation, hardware: Hardware) -> Situation:
    """Read the job's data."""
    if not any(job.data.places) and job.data.format == "auto" and not job.data.train.annotations:
        raise UserError("experiment=auto chooses from your labels. Give data.root=FOLDER.")
    given = Choices(invocation.config, invocation.overrides, invocation.inherited)
    task, earlier = job.task if given.is_given("model") else None, run_of_weights(job.model)
    dataset = load_dataset(job.data, task, ("train", "val"), extra=("test",), earlier=earlier)
    train = dataset.splits["train"]
    if train.crowd.all():
        raise UserError("The training labels have no objects, so there is nothing to choose from.")
    objects = train.select_objects(~train.crowd)
    return Situation(invocation, hardware, given, dataset, job.data, objects)
