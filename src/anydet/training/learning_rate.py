"""The learning rate: its peak for a batch size, and its schedule over the run."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from anydet.base.bounds import Settings, between, fraction, positive
from anydet.base.instantiation import TARGET, call, instantiate, locate, takes
from anydet.training.optim import OptimizerSettings
from anydet.training.timeline import Timeline
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class ScheduleSettings(Settings):
    """The `schedule.*` keys. Times are fractions of the run, and factors are of the peak."""

    kind: Literal["step", "cosine", "onecycle"] = "cosine"
    images: int | None = positive(None)  # the run's length, unless the trainer's keys give one
    warmup: float = between(0, 0.99, 0.1)  # the fraction of the run that rises to the peak
    start_factor: float = fraction(0.001)  # of the peak learning rate
    end_factor: float = fraction(0.0)
    drops: tuple[float, ...] = ()  # step
    drop_factor: float = fraction(0.1)  # step
    arguments: dict[str, Any] = field(default_factory=dict)  # `_target_`, and its own arguments

    def check(self) -> None:
        if not all(0 < drop <= 1 for drop in self.drops):
            raise UserError("schedule.drops are fractions of the run, such as [0.67,0.89].")
        if self.arguments and TARGET not in self.arguments:
            key = next(iter(self.arguments))
            raise UserError(f"schedule.{key} is not a setting, except beside schedule.{TARGET}.")
        if self.interval not in ("step", "epoch"):
            raise UserError("schedule.interval must be step or epoch.")

    @property
    def name(self) -> str:
        """The scheduler's `_target_`, or else its kind."""
        return self.arguments.get(TARGET, self.kind)

    @property
    def interval(self) -> str:
        """How often the scheduler steps."""
        return self.arguments.get("interval", "step")


def peak_lr(settings: OptimizerSettings, global_batch: int, adamw_factor: float = 1.0) -> float:
    """The highest learning rate of a run. SGD's follows the batch, and others' its square root."""
    if settings.lr is not None:
        return settings.lr
    ratio = global_batch / settings.base_batch_size
    return settings.base_lr * (ratio if settings.kind == "sgd" else adamw_factor * ratio**0.5)


def _ease(start: float, end: float, progress: float) -> float:
    return start + (end - start) * (1 - math.cos(math.pi * progress)) / 2


def lr_factor(settings: ScheduleSettings, step: int, steps: int) -> float:
    """The share of the peak for the update that follows `step` finished ones."""
    warmup = min(round(settings.warmup * steps), steps - 1)
    if step < warmup:
        if settings.kind == "onecycle":
            return _ease(settings.start_factor, 1, step / warmup)
        return settings.start_factor + (1 - settings.start_factor) * step / warmup
    if settings.kind == "step":
        return settings.drop_factor ** sum(step >= round(drop * steps) for drop in settings.drops)
    return _ease(1, settings.end_factor, (step - warmup) / (steps - warmup))


class FractionalSchedule(LRScheduler):
    """A built-in schedule. It depends on the step alone, so a resumed run can stretch it."""

    def __init__(
        self, optimizer: Optimizer, settings: ScheduleSettings, timeline: Timeline
    ) -> None:
        self.settings, self.timeline = settings, timeline
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        factor = lr_factor(self.settings, self.last_epoch, self.timeline.length_at(self.last_epoch))
        return [peak * factor for peak in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = lr


def build_scheduler(
    optimizer: Optimizer, settings: ScheduleSettings, timeline: Timeline
) -> LRScheduler:
    """A built-in schedule, or the scheduler that `schedule._target_` names, at step 0."""
    if TARGET not in settings.arguments:
        return FractionalSchedule(optimizer, settings, timeline)
    make, length = locate(settings.name, "schedule"), timeline.steps
    if settings.interval == "epoch":
        length = timeline.epoch_of(length - 1) + 1
    offered: dict[str, Any] = {
        **dict.fromkeys(("T_max", "total_steps", "num_training_steps"), length),
        "max_lr": [group["lr"] for group in optimizer.param_groups],
        "start_factor": settings.start_factor,
        "end_factor": settings.end_factor,
    }
    arguments = {name: value for name, value in offered.items() if takes(make, name)}
    if make is ReduceLROnPlateau:
        arguments["mode"] = "max"
    own = {
        k: v for k, v in settings.arguments.items() if k not in (TARGET, "interval", "_partial_")
    }
    scheduler = call(make, "schedule", optimizer, **arguments | instantiate(own, "schedule"))
    if not isinstance(scheduler, LRScheduler):
        raise UserError(
            f"schedule.{TARGET}={settings.name} is not one of torch's LRScheduler classes."
        )
    return scheduler


def current_lr(optimizer: Optimizer) -> float:
    """The learning rate of the heads, whose group is the one that is scaled least."""
    return float(min(optimizer.param_groups, key=lambda group: abs(group["lr_scale"] - 1))["lr"])
