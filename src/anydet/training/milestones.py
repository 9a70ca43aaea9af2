"""What happens between steps: validation, checkpoints, and stopping early or on request."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from anydet.models.base import Model
from anydet.training.checkpoints import Checkpoint, save_checkpoint
from anydet.training.learner import Learner
from anydet.training.monitor import LossMonitor, diverged
from anydet.training.stopping import StopRequest


@dataclass
class Standing:
    """The validation history that a run's decisions rest on."""

    best_score: float | None = None
    best_step: int = 0
    validations_since_best: int = 0
    validated_step: int = 0


@dataclass(frozen=True)
class Saving:
    template: Checkpoint  # without weights; its `training` holds what every save shares
    folder: Path
    every_steps: int | None = None
    every_minutes: float | None = None


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _weights(model: Model) -> dict[str, Tensor]:
    return _on_cpu(model.state_dict())


class Milestones(Callback):
    """Every rank takes the same decisions, and the first writes the files."""

    def __init__(
        self, learner: Learner, monitor: LossMonitor, saving: Saving, patience: int | None = None
    ) -> None:
        self.learner, self.monitor, self.saving, self.patience = learner, monitor, saving, patience
        self.standing = Standing()
        self._stop_request, self._stops_now = StopRequest(), False
        self._saved_at, self._saved_step = monotonic(), learner.step

    def restore(self, training: dict[str, Any], trainer: Trainer) -> None:
        self.standing, self.monitor.latest = Standing(**training["standing"]), training["losses"]
        trainer.precision_plugin.load_state_dict(
            training["precision"] or trainer.precision_plugin.state_dict()
        )

    @property
    def owes_validation(self) -> bool:
        """A resumed run may have stopped between a step and that step's validation."""
        step = self.learner.step
        due = self.learner.recipe.timeline.validates_at(step) or self._stops_now
        return due and self.standing.validated_step < step

    @property
    def out_of_patience(self) -> bool:
        return self.patience is not None and self.standing.validations_since_best >= self.patience

    def _agreed(self) -> tuple[bool, bool]:
        """Whether any rank was asked to stop, and whether any rank's clock says to save."""
        minutes = self.saving.every_minutes
        overdue = bool(minutes and monotonic() - self._saved_at >= 60 * minutes)
        stops, clocks = zip(
            *self.learner.ranks.exchange((bool(self._stop_request), overdue)), strict=True
        )
        return any(stops), any(clocks)

    def _confers_after(self, count: int) -> bool:
        """Where asking the other ranks would stall the device, ask once per logging interval."""
        return not self.learner.ranks.waits_for_device or count % self.monitor.every == 0

    def _stop(self) -> None:
        if self._saved_step != self.learner.step:
            self._save_last()
        raise KeyboardInterrupt(
            f"Interrupted, and saved at step {self.learner.step}. To go on, give "
            f"resume={self.saving.folder.parent}"
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_request.listen()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step, every = self.learner.step, self.saving.every_steps
        ends_step = self.learner.ends_step(batch_idx)
        validates = ends_step and self.learner.recipe.timeline.validates_at(step)
        # Lightning validates after each batch whose count is a multiple of this.
        trainer.val_check_batch = 1 if validates else batch_idx + 2
        confers = ends_step and self._confers_after(step)
        stops, overdue = self._agreed() if confers else (False, False)
        # Before validation too, which can take long and can fail.
        if validates or stops or (ends_step and every and step % every == 0):
            self.monitor.flush()
            if validates and not trainer.enable_validation:
                self._save_best()
            self._save_last()
            self.monitor.restart_clock()
        elif overdue:  # without a flush, so that the clock has no say in what is logged
            with self.monitor.paused():
                self._save_last()
        if stops:
            self._stop()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_request.listen()
        self._stops_now = trainer.should_stop  # as trainer.max_time does, after one more validation
        self.monitor.flush()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._confers_after(batch_idx) and self._agreed()[0]:
            self._stop()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.owes_validation:  # a sanity check, or a finished run's
            return
        learner, standing = self.learner, self.standing
        for logger in trainer.loggers:
            logger.log_metrics(learner.scores, learner.step)  # type: ignore[arg-type]
        score = learner.scores[f"val/{learner.evaluator.headline}"] or 0.0
        improved = standing.best_score is None or score > standing.best_score
        standing.validations_since_best = 0 if improved else standing.validations_since_best + 1
        standing.validated_step = learner.step
        if improved or score == standing.best_score:  # of two equals, the one that trained longer
            standing.best_score, standing.best_step = score, learner.step
            self._save_best()
        self._save_last()
        trainer.should_stop |= self.out_of_patience
        self.monitor.restart_clock()

    def _save(self, name: str, training: dict[str, Any] | None) -> None:
        weights, step = _weights(self.learner.evaluated), self.learner.step

        def write() -> None:
            # The last update can spoil the weights before any loss has shown it.
            if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
                raise diverged(f"The weights are not finite after step {step}.")
            checkpoint = replace(
                self.saving.template, state_dict=weights, global_step=step, training=training
            )
            save_checkpoint(checkpoint, self.saving.folder / f"{name}.ckpt")

        self.learner.ranks.on_first(write)

    def _save_best(self) -> None:
        self._save("best", None)

    def _save_last(self) -> None:
        learner = self.learner
        training = {
            **(self.saving.template.training or {}),
            "weights": _weights(learner.model) if learner.average else None,
            "optimizer": _on_cpu(learner.optimizer.state_dict()),
            "precision": learner.trainer.precision_plugin.state_dict(),
            "timeline": asdict(learner.recipe.timeline),
            "standing": asdict(self.standing),
            "losses": self.monitor.latest,
        }
        self._save("last", training)
        self._saved_at, self._saved_step = monotonic(), learner.step
