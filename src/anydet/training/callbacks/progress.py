"""Showing the progress of training and validation."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from anydet.console.display import Display
from anydet.console.meter import Meter
from anydet.training.callbacks.monitor import LossMonitor


class ValidationProgress(Callback):
    """A bar for each validation."""

    def __init__(self, display: Display) -> None:
        self.display = display
        self.meter: Meter | None = None

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.meter = self.display.meter("validating", int(trainer.num_val_batches[0]))

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        assert self.meter
        self.meter.update(args[4] + 1)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.meter:
            self.meter.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        self.on_validation_end(trainer, pl_module)


def _describe_losses(latest: dict[str, float]) -> str:
    terms = {k.removeprefix("train/loss_"): v for k, v in latest.items() if "loss_" in k}
    text = f"{latest['train/images_per_second']:.2f} img/s  loss {latest['train/loss']:.3f}"
    if len(terms) > 1:
        text += f" ({', '.join(f'{name} {value:.3f}' for name, value in terms.items())})"
    return text


class TrainingProgress(Callback):
    """A bar for the run, and a line for each validation. Unless `shown`, they go to the log."""

    def __init__(self, display: Display, monitor: LossMonitor, shown: bool) -> None:
        self.display, self.module, self.losses, self.shown = display, monitor.module, monitor, shown
        self.meter: Meter | None = None
        self._hinted = False

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self.shown and not self.meter:  # no sooner, or it would time the validation at step 0
            self.meter = self.display.meter("step", trainer.max_steps, trainer.global_step, True)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if not (self.losses.latest and self.module.ends_step(args[3])):
            return
        step, text = trainer.global_step, _describe_losses(self.losses.latest)
        if self.meter:
            self.meter.total = trainer.max_steps  # which a time budget changes
            self.meter.update(step, text, always=step == trainer.max_steps)
        if step == 1 or step % self.losses.every == 0:
            self.display.record(f"step {step}/{trainer.max_steps}  {text}")
            if not self._hinted and (hint := self.losses.data_hint()):
                self.display.notes([hint])
                self._hinted = True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = [
            f"{name} {'n/a' if value is None else f'{value:.3f}'}"
            for name, value in self.module.scores.items()
            if name.endswith(("/AP", "/AP50", "/top1", "/top5")) and "class_" not in name
        ]
        write = self.display.say if self.shown else self.display.record
        write(f"step {trainer.global_step}  {'  '.join(figures)}")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.meter:
            self.meter.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        self.on_train_end(trainer, pl_module)
