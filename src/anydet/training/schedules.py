"""Learning-rate schedules, stated as fractions of the run. A rate depends on its step alone."""

import math
from dataclasses import dataclass
from typing import Literal

from anydet.bounds import between, fraction, positive
from anydet.errors import UserError


@dataclass(frozen=True)
class ScheduleSettings:
    kind: Literal["step", "cosine", "onecycle"] = "cosine"
    images: int | None = positive(None)  # the run's length, unless the trainer's keys give one
    warmup: float = between(0, 0.99, 0.1)
    start_factor: float = fraction(0.001)
    end_factor: float = fraction(0.0)  # cosine and onecycle
    drops: tuple[float, ...] = ()  # step
    drop_factor: float = fraction(0.1)  # step

    def __post_init__(self) -> None:
        if not all(0 < drop <= 1 for drop in self.drops):
            raise UserError("schedule.drops are fractions of the run, such as [0.67,0.89].")


def _ease(start: float, end: float, progress: float) -> float:
    return start + (end - start) * (1 - math.cos(math.pi * progress)) / 2


def rate_factor(settings: ScheduleSettings, step: int, steps: int) -> float:
    """The share of the peak rate for the update that follows `step` finished ones."""
    warmup = min(round(settings.warmup * steps), steps - 1)
    if step < warmup:
        if settings.kind == "onecycle":
            return _ease(settings.start_factor, 1, step / warmup)
        return settings.start_factor + (1 - settings.start_factor) * step / warmup
    if settings.kind == "step":
        return settings.drop_factor ** sum(step >= round(drop * steps) for drop in settings.drops)
    return _ease(1, settings.end_factor, (step - warmup) / (steps - warmup))
