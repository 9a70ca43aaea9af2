"""One way to run a checkpoint or an exported file on batches."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anydet.deploy.description import Description
from anydet.errors import UserError
from anydet.structures import Batch, DetectionBatch, Detections

Output = Detections | Tensor  # or a classifier's probabilities [B, K]
Arrays = dict[str, np.ndarray]


class Engine(ABC):
    description: Description
    device: str  # in words

    @abstractmethod
    def __call__(self, batch: Batch) -> Output:
        """Both sides are on the CPU."""


def graph_inputs(batch: Batch, batch_size: int) -> Arrays:
    """Return an exported graph's inputs. A short batch is filled by repeating its images."""
    arrays = {"images": batch.images.permute(0, 2, 3, 1).numpy()}
    if isinstance(batch, DetectionBatch):
        arrays["sizes"] = batch.sizes.numpy()
    return {name: np.resize(x, (batch_size, *x.shape[1:])) for name, x in arrays.items()}


class ExportEngine(Engine):
    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays: ...

    def tighten(self, score_threshold: float | None, max_detections: int | None) -> None:
        """Report less than the file does. What it has dropped cannot be brought back."""
        own = self.description
        if own.score_threshold is None or own.max_detections is None:
            return
        threshold = own.score_threshold if score_threshold is None else score_threshold
        limit = max_detections or own.max_detections
        if threshold < own.score_threshold or limit > own.max_detections:
            raise UserError(
                f"This export keeps {own.max_detections} detections with scores above "
                f"{own.score_threshold}. For more, export again with score_threshold= and "
                "max_detections=."
            )
        self.description = replace(own, score_threshold=threshold, max_detections=limit)

    def __call__(self, batch: Batch) -> Output:
        arrays = self.run(graph_inputs(batch, self.description.data.batch_size))
        out = {name: torch.tensor(array[: len(batch.images)]) for name, array in arrays.items()}
        if "boxes" not in out:
            return out["scores"]
        count = out["count"].clamp(max=self.description.max_detections)
        valid = torch.arange(out["scores"].shape[1]) < count[:, None]
        valid &= ~(out["scores"] <= (self.description.score_threshold or 0))  # a NaN must show
        return Detections(out["boxes"], out["scores"], out["labels"], valid, out.get("masks"))
