"""Saving a run whose next batch cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback

from anydet.errors import UserError
from anydet.training.module import TrainingModule
from anydet.training.resume import last_checkpoint
from anydet.weights.checkpoints import save_checkpoint


class SaveOnLostData(CheckpointCallback):
    """Writes `last.ckpt` when a mistake, such as a lost image, ends the run between two batches.

    Only the rank that meets it knows, so that rank writes, without waiting for the others.
    """

    def __init__(self, module: TrainingModule, folder: Path) -> None:
        self.module, self.folder = module, folder
        self._saved_step: int | None = None
        self._between_batches = False

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._between_batches = False

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._between_batches = True

    def on_validation_epoch_end(self, *args: Any, **kwargs: Any) -> None:
        self._between_batches = False  # the other callbacks are about to act on the scores

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._between_batches = 0 < trainer.global_step < trainer.max_steps

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if not (isinstance(exception, UserError) and self._between_batches):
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
        except UserError as error:
            if self._saved_step is None:
                raise
            raise UserError(
                f"{error}\nThe run is saved at step {self._saved_step}. To go on, give "
                f"resume={self.folder}"
            ) from error
