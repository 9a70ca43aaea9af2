"""Saving a run whose next batch cannot be read."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback

from anydet.hardware.dead_workers import WorkerDied, death_of_a_worker
from anydet.training.module import TrainingModule
from anydet.training.resume import last_checkpoint
from anydet.weights.checkpoints import save_checkpoint
from anydet_runtime.errors import UserError


class SaveOnLostData(CheckpointCallback):
    """Writes `last.ckpt` when a lost image or a dead worker ends the run between two batches.

    Only the rank that meets it knows, so that rank writes, without waiting for the others. torch
    reports a worker's death from a signal handler, which can run in the middle of an update. That
    error is held back until the step is whole.
    """

    def __init__(self, module: TrainingModule, folder: Path) -> None:
        self.module, self.folder = module, folder
        self._saved_step: int | None = None
        self._between_batches = False
        self._torchs_handler: Any = None
        self._held_back: RuntimeError | None = None

    def _on_child_ended(self, *signal_and_frame: Any) -> None:
        try:
            self._torchs_handler(*signal_and_frame)
        except RuntimeError as error:
            if self._between_batches:
                raise
            self._held_back = error

    def _watch_workers(self) -> None:
        """Wrap torch's handler, once it is there. Lightning puts back the earlier one."""
        if hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGCHLD)
            if callable(handler) and not self._torchs_handler:
                self._torchs_handler = handler
                signal.signal(signal.SIGCHLD, self._on_child_ended)

    def _reach_a_pause(self) -> None:
        self._between_batches = True
        if self._held_back:
            raise self._held_back

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._watch_workers()
        self._between_batches = False

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._reach_a_pause()

    def on_validation_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self._between_batches = False  # the other callbacks are about to act on the scores

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if 0 < trainer.global_step < trainer.max_steps:
            self._reach_a_pause()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        lost_data = isinstance(exception, UserError) or death_of_a_worker(exception)
        whole, self._between_batches = self._between_batches, False  # more workers may die
        if not (lost_data and whole):
            return
        checkpoint, path = self.module.checkpoint(resumable=True), last_checkpoint(self.folder)
        finite = all(torch.isfinite(tensor).all() for tensor in checkpoint.state_dict.values())
        if not (finite and self.folder.is_dir()):  # another node may lack the folder
            return
        with suppress(UserError, OSError), FileLock(self.folder / ".saving.lock"):
            save_checkpoint(checkpoint, path)
            self._saved_step = checkpoint.global_step

    @contextmanager
    def advising_to_resume(self) -> Iterator[None]:
        """Add how to go on to the error of a run that this callback has saved."""
        try:
            yield
        except Exception as error:
            if self._saved_step is None:
                raise
            death = death_of_a_worker(error)
            raise (WorkerDied if death else UserError)(
                f"{death or error}\nThe run is saved at step {self._saved_step}. To go on, give "
                f"resume={self.folder}"
            ) from error
