"""Running a model over a split, and scoring it."""

from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from time import perf_counter
from typing import Any, Protocol

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import LightningModule
from PIL import Image

from anydet.batches.arrays import as_batch, as_found, stacked
from anydet.batches.transforms.tiles import WholeImages
from anydet.datasets.settings import DataSettings
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.hardware.distributed.ranks import Ranks
from anydet.structures import Batch
from anydet_runtime.arrays import Arrays, Found
from anydet_runtime.predict.by_tiles import TiledDetector


class Predicts(Protocol):
    """A `Model`, or an engine `OnBatches`."""

    def predict(self, batch: Any) -> Any:
        """The output for a batch."""


class ValidationModule(LightningModule):
    """The one validation loop: during training, and for checkpoints and exports.

    After a pass, `scores` is on every rank, and the evaluator's outputs are on the first.
    """

    def __init__(
        self,
        model: Predicts,
        evaluator: Evaluator,
        ranks: Ranks,
        data: DataSettings,
        split: str = "val",
    ) -> None:
        super().__init__()
        self.data = data
        self.model, self.evaluator, self.ranks, self.split = model, evaluator, ranks, split
        self.scores: Scores = {}
        self.milliseconds_per_image = self._started = 0.0  # from its file to its encoded result
        self._encoder = ThreadPoolExecutor(1)
        self._encoding: Future[None] | None = None

    @property
    def evaluated(self) -> Predicts:
        """What makes the predictions."""
        return self.model

    @property
    def score(self) -> float:
        """The monitored metric of the latest pass: mask AP, box AP or top-1."""
        return self.scores.get(f"{self.split}/{self.evaluator.monitored}") or 0.0

    def on_validation_epoch_start(self) -> None:
        self.evaluator.outputs, self._started = {}, perf_counter()

    def validation_step(self, batch: Batch | WholeImages, batch_idx: int) -> Any:
        if not isinstance(batch, WholeImages):
            return self.evaluated.predict(batch)
        rules, size, limit = self.data.preprocessing, self.data.batch_size, self.evaluator.limit
        full_batches = self.device.type == "xla"
        detector = TiledDetector(self._on_device, rules, size, limit, full_batches)
        found = []
        for image, (height, width) in zip(batch.images, batch.sizes.tolist(), strict=True):
            if image is None:  # padding
                image, height, width = Image.new("RGB", (1, 1)), 1, 1
            found.append(detector.in_image(image, (height, width)))
        return stacked(found)

    def _on_device(self, inputs: Arrays) -> Found:
        output = self.evaluated.predict(move_data_to_device(as_batch(inputs), self.device))
        return as_found(move_data_to_device(output, "cpu"))

    def on_validation_batch_end(self, outputs: Any, batch: Batch, *_: int) -> None:
        """Beside an accelerator, a thread pastes and encodes masks while the next batch runs."""
        if self.device.type == "cpu":
            self.evaluator.add(batch, outputs)
            return
        without_pixels = batch._replace(images=torch.empty(0))
        on_host = move_data_to_device((without_pixels, outputs), "cpu")
        self._finish_encoding()  # so that at most one batch waits
        self._encoding = self._encoder.submit(self.evaluator.add, *on_host)

    def _finish_encoding(self) -> None:
        encoding, self._encoding = self._encoding, None
        if encoding:
            encoding.result()

    def on_validation_epoch_end(self) -> None:
        self._finish_encoding()
        images = max(1, len(self.evaluator.outputs))
        self.milliseconds_per_image = 1000 * (perf_counter() - self._started) / images
        parts = self.ranks.gather(self.evaluator.outputs)
        self.evaluator.outputs = dict(chain.from_iterable(part.items() for part in parts))
        scores = self.ranks.broadcast(self.evaluator.score() if parts else {})
        self.scores = {f"{self.split}/{name}": value for name, value in scores.items()}
        # `val/score` has one name for every task. On the CPU, a score costs the device nothing.
        for name, value in (self.scores | {f"{self.split}/score": self.score}).items():
            if value is not None:
                self.log(name, torch.tensor(value), logger=False)
