"""The Python interface to a trained model."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import torch

from anydet.deploy.runtime.engine import Engine, ExportEngine
from anydet.deploy.runtime.inputs import Fitted, ImageInput, fit, load_image
from anydet.deploy.runtime.opening import open_engine
from anydet.deploy.runtime.prediction import Prediction
from anydet.evaluation.by_tiles import TiledDetector
from anydet.structures import LabelMap, Limits

USUAL_THRESHOLD = 0.3  # for a model that has none of its own


def _by_tiles(detector: TiledDetector, image: Fitted, classes: LabelMap) -> Prediction:
    assert image.whole
    return Prediction(detector.in_image(image.whole, image.size), image.size, classes)


def predict_images(engine: Engine, images: Sequence[Fitted]) -> list[Prediction]:
    """Run up to a batch of images. Each goes on its own canvas, as in validation."""
    own, by_canvas, predictions = engine.description, defaultdict(list), {}
    task, rules = own.task, own.data.preprocessing
    if rules.tile and own.max_detections:
        detector = TiledDetector(
            engine.predict, rules, own.data.batch_size, own.max_detections, engine.full_batches
        )
        return [_by_tiles(detector, image, own.classes) for image in images]
    for n, image in enumerate(images):
        by_canvas[image.inputs["images"].shape].append(n)
    for members in by_canvas.values():
        batch = task.batch_from(
            {
                name: torch.cat([images[n].inputs[name] for n in members])
                for name in images[0].inputs
            }
        )
        output = engine.predict(batch)
        for slot, n in enumerate(members):
            found = task.of_image(batch, output, slot, images[n].size)
            predictions[n] = Prediction(found, images[n].size, own.classes)
    return [predictions[n] for n in range(len(images))]


def batch_size_of(engine: Engine, wanted: int | None) -> int:
    """The images to hold at once. An export takes the batch size that it was made with."""
    own = engine.description.data.batch_size
    if engine.description.data.tile:  # one image makes many batches
        return 1
    return own if isinstance(engine, ExportEngine) else wanted or own


class Predictor:
    """A trained model, from a checkpoint, a `model.onnx` or a `model.xml`.

    Bad input raises `anydet.UserError`.

    Args:
        device: for a checkpoint, an accelerator such as "xpu"; for ONNX, a provider such as
            "cuda" or "directml"; for OpenVINO, "CPU", "GPU" or "NPU"
        precision: "fp32", "bf16", "fp16" or "auto"
        score_threshold, max_detections: replace a detector's own; an export's can only tighten.
            The threshold "auto" is each class's best one from training, or else 0.3
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: str = "fp32",
        score_threshold: float | Literal["auto"] | None = None,
        max_detections: int | None = None,
    ) -> None:
        file = Path(path).expanduser()
        self._auto = score_threshold == "auto"
        limits = Limits(None if score_threshold == "auto" else score_threshold, max_detections)
        self._engine = open_engine(file, device, precision, limits)

    @property
    def device(self) -> str:
        """What really runs the model, in words."""
        return self._engine.device

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each label."""
        return self._engine.description.classes.names

    @property
    def thresholds(self) -> dict[str, float] | None:
        """Each class's score threshold with the best F1 in validation; None if it has none."""
        return self._engine.description.thresholds_by_name

    def predict(self, image: ImageInput) -> Prediction:
        """`image` is a path, a file's bytes, a PIL image, or uint8 [height, width, 3] in RGB."""
        return next(self.predict_many([image]))

    def predict_many(
        self, images: Iterable[ImageInput], batch_size: int | None = None
    ) -> Iterator[Prediction]:
        """Yield a prediction per image, in order, holding one batch at a time."""
        if isinstance(images, str | bytes):
            raise TypeError("predict_many takes several images; predict takes one")
        own = self._engine.description
        loaded = (fit(load_image(image, own.data), own) for image in images)
        while batch := list(islice(loaded, batch_size_of(self._engine, batch_size))):
            for each in predict_images(self._engine, batch):
                yield each.above(self.thresholds or USUAL_THRESHOLD) if self._auto else each
