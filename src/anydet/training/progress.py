"""A progress bar on a terminal, and plain lines anywhere else."""

import time
from datetime import timedelta
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from anydet.training.learner import Learner
from anydet.training.monitor import LossMonitor

_SECONDS_BETWEEN_LINES = 10


class Meter:
    """The progress of one pass."""

    def __init__(self, console: Console, title: str, total: int, done: int = 0) -> None:
        self.console, self.title, self.total, self.first = console, title, total, done
        self.started = self.printed = time.monotonic()
        self.bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(12),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}", markup=False, table_column=Column(ratio=1)),
            console=console,
            transient=True,
            refresh_per_second=2,
        )
        self.task = self.bar.add_task(title, total=total, completed=done, note="")
        if console.is_terminal:
            self.bar.start()

    def update(self, done: int, note: str = "", always: bool = False) -> None:
        now = time.monotonic()
        left = (now - self.started) * (self.total - done) / max(1, done - self.first)
        note = f"{timedelta(seconds=round(left))} left  {note}".rstrip()
        if self.console.is_terminal:
            self.bar.update(self.task, completed=done, note=note)
        elif always or now - self.printed >= _SECONDS_BETWEEN_LINES:
            self.console.print(f"{self.title} {done}/{self.total}  {note}", soft_wrap=True)
            self.printed = now

    def close(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


class ValidationProgress(Callback):
    def __init__(self, console: Console) -> None:
        self.console = console
        self.meter: Meter | None = None

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.meter = Meter(self.console, "validating", int(trainer.num_val_batches[0]))

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        assert self.meter
        self.meter.update(args[4] + 1)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.meter:
            self.meter.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        self.on_validation_end(trainer, pl_module)


class TrainingProgress(Callback):
    def __init__(self, console: Console, learner: Learner, monitor: LossMonitor) -> None:
        self.console, self.learner, self.monitor = console, learner, monitor
        self.meter: Meter | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = self.learner.recipe.timeline.steps
        self.meter = Meter(self.console, "step", steps, self.learner.step)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        assert self.meter
        if (latest := self.monitor.latest) and self.learner.ends_step(args[4]):
            terms = {k.removeprefix("train/loss_"): v for k, v in latest.items() if "loss_" in k}
            note = f"{latest['train/images_per_second']:.2f} img/s  loss {latest['train/loss']:.3f}"
            if len(terms) > 1:
                note += f" ({', '.join(f'{name} {value:.3f}' for name, value in terms.items())})"
            step = self.learner.step
            self.meter.update(step, note, always=step == self.meter.total)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        shown = [
            f"{name} {'n/a' if value is None else f'{value:.3f}'}"
            for name, value in self.learner.scores.items()
            if name.endswith(("/AP", "/AP50", "/top1", "/top5")) and "class_" not in name
        ]
        self.console.print(f"step {self.learner.step}  {'  '.join(shown)}", soft_wrap=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.meter:
            self.meter.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        self.on_train_end(trainer, pl_module)
