"""One way to run a checkpoint or an exported file on batches."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
import torch

from anydet.deploy.runtime.description import Description
from anydet.structures import Batch, Limits, Output
from anydet_runtime.errors import UserError

Arrays = dict[str, np.ndarray]


class Engine(ABC):
    """A trained model on its device, whatever file it came from."""

    description: Description
    device: str  # in words
    accelerated = False  # whether a device beside the CPU runs it, which gains from large batches
    full_batches = False  # whether a short batch would cost a compilation

    @abstractmethod
    def predict(self, batch: Batch) -> Output:
        """The model's output. The batch and the output are on the CPU."""


def graph_inputs(batch: Batch, description: Description) -> Arrays:
    """An exported graph's inputs. A short batch is filled by repeating its images."""
    size, inputs = description.data.batch_size, description.task.graph_inputs(batch)
    return {name: np.resize(x.numpy(), (size, *x.shape[1:])) for name, x in inputs.items()}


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
        too_many = limit > own.max_detections and not own.data.tile  # its own is then per tile
        if threshold < own.score_threshold or too_many:
            raise UserError(
                f"This export keeps {own.max_detections} detections with scores above "
                f"{own.score_threshold}. For more, export again with score_threshold= and "
                "max_detections=."
            )
        self.description = replace(own, score_threshold=threshold, max_detections=limit)

    def predict(self, batch: Batch) -> Output:
        own, count = self.description, len(batch.images)
        arrays = self.run(graph_inputs(batch, own))
        outputs = {name: torch.tensor(array[:count]) for name, array in arrays.items()}
        return own.task.output_from(outputs, own.limits)
