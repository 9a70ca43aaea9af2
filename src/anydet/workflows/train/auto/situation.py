"""What `experiment=auto` chooses for, and the choices for a size of model."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.datasets.index import Index
from anydet.datasets.splits.record import EarlierRun
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.choices import Choices
from anydet.workflows.train.auto.symmetries import choose_symmetries
from anydet.workflows.train.labels import Labels
from anydet.workflows.train.plan import Plan, plan_for
from anydet_runtime.errors import UserError


class Size(NamedTuple):
    """One of the sizes of model that a device's time can pay for."""

    small: bool  # ResNet-18, or else ResNet-50
    detail: float  # a factor on the images' size


SMALLEST, USUAL, DETAILED, LARGEST = Size(True, 1), Size(True, 1.5), Size(True, 2), Size(False, 2)


@dataclass(frozen=True)
class Situation:
    """What the choices are made from."""

    start: Choices  # the given keys, and the choices that hold for every size
    labels: Labels
    train: Index  # without crowd regions
    hardware: Hardware
    ranks: Ranks
    started: float  # when the budget began, by `time.time`

    @property
    def on_cpu(self) -> bool:
        """Whether the run has no accelerator."""
        return self.hardware.device.type == "cpu"

    def plan(self, job: TrainJob) -> Plan[TrainJob]:
        """The plan of a job on these labels, for a trial."""
        return plan_for(job, self.labels.for_job(job), self.hardware, self.ranks)

    def _choose_model(self, choices: Choices, size: Size) -> None:
        train = self.train
        if not train.has_boxes:
            choices.choose_model("the labels are one class for each image", "classifier")
            if not size.small:
                choices.choose("there is time for it", {"model.backbone.name": "resnet50.a1_in1k"})
        else:
            name, labels = rules.detector_for(train)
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
        choices, train = copy.deepcopy(self.start), self.train
        if not choices.is_given("model"):
            self._choose_model(choices, size)
        self._choose_size(choices, size)
        if train.has_boxes:
            preprocessing = choices.job().data.preprocessing
            if not choices["model.weights"]:  # which have learnt their own anchors
                rules.choose_anchors(choices, train, preprocessing)
            rules.choose_limits(choices, train, preprocessing)
        choose_symmetries(choices, train)
        rules.choose_repeats(choices, train)
        batch = (2 if self.on_cpu else 8) if train.has_boxes else (16 if self.on_cpu else 64)
        reason = "small batches give a CPU more steps" if self.on_cpu else "to keep the device busy"
        choices.choose(reason, {"data.batch_size": min(batch, max(2, len(train)))})
        rules.choose_recipe(choices)
        return choices


def survey(
    job: TrainJob,
    earlier: EarlierRun | None,
    invocation: Invocation,
    hardware: Hardware,
    ranks: Ranks,
) -> Situation:
    """Read the job's data."""
    if not any(job.data.places) and job.data.format == "auto" and not job.data.train.annotations:
        raise UserError("experiment=auto chooses from your labels. Give data.root=FOLDER.")
    start = Choices(invocation.config, invocation.given, invocation.inherited)
    labels = Labels.read(job.data, job.task if start.is_given("model") else None, earlier)
    train = labels.dataset.splits["train"]
    if train.crowd.all():
        raise UserError("The training labels have no objects, so there is nothing to choose from.")
    objects = train.select_objects(~train.crowd)
    return Situation(start, labels, objects, hardware, ranks, invocation.started)
