"""One way to run a checkpoint or an exported file on batches."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from ..arrays import Arrays, Found
from ..errors import UserError
from ..structures import Limits
from .description import Description


class Engine(ABC):
    """A trained model on its device, whatever file it came from."""

    description: Description
    device: str  # in words
    accelerated = False  # whether a device beside the CPU runs it, which gains from large batches
    full_batches = False  # whether a short batch would cost a compilation

    @abstractmethod
    def predict(self, inputs: Arrays) -> Found:
        """The model's output [B, ...] for up to a batch of images."""


def filled(inputs: Arrays, size: int) -> Arrays:
    """A batch of `size` images. A short one is filled by repeating them."""
    return {
        k: x if len(x) == size else np.resize(x, (size, *x.shape[1:])) for k, x in inputs.items()
    }


class ExportEngine(Engine):
    """An exported file in its runtime."""

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """The graph's outputs, by name."""

    def tighten(self, limits: Limits) -> None:
        """Report less than the file does. What it has dropped cannot be brought back."""
        own, (score_threshold, max_detections) = self.description, limits
        if own.score_threshold is None or own.max_detections is None:
            return
        threshold = own.score_threshold if score_threshold is None else score_threshold
        limit = max_detections or own.max_detections
        too_many = limit > own.max_detections and not own.preprocessing.tile  # or per tile
        if threshold < own.score_threshold or too_many:
            raise UserError(
                f"This export keeps {own.max_detections} detections with scores above "
                f"{own.score_threshold}. For more, export again with score_threshold= and "
                "max_detections=."
            )
        self.description = replace(own, score_threshold=threshold, max_detections=limit)

    def predict(self, inputs: Arrays) -> Found:
        own, images = self.description, len(inputs["images"])
        found = Found(**self.run(filled(inputs, own.batch_size)))[:images]
        if not own.detects:
            return found
        slots = np.arange(found.scores.shape[1])
        valid = slots < found.count.clip(max=own.max_detections or len(slots))[:, None]
        valid &= ~(found.scores <= (own.score_threshold or 0))  # a NaN must show
        return found.replace(valid=valid, count=None)
