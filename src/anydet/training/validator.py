"""Running a model over a split, and scoring it."""

from itertools import chain
from typing import Any

from lightning.pytorch import LightningModule

from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.hardware.ranks import Ranks
from anydet.models.base import Model
from anydet.structures import Batch


class Validator(LightningModule):
    """After a pass, `scores` is on every rank, and the evaluator's outputs are on the first."""

    def __init__(
        self, model: Model, evaluator: Evaluator, ranks: Ranks, split: str = "val"
    ) -> None:
        super().__init__()
        self.model, self.evaluator, self.ranks, self.split = model, evaluator, ranks, split
        self.scores: Scores = {}

    @property
    def evaluated(self) -> Model:
        return self.model

    def on_validation_epoch_start(self) -> None:
        self.evaluator.outputs = {}

    def validation_step(self, batch: Batch, batch_idx: int) -> Any:
        return self.evaluated.predict(batch)

    def on_validation_batch_end(self, outputs: Any, batch: Batch, *_: int) -> None:
        self.evaluator.add(batch, outputs)

    def on_validation_epoch_end(self) -> None:
        parts = self.ranks.gather(self.evaluator.outputs)
        self.evaluator.outputs = dict(chain.from_iterable(part.items() for part in parts))
        scores = self.ranks.share(self.evaluator.score() if parts else {})
        self.scores = {f"{self.split}/{name}": value for name, value in scores.items()}
