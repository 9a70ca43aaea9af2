"""Ending a run on time, by fitting its schedule to the clock."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Callback, LightningModule, Trainer

from anydet.structures import Batch
from anydet.training.compiling import uncompiled
from anydet.training.loops import TimelineLoop
from anydet.training.module import TrainingModule

_CLOSING_SECONDS = 5.0  # for the last checkpoints and the report, besides what grows with the data
_REPORT_SHARE = 0.3  # of a validation's time, for the report's analysis of it
_MOST_FOR_REPORT = 0.03  # of the budget; tiles make a validation long, but not its analysis
_TOLERANCE = 0.01  # of the budget; a smaller error leaves the length as it is
_FEWEST_STEPS = 5  # between two looks at the clock
_SHORTEST_LOOK = 2.0  # in seconds, on an accelerator, whose steps can take milliseconds


@dataclass(frozen=True)
class Budget:
    """The time that a run has, and what its parts take. Times are in seconds."""

    total: float
    started: float  # by `time.time`, which all processes share
    step: float
    validation: float
    validation_batches: float = 0.0  # of one rank; 0 once a whole validation has been timed
    test_share: float = 0.0  # what scoring the test split at the end takes, beside a validation
    first_validation: float = 0.0  # at step 0; like the test split, it finds no features cached

    def steps_left(self, validations: int) -> int:
        """The steps that there is time for, with so many `validations` before the last one."""
        report = min(_REPORT_SHARE * self.validation, _MOST_FOR_REPORT * self.total)
        test = self.test_share * max(self.validation, self.first_validation)
        closing = _CLOSING_SECONDS + report + (validations + 1) * self.validation + test
        end = self.started + (1 - _TOLERANCE) * self.total
        return int((end - time.time() - closing) / self.step)


def seconds_to_predict(module: TrainingModule, batch: Batch) -> float:
    """What validation takes for a batch, in the midst of training."""
    model, precision, times = module.evaluated, module.trainer.precision_plugin, []
    modes = {each: each.training for each in model.modules()}
    for _ in range(2):
        started = time.time()
        with torch.no_grad(), precision.forward_context(), uncompiled(module.recipe.compile):
            move_data_to_device(model.eval().predict(batch), "cpu")
        times.append(time.time() - started)
    for each, mode in modes.items():
        each.training = mode
    return min(times)


class FitToBudget(Callback):
    """Corrects the run's length as its real speed shows, so that the schedule ends with the time.

    The clock decides the corrections. `record` is called to store each one, so that a repeated or
    resumed run can follow them without a clock.

    Args:
        lead: a correction applies so many steps later, as the loader has planned those already
    """

    def __init__(
        self, module: TrainingModule, budget: Budget, lead: int, record: Callable[[], None]
    ) -> None:
        self.module, self.budget, self.lead, self.record = module, budget, lead, record
        self.timeline = module.recipe.timeline
        self._estimates: list[float] = []
        self._since_step, self._next_look, self._since, self._validating_since = 0, 0, 0.0, 0.0
        self._warmups, self._fewest_steps = 1, _FEWEST_STEPS  # looks that correct nothing
        if module.backend.device_type != "cpu":  # which compiles and captures at each new canvas
            steps = min(int(_SHORTEST_LOOK / budget.step), self.timeline.steps // 20)
            self._warmups, self._fewest_steps = 2, max(steps, _FEWEST_STEPS)

    def _restart(self, step: int) -> None:
        """The first looks come early, and the last ones close together."""
        pause = min(step, self.timeline.steps // 10, (self.timeline.steps - step) // 3)
        self._since_step, self._since = step, time.time()
        self._next_look = step + max(self._fewest_steps, pause)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validating_since = time.time()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.module.scores_count:
            seconds = time.time() - self._validating_since
            self.budget = replace(self.budget, validation=seconds, validation_batches=0)
            if not trainer.global_step:
                self.budget = replace(self.budget, first_validation=seconds)
            self._since += seconds

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        step, timeline = trainer.global_step, self.timeline
        if not self.module.ends_step(args[3]) or step < self._next_look:
            return
        args[1]["terms"].cpu()  # waits for the device, which may be many steps behind
        self._warmups -= 1
        if self._warmups < 0 and step + self.lead < timeline.steps:
            steps = self.module.ranks.broadcast(self._fitting_length(step, args[2]))
            if steps != timeline.steps:
                timeline.refit(step + self.lead, steps)
                assert isinstance(trainer.fit_loop, TimelineLoop)
                trainer.fit_loop.follow_length()
                self.record()
        self._restart(step)

    def _estimate_validation(self, batch: Any) -> float:
        """A young model reports far more junk than a trained one, so its estimate runs high."""
        seconds = seconds_to_predict(self.module, batch)
        self._estimates.append(seconds * self.budget.validation_batches)
        return statistics.median(self._estimates[-3:])

    def _fitting_length(self, step: int, batch: Any) -> int:
        timeline, seconds = self.timeline, (time.time() - self._since) / (step - self._since_step)
        budget = replace(self.budget, step=seconds)
        if budget.validation_batches:
            budget = replace(budget, validation=self._estimate_validation(batch))
        last = step + budget.steps_left(0)
        validations = (last - 1) // timeline.validate_every - (step - 1) // timeline.validate_every
        steps = step + max(budget.steps_left(max(validations, 0)), self.lead + 1)
        off_by = abs(steps - timeline.steps) * budget.step
        return steps if off_by > _TOLERANCE * budget.total else timeline.steps
