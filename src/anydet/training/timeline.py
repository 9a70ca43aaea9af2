"""The length of a run and its validation points, in optimiser steps."""

import math
from dataclasses import dataclass, field
from typing import Any

from anydet.base.bounds import Settings, at_least, positive
from anydet_runtime.errors import UserError

_DEFAULT_EPOCHS = 12
_MIN_DEFAULT_STEPS = 500
_MOST_BATCHES = 2**31 - 1


@dataclass(frozen=True)
class TrainerSettings(Settings):
    """The `trainer.*` keys, with Lightning's names and meanings."""

    devices: int | str | tuple[int, ...] = 1
    num_nodes: int = positive(1)
    max_steps: int | None = at_least(-1, None)  # with neither limit: 12 epochs, at least 500 steps
    max_epochs: int | None = at_least(-1, None)
    earlier_lengths: tuple[tuple[int, int], ...] = ()  # budget_minutes records its refits here
    accumulate_grad_batches: int = positive(1)
    gradient_clip_val: float | None = at_least(0, 10.0)
    val_check_interval: int | float | None = positive(None)  # by default, about once an epoch
    check_val_every_n_epoch: int | None = positive(None)
    limit_train_batches: int | float | None = positive(None)
    limit_val_batches: int | float | None = at_least(0, None)
    log_every_n_steps: int = positive(10)
    enable_progress_bar: bool = True
    arguments: dict[str, Any] = field(default_factory=dict)  # Lightning's other arguments

    @property
    def has_length(self) -> bool:
        """Whether these keys say how long the run is."""
        return max(self.max_steps or 0, self.max_epochs or 0) > 0

    def check(self) -> None:
        if any(not 0 < step <= length for step, length in self.earlier_lengths):
            raise UserError("trainer.earlier_lengths must list [step,length], with step <= length.")
        for key in ("max_steps", "max_epochs"):
            if getattr(self, key) == 0:
                raise UserError(f"trainer.{key}=0 trains nothing. To score weights, use evaluate.")
        if self.max_epochs == -1 and self.max_steps in (None, -1):
            raise UserError(
                "trainer.max_epochs=-1 asks for a run without an end, and the learning rate's "
                "schedule needs one. Give trainer.max_steps, or a number of epochs."
            )
        for key in ("val_check_interval", "limit_train_batches", "limit_val_batches"):
            if isinstance(value := getattr(self, key), float) and value > 1:
                raise UserError(
                    f"trainer.{key}={value} must be a whole number, or a share up to 1."
                )


@dataclass
class Timeline:
    """How a run's one stream of batches divides into steps, epochs and validations."""

    steps: int
    accumulation: int  # batches per step
    epoch_length: int  # in batches
    validate_every: int  # in steps; the last step validates too
    global_batch: int  # images per step, over all devices
    earlier_lengths: tuple[tuple[int, int], ...] = ()  # pairs of a step, and `steps` before it

    def length_at(self, step: int) -> int:
        """The length that the schedule spans for the step that follows `step` finished ones."""
        return next((length for until, length in self.earlier_lengths if step < until), self.steps)

    def refit(self, step: int, steps: int) -> None:
        """Make the run `steps` long. The schedule stays as it was up to `step`."""
        self.earlier_lengths, self.steps = (*self.earlier_lengths, (step, self.steps)), steps

    def progress_at(self, batch: int) -> float:
        """The fraction of the run that lies before the batch with this number."""
        step = batch // self.accumulation
        return step / self.length_at(step)

    def validates_at(self, step: int) -> bool:
        """Whether a validation follows when `step` steps have finished."""
        return step == self.steps or (step > 0 and step % self.validate_every == 0)

    def epochs_at(self, step: int) -> float:
        """The passes over the data that `step` steps make."""
        return step * self.accumulation / self.epoch_length

    def epoch_of(self, step: int) -> int:
        """The epoch of the step that follows `step` finished ones: that of its first batch."""
        return min(step, step * self.accumulation // self.epoch_length)

    def first_step_of(self, epoch: int) -> int:
        """The steps that have finished when `epoch` starts. Each epoch has at least one."""
        return max(epoch, -(-epoch * self.epoch_length // self.accumulation))

    def batches_from(self, step: int, may_grow: bool = False) -> range:
        """The numbers of the batches that are left after `step` steps, or that may be."""
        end = _MOST_BATCHES if may_grow else self.steps * self.accumulation
        return range(step * self.accumulation, end)


def _batches(limit: int | float, epoch_length: int) -> int:
    return limit if isinstance(limit, int) else max(1, int(limit * epoch_length))


def plan_timeline(
    trainer: TrainerSettings,
    train_images: int,
    val_images: int,
    images_per_batch: int,
    run_images: int | None = None,
    epoch_length: int | None = None,
) -> Timeline:
    """`images_per_batch` counts all devices. `run_images` is a recipe's length, in images seen.

    `epoch_length` is the number of batches that hold every image; by default, the fewest.
    """
    accumulation = trainer.accumulate_grad_batches
    global_batch = images_per_batch * accumulation
    epoch_length = epoch_length or math.ceil(train_images / images_per_batch)
    epoch_length = min(epoch_length, _batches(trainer.limit_train_batches or 1.0, epoch_length))
    epoch_steps = epoch_length / accumulation

    limits = [trainer.max_steps or -1, math.ceil((trainer.max_epochs or 0) * epoch_steps)]
    if given := [limit for limit in limits if limit > 0]:
        steps = min(given)
    elif run_images:
        steps = math.ceil(run_images / global_batch)
    else:
        steps = max(_MIN_DEFAULT_STEPS, math.ceil(_DEFAULT_EPOCHS * epoch_steps))

    if trainer.val_check_interval:
        interval = _batches(trainer.val_check_interval, epoch_length) / accumulation
    elif trainer.check_val_every_n_epoch:
        interval = trainer.check_val_every_n_epoch * epoch_steps
    else:  # each epoch, unless validation would then take much of the run's time
        interval = max(min(epoch_steps, steps / 4), 4 * val_images / global_batch)
    every, earlier = math.ceil(interval), trainer.earlier_lengths
    return Timeline(steps, accumulation, epoch_length, every, global_batch, earlier)
