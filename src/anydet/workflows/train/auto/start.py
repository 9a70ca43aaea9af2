"""Choosing between an ImageNet backbone and a detector that has learnt COCO."""

import copy
import math
import time
from typing import NamedTuple

from anydet.datasets.index import Index
from anydet.models.encoder_decoder import EncoderDecoder
from anydet.models.registry import model_class
from anydet.weights.published import Published
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto import outlook, rules
from anydet.workflows.train.auto.candidates import Availability
from anydet.workflows.train.auto.choices import Choices
from anydet.workflows.train.auto.lengths import images_per_epoch
from anydet.workflows.train.auto.situation import Situation
from anydet.workflows.train.auto.spending import Spending
from anydet.workflows.train.borrowing import probe_weights
from anydet_runtime.errors import UserError, first_line

_SHARE_OF_BUDGET, _SECONDS_WITHOUT_BUDGET = 0.1, 60.0
_SECONDS_TO_LOAD = 3.0  # with less time left, no candidate is begun
_FIRST_LOOK = 6  # images
_RECALL_ERROR = 0.7  # two standard errors of one image's recall, at most
_MOST_FOR_DECODER = 1500  # images; the cache holds the views of about as many
_DECODERS_SHARE = 1 / 3  # of a whole model's cost
_MOST_COST_UNASKED = 4.0  # on a CPU without a budget
_DETAIL_ON_ACCELERATOR = 1.5


class Start(NamedTuple):
    """The choices that a published detector brings, and the box AP to expect of them."""

    choices: Choices
    expected: float


def _choose_what_trains(choices: Choices, train: Index) -> None:
    """For the DETR family on a CPU."""
    if choices["data.tile"] or len(train) > _MOST_FOR_DECODER:
        reason = "a CPU has no time for the backbone, and these are too many inputs to cache"
        choices.choose(reason, {"finetune.train": "heads"})
    else:
        reason = "a CPU trains fastest on the encoder's cached outputs"
        choices.choose(reason, {"finetune.train": "decoder"})
    if choices["finetune.train"] == "decoder":
        views = {"scales": [0.7, 1.0], "scale_jitter": None, "color_jitter": 0.0, "mosaic": 0.0}
        values = {f"augment.{key}": value for key, value in views.items()}
        choices.choose("that cache holds a few views of each image", values)
        quick = {"ema_decay": None, "model.config.dropout": 0.0}
        choices.choose("averaged weights and dropout would slow such a step", quick)


def choose_gentle_tuning(choices: Choices, start: Published, situation: Situation) -> None:
    """The sizes, the steps and the trained parts with which a good start gets better."""
    if start.cost:
        detail = start.detail * (1 if situation.on_cpu else _DETAIL_ON_ACCELERATOR)
        rules.choose_detector_size(choices, situation.train, detail)
    choices.choose("a trained detector needs small steps", {"model.adamw_lr_factor": 0.1})
    if issubclass(model_class(choices["model.architecture"]), EncoderDecoder):
        batch = min(4, max(2, len(situation.train)))
        choices.choose("each object trains only one query", {"data.batch_size": batch})
        if situation.on_cpu:
            _choose_what_trains(choices, situation.train)


def _choices_with(candidate: Published, situation: Situation, reason: str = "") -> Choices:
    choices = copy.deepcopy(situation.start)
    choices.choose_model(reason, candidate.model)
    licence = f"the licence of these weights is {candidate.licence}"
    choices.choose(licence, {"model.weights": candidate.address})
    choose_gentle_tuning(choices, candidate, situation)
    return choices


class Contest:
    """Tries published detectors on training images, against the run that ImageNet would give."""

    def __init__(self, situation: Situation, imagenet: Spending, invocation: Invocation) -> None:
        self.situation, self.invocation, self.images = situation, invocation, imagenet.images
        job = imagenet.choices.job()
        self.has_budget = job.fits_budget
        self.epoch = images_per_epoch(job, situation.train)
        self.from_imagenet = outlook.from_imagenet(situation.train, self.images / self.epoch)
        seconds = _SHARE_OF_BUDGET * 60 * (job.budget_minutes or 0) or _SECONDS_WITHOUT_BUDGET
        self._deadline = time.time() - invocation.started + seconds

    def _seconds_left(self) -> float:
        """On the budget's clock, which stands still in a download."""
        return self._deadline - (time.time() - self.invocation.started)

    def _try(self, candidate: Published, availability: Availability, to_beat: float) -> Start:
        """Raises an error with the reason for leaving a candidate out."""
        situation, choices = self.situation, _choices_with(candidate, self.situation)
        cost = candidate.cost * (_DECODERS_SHARE if choices["finetune.train"] == "decoder" else 1)
        if situation.on_cpu and not self.has_budget and cost > _MOST_COST_UNASKED:
            raise UserError("it is slow on a CPU, and the run has no budget_minutes.")
        needs_host = model_class(candidate.architecture).needs_host
        situation.hardware.check_model(needs_host, candidate.model)
        availability.check(candidate)
        if self._seconds_left() < _SECONDS_TO_LOAD:
            raise UserError("there is no time to try it.")
        with self.invocation.off_the_clock():
            candidate.fetch()

        def is_enough(images: int, recall: float) -> bool:
            is_hopeless = recall + _RECALL_ERROR / math.sqrt(images) < to_beat
            return images >= _FIRST_LOOK and (is_hopeless or self._seconds_left() < 0)

        job = choices.job()
        probe = probe_weights(job, situation.labels.for_job(job), situation.hardware, is_enough)
        epochs = self.images / (cost if self.has_budget else 1) / self.epoch
        expected = outlook.from_published(probe, situation.train, epochs)
        self.invocation.display.say(
            f"  {candidate.address}: box AP {probe.ap:.2f} and recall {probe.recall:.2f} on "
            f"{probe.images} images, so about {expected:.2f} at the end"
        )
        reason = f"it should end near box AP {expected:.2f}, and an ImageNet start near "
        choices = _choices_with(candidate, situation, f"{reason}{self.from_imagenet:.2f}")
        choices.choose("these classes find yours best", {"finetune.borrow": probe.borrow})
        return Start(choices, expected)

    def winner(self, candidates: list[Published], availability: Availability) -> Choices | None:
        """The choices of the candidate that should end highest, unless ImageNet's run should."""
        say, best, to_beat = self.invocation.display.say, None, self.from_imagenet
        say("Trying detectors that have learnt COCO, on training images.")
        for candidate in candidates:
            try:
                start = self._try(candidate, availability, to_beat)
            except Exception as error:  # whatever ails a candidate, the run can do without it
                cause = first_line(error).replace(candidate.address, "it")
                say(f"  {candidate.address} is left out: {cause}.", "dim")
                continue
            if start.expected > to_beat:
                best, to_beat = start
        verdict = "" if best else ", so this run takes it"
        say(f"  An ImageNet start should end near {self.from_imagenet:.2f}{verdict}.\n")
        return best
