"""Between torch's batches and outputs, and the runtime's arrays. On a CPU nothing is copied."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anydet.structures import (
    Batch,
    ClassificationBatch,
    DetectionBatch,
    Detections,
    Output,
    slotted,
)
from anydet_runtime.arrays import Arrays, Found
from anydet_runtime.engines.engine import Engine


def as_batch(inputs: Mapping[str, Any], rows: Sequence[int] | None = None) -> Batch:
    """A graph's inputs, as arrays or as tensors, as the batch that a model takes."""
    images = torch.as_tensor(inputs["images"]).permute(0, 3, 1, 2)
    places = torch.arange(len(images)) if rows is None else torch.tensor(rows)
    if "sizes" in inputs:
        return DetectionBatch(images, torch.as_tensor(inputs["sizes"]), places)
    return ClassificationBatch(images, places)


def as_inputs(batch: Batch) -> Arrays:
    """The inverse of `as_batch`."""
    inputs = {"images": batch.images.permute(0, 2, 3, 1).numpy()}
    return inputs | ({"sizes": batch.sizes.numpy()} if isinstance(batch, DetectionBatch) else {})


def fields_of(output: Output) -> dict[str, Tensor]:
    """A model's output by name. A classifier's probabilities are its `scores`."""
    return slotted(output) if isinstance(output, Detections) else {"scores": output}


def as_found(output: Output) -> Found:
    """A model's output, from any device, in float32. Under autocast a model may give bf16."""
    fields = {k: x.float() if x.is_floating_point() else x for k, x in fields_of(output).items()}
    return Found(**{name: field.numpy(force=True) for name, field in fields.items()})


def as_output(found: Found) -> Output:
    """The inverse of `as_found`."""
    fields = {name: torch.from_numpy(field) for name, field in vars(found).items()}
    return Detections(**fields) if "boxes" in found else fields["scores"]


def stacked(images: Sequence[Found]) -> Detections:
    """The detections [N] of each image, padded to [B, D]."""

    def padded(name: str) -> Tensor:
        return pad_sequence([torch.from_numpy(vars(x)[name]) for x in images], batch_first=True)

    return Detections(**{name: padded(name) for name in vars(images[0])})


class OnBatches(NamedTuple):
    """An engine in the place of a model."""

    engine: Engine

    def predict(self, batch: Batch) -> Output:
        """The output for a batch. Both are on the CPU."""
        return as_output(self.engine.predict(as_inputs(batch)))
