"""Writing `last.ckpt`: at validations, at intervals, and when a signal ends the run."""

from pathlib import Path
from time import monotonic
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback

from anydet.training.callbacks.monitor import LossMonitor, diverged
from anydet.training.module import TrainingModule
from anydet.training.resume import last_checkpoint
from anydet.weights.checkpoints import save_checkpoint
from anydet_runtime.stop_requests import StopRequest


def write_checkpoint(module: TrainingModule, path: Path, resumable: bool) -> None:
    """Save the run as it stands. Every rank calls this, and the first writes."""
    checkpoint = module.checkpoint(resumable)

    def write() -> None:
        # The last update can spoil the weights before any loss has shown it.
        if not all(torch.isfinite(tensor).all() for tensor in checkpoint.state_dict.values()):
            raise diverged(f"The weights are not finite after step {checkpoint.global_step}.")
        save_checkpoint(checkpoint, path)

    module.ranks.on_rank_zero(write)


class LastCheckpoint(CheckpointCallback):
    """Keeps the run resumable. Lightning calls it after the others, so their state is current.

    After an epoch's last step it waits for that epoch's end, which a resumed run does not repeat.
    """

    def __init__(
        self,
        monitor: LossMonitor,
        folder: Path,
        every_steps: int | None,
        every_minutes: float | None,
    ) -> None:
        self.module, self.losses, self.folder = monitor.module, monitor, folder
        self.every_steps, self.every_minutes = every_steps, every_minutes
        self._signal, self._stopping, self._postponed = StopRequest(), False, False
        self._saved_at, self._saved_step = monotonic(), 0

    def _agreed(self, count: int) -> tuple[bool, bool]:
        """Whether any rank was asked to stop, and whether any rank's clock says to save.

        Where asking the others would stall the device, it asks once per logging interval.
        """
        ranks, minutes = self.module.ranks, self.every_minutes
        if ranks.waits_for_device and count % self.losses.every:
            return False, False
        overdue = bool(minutes and monotonic() - self._saved_at >= 60 * minutes)
        stops, clocks = zip(*ranks.all_gather((bool(self._signal), overdue)), strict=True)
        return any(stops), any(clocks)

    def _save(self) -> None:
        with self.losses.paused():
            write_checkpoint(self.module, last_checkpoint(self.folder), resumable=True)
        self._saved_at, self._saved_step = monotonic(), self.module.global_step
        self._postponed = False
        if self._stopping:
            self._stop()

    def _stop(self) -> None:
        raise KeyboardInterrupt(
            f"Interrupted, and saved at step {self._saved_step}. To go on, give "
            f"resume={self.folder}"
        )

    def _save_after_step(self, trainer: Trainer) -> None:
        self._postponed = trainer.is_last_batch or trainer.global_step == trainer.max_steps
        if not self._postponed:
            self._save()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._signal.listen()
        self._saved_at, self._saved_step = monotonic(), trainer.global_step

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.module.scores_count:  # `StopOnTerminate` has just set its own handler again
            self._signal.listen()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self.module.ends_step(batch_idx):
            return
        step = trainer.global_step
        self._stopping, overdue = self._agreed(step)
        validates = self.module.recipe.timeline.validates_at(step)
        planned = validates or bool(self.every_steps and step % self.every_steps == 0)
        if planned or self._stopping:  # the clock has no say in what is logged
            self.losses.flush()
        if validates and trainer.enable_validation:  # which can take long, and can fail
            self._save()
        elif planned or self._stopping or overdue:
            self._save_after_step(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self.module.scores_count and self._agreed(args[3])[0]:
            if self._saved_step != trainer.global_step:
                self._save()
            self._stop()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.module.scores_count and trainer.global_step:  # step 0 has nothing to resume
            self._save_after_step(trainer)
        self.losses.restart_clock()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._postponed:
            self._save()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._postponed or self._saved_step != trainer.global_step:  # a callback has stopped it
            self.losses.flush()
            self._save()
