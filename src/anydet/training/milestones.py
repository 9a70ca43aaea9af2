"""What happens between steps: validation, checkpoints and stopping early."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from anydet.models.base import Model
from anydet.training.checkpoints import Checkpoint, save_checkpoint
from anydet.training.learner import Learner
from anydet.training.monitor import LossMonitor, diverged


@dataclass
class Standing:
    """The validation history that a run's decisions rest on."""

    best_score: float | None = None
    best_step: int = 0
    validations_since_best: int = 0
    validated_step: int = 0


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.detach().cpu() if isinstance(value, Tensor) else value


def _weights(model: Model) -> dict[str, Tensor]:
    return _on_cpu(model.state_dict())


class Milestones(Callback):
    """`template` is a checkpoint without weights. `folder` is None on all ranks but the first."""

    def __init__(
        self,
        learner: Learner,
        monitor: LossMonitor,
        template: Checkpoint,
        folder: Path | None,
        save_every: int | None = None,
        patience: int | None = None,
    ) -> None:
        self.learner, self.monitor, self.template, self.folder = learner, monitor, template, folder
        self.save_every, self.patience = save_every, patience
        self.standing = Standing()
        self._stops_now = False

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

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step, timeline = self.learner.step, self.learner.recipe.timeline
        ends_step = self.learner.ends_step(batch_idx)
        validates = ends_step and timeline.validates_at(step)
        # Lightning validates after each batch whose count is a multiple of this.
        trainer.val_check_batch = 1 if validates else batch_idx + 2
        if validates or (ends_step and self.save_every and step % self.save_every == 0):
            self.monitor.flush()
            # Before validation too, which can take long and can fail.
            self.save_last()
            if validates and not trainer.enable_validation:
                self._save("best", self._checkpoint())
            self.monitor.restart_clock()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stops_now = trainer.should_stop  # as trainer.max_time does, after one more validation
        self.monitor.flush()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.owes_validation:  # a sanity check, or a finished run's
            return
        learner, standing = self.learner, self.standing
        for logger in trainer.loggers:
            defined = {name: value for name, value in learner.scores.items() if value is not None}
            logger.log_metrics(defined, learner.step)
        score = learner.scores[f"val/{learner.evaluator.headline}"] or 0.0
        improved = standing.best_score is None or score > standing.best_score
        standing.validations_since_best = 0 if improved else standing.validations_since_best + 1
        standing.validated_step = learner.step
        if improved or score == standing.best_score:  # of two equals, the one that trained longer
            standing.best_score, standing.best_step = score, learner.step
            self._save("best", self._checkpoint())
        self.save_last()
        trainer.should_stop |= self.out_of_patience
        self.monitor.restart_clock()

    def _checkpoint(self) -> Checkpoint:
        weights, step = _weights(self.learner.evaluated), self.learner.step
        # The last update can spoil the weights before any loss has shown it.
        if not all(torch.isfinite(tensor).all() for tensor in weights.values()):
            raise diverged(f"The weights are not finite after step {step}.")
        return replace(self.template, state_dict=weights, global_step=step)

    def _save(self, name: str, checkpoint: Checkpoint) -> None:
        if self.folder:
            save_checkpoint(checkpoint, self.folder / f"{name}.ckpt")

    def save_last(self) -> None:
        learner = self.learner
        training = {
            "weights": _weights(learner.model) if learner.average else None,
            "optimizer": _on_cpu(learner.optimizer.state_dict()),
            "precision": learner.trainer.precision_plugin.state_dict(),
            "timeline": asdict(learner.recipe.timeline),
            "standing": asdict(self.standing),
            "losses": self.monitor.latest,
        }
        self._save("last", replace(self._checkpoint(), training=training))
