"""Showing the progress of training and validation."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.console import Console

from anydet.meter import Meter
from anydet.training.learner import Learner
from anydet.training.monitor import LossMonitor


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
        self._hinted = False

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
            if (
                not self._hinted
                and step % self.monitor.every == 0
                and (hint := self.monitor.data_hint())
            ):
                self.console.print(f"Note: {hint}", style="yellow", soft_wrap=True)
                self._hinted = True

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
