"""Watching the losses and the speed, with one host read per logging interval."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from anydet.batches.loading.loaders import PatientLoader
from anydet.datasets.index import Index
from anydet.training.device_time import device_clock
from anydet.training.module import TrainingModule
from anydet_runtime.errors import UserError, first_few


class Diverged(UserError):
    """A loss or a weight is no longer finite."""


class _Record(NamedTuple):
    """The loss terms of one batch, still on the device."""

    step: int
    terms: Tensor
    rows: Tensor


class _Interval(NamedTuple):
    """The work and the time between two loggings."""

    images: float
    seconds: float
    waited: float  # for the loader


def _speed(interval: _Interval) -> dict[str, float]:
    return {
        "train/images_per_second": interval.images / interval.seconds,
        "train/data_wait": interval.waited / interval.seconds,
    }


class LossMonitor(Callback):
    """Logs the mean losses of `every` steps, and stops the run at one that is not finite.

    `latest` holds the last means, for the progress bar and for `metrics.json`.

    The wait for data is the time between steps. On a GPU that is by the device's own clock, as the
    host may wait for a batch while the device is still busy with earlier ones.
    """

    def __init__(self, module: TrainingModule, index: Index, every: int) -> None:
        self.module, self.index, self.every = module, index, every
        self.latest: dict[str, float] = {}
        self._names: list[str] = []
        self._pending: list[_Record] = []
        self._clock = 0.0
        self._now: Callable[[], Any] = perf_counter
        self._idle_since: Any = 0.0
        self._waits: list[tuple[Any, Any]] = []  # from and until, by `_now`
        self._cure = "Raise data.num_workers."
        self._intervals: list[_Interval] = []

    def state_dict(self) -> dict[str, Any]:
        return self.latest

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest = state_dict

    def totals(self) -> dict[str, float]:
        """Over the whole run, without validation, and without the first step's warm-up."""
        if not (steady := self._intervals[1:] or self._intervals):  # resumed at its very end
            return {}
        return _speed(_Interval(*map(sum, zip(*steady, strict=True))))

    def data_hint(self) -> str | None:
        """Advice for a run that has waited for its data over some time."""
        share = self.totals().get("train/data_wait", 0)
        if share < 0.2 or sum(interval.waited for interval in self._intervals[1:]) < 5:
            return None
        return f"{share:.0%} of the time goes to waiting for data. {self._cure}"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._now = device_clock(pl_module.device) or perf_counter
        if isinstance(trainer.train_dataloader, PatientLoader):
            self._cure = trainer.train_dataloader.cure_for_waiting
        self.restart_clock()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.flush()

    def restart_clock(self) -> None:
        """Start a new interval."""
        self._clock, self._idle_since, self._waits = perf_counter(), self._now(), []

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave some work, such as saving, out of the speed."""
        started = perf_counter()
        yield
        self._clock += perf_counter() - started
        self._idle_since = self._now()

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._waits.append((self._idle_since, self._now()))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step, ends_step = self.module.global_step, self.module.ends_step(batch_idx)
        self._names = outputs["names"]
        rows = batch.rows.clone() if batch.rows.is_cpu else batch.rows  # or the images would stay
        self._pending.append(_Record(step + (not ends_step), outputs["terms"], rows))
        if ends_step and (step == 1 or step % self.every == 0):
            self.flush()
        self._idle_since = self._now()

    def _fault(self, terms: Tensor) -> tuple[int, str] | None:
        """The first step with a non-finite loss in `terms` [batches, names], and its message."""
        for record, finite in zip(self._pending, terms.isfinite().tolist(), strict=True):
            if not all(finite):
                names = [name for name, good in zip(self._names, finite, strict=True) if not good]
                files = first_few([self.index.file(row) for row in record.rows.tolist()], 8)
                return record.step, (
                    f"The loss term {' and '.join(names)} is not finite at step {record.step}, "
                    f"on {files}."
                )
        return None

    def flush(self) -> None:
        """Read the pending losses, stop if one is not finite, and log them. All ranks call it."""
        if not self._pending:
            return
        module, timeline = self.module, self.module.recipe.timeline
        terms = torch.stack([record.terms.cpu() for record in self._pending])
        reports = module.ranks.all_gather((self._fault(terms), terms.mean(0).tolist()))
        if faults := [fault for fault, _ in reports if fault]:
            raise diverged(min(faults)[1])
        means = torch.tensor([means for _, means in reports]).mean(0).tolist()
        images = len(self._pending) * timeline.global_batch / timeline.accumulation
        waited = sum(until - since for since, until in self._waits)
        self._intervals.append(_Interval(images, perf_counter() - self._clock, waited))
        self.latest = {
            "train/loss": sum(means),
            **{f"train/loss_{name}": mean for name, mean in zip(self._names, means, strict=True)},
            "train/lr": module.lr,
            "train/epoch": timeline.epochs_at(module.global_step),
            **_speed(self._intervals[-1]),
        }
        for logger in module.loggers:
            logger.log_metrics(self.latest, module.global_step)
            logger.save()
        self._pending.clear()
        self.restart_clock()


def diverged(cause: str) -> Diverged:
    """The error for a loss or a weight that is not finite, with its cure."""
    return Diverged(
        f"{cause}\nTraining stopped, and earlier checkpoints are whole. Lower optimizer.lr, or "
        "use precision=bf16 or fp32 instead of fp16."
    )
