"""Keeping the best checkpoint, and stopping when no better one comes."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
from lightning.pytorch import Callback, LightningModule, Trainer

from anydet.evaluation.coco_scores import Scores
from anydet.storage.atomic import move, replacing
from anydet.training.callbacks.checkpointing import write_checkpoint
from anydet.training.module import TrainingModule

_OUTPUTS = ".best_outputs"  # in the run's folder, so that a resumed run can report on them too


@dataclass
class BestScore:
    """The state of `BestCheckpoint`."""

    best_score: float | None = None
    best_step: int = 0
    validations_since_best: int = 0
    validated_step: int = 0


class BestCheckpoint(Callback):
    """Writes `best.ckpt` at each validation whose monitored metric is the best so far."""

    def __init__(self, module: TrainingModule, path: Path) -> None:
        self.module, self.path, self.state = module, path, BestScore()

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.state)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state = BestScore(**state_dict)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.module.scores_count:
            return
        state, score = self.state, self.module.score
        if state.best_score is None and state.best_step:  # it was the best on other images
            self.module.ranks.on_rank_zero(self._set_aside)
        improved = state.best_score is None or score > state.best_score
        state.validations_since_best = 0 if improved else state.validations_since_best + 1
        state.validated_step = trainer.global_step
        if improved or score == state.best_score:  # of two equals, the one that trained longer
            state.best_score, state.best_step = score, trainer.global_step
            write_checkpoint(self.module, self.path, resumable=False)
            self.module.ranks.on_rank_zero(self._keep_outputs)

    def _set_aside(self) -> None:
        former = self.path.with_stem(f"best_of_step_{self.state.best_step}")
        if self.path.exists() and not former.exists():
            move(self.path, former)

    def _stamp(self) -> str:
        return f"{self.state.best_step} {self.module.evaluator.index.fingerprint()}"

    def _keep_outputs(self) -> None:
        content = msgspec.msgpack.encode(
            (self._stamp(), self.module.scores, self.module.evaluator.outputs)
        )
        with suppress(OSError), replacing(self.path.parents[1] / _OUTPUTS) as file:
            file.write(content)

    def validation(self) -> tuple[Scores, dict[int, Any]] | None:
        """The best checkpoint's scores and outputs, unless the validation set has changed since."""
        with suppress(OSError, msgspec.DecodeError):
            stamp, scores, outputs = msgspec.msgpack.decode(
                (self.path.parents[1] / _OUTPUTS).read_bytes()
            )
            return (scores, outputs) if stamp == self._stamp() else None
        return None

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Without validation, the latest weights count as the best."""
        step, module = trainer.global_step, self.module
        due = module.recipe.timeline.validates_at(step) or trainer.should_stop
        if due and module.ends_step(args[3]) and not trainer.enable_validation:
            write_checkpoint(module, self.path, resumable=False)


class StopWithoutProgress(Callback):
    """Stops the run after `patience` validations in a row without a better score."""

    def __init__(self, best: BestCheckpoint, patience: int) -> None:
        self.best, self.patience = best, patience

    def _check(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.best.state.validations_since_best >= self.patience

    on_fit_start = on_validation_end = _check
