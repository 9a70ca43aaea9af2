"""The Python interface to a trained model."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from ..arrays import Arrays, Found
from ..engines.engine import Engine, ExportEngine
from ..engines.opening import open_export
from ..inputs.loading import ImageInput, load_image
from ..inputs.origins import Origin
from ..pictures.drawing import shrunk
from ..pictures.predictions import PICTURE_SIDE
from ..structures import Limits, Size
from .crowds import CrowdCounter
from .doubts import out_of_room, unlike_validation
from .fitting import Fitted, fit
from .prediction import Prediction

_CPU_BATCH = 8  # a larger one takes more memory there, and is no faster
_LOWEST_DEFAULT_LIMIT = 100  # a model with a lower max_detections has it from its user


def _counted(engine: Engine, given: Limits, found: Found, size: Size, complete: bool) -> Prediction:
    """The prediction of a detector, with any doubt about its count."""
    own = engine.description
    rule = own.count_rule(given.score_threshold)
    prediction = Prediction(found, size, own.classes, rule)
    is_full = given != Limits() and len(prediction) == own.max_detections
    if not complete or (is_full and prediction.scores[-1] >= min(rule.thresholds)):
        prediction.doubt = out_of_room(engine, given.max_detections is not None)
    else:
        prediction.doubt = unlike_validation(engine, size, int(prediction.counted.sum()))
    return prediction


def _of_batch(engine: Engine, given: Limits, inputs: Arrays, sizes: list[Size]) -> list[Prediction]:
    own, output = engine.description, engine.predict(inputs)
    if not own.detects:
        return [Prediction(output[n], size, own.classes) for n, size in enumerate(sizes)]
    crowds, predictions = CrowdCounter(engine, given), []
    for n, (height, width) in enumerate(inputs["sizes"].tolist()):
        found, complete = crowds.whole(inputs["images"][n], (height, width), output[n])
        found = found.resized((height, width), sizes[n])
        predictions.append(_counted(engine, given, found, sizes[n], complete))
    return predictions


def predict_images(engine: Engine, images: Sequence[Fitted], given: Limits) -> list[Prediction]:
    """Run up to a batch of images. Each goes on its own canvas, as in validation.

    `given` are the limits that the user has set, and that `engine` was opened with.
    """
    if (stored := engine.description.max_detections or 0) < _LOWEST_DEFAULT_LIMIT:
        given = given._replace(max_detections=stored or None)
    by_canvas, predictions = defaultdict(list), {}
    for n, image in enumerate(images):
        if image.whole:
            found, complete = CrowdCounter(engine, given).by_tiles(image.whole)
            predictions[n] = _counted(engine, given, found, image.size, complete)
        else:
            by_canvas[image.inputs["images"].shape].append(n)
    for members in by_canvas.values():
        names, sizes = images[0].inputs, [images[n].size for n in members]
        inputs = {name: np.concatenate([images[n].inputs[name] for n in members]) for name in names}
        predictions.update(zip(members, _of_batch(engine, given, inputs, sizes), strict=True))
    return [predictions[n] for n in range(len(images))]


def batch_size_of(engine: Engine, wanted: int | None) -> int:
    """The images to hold at once. An export takes the batch size that it was made with."""
    own = engine.description.batch_size
    if engine.description.preprocessing.tile:  # one image makes many batches
        return 1
    if isinstance(engine, ExportEngine):
        return own
    return wanted or (own if engine.accelerated else min(own, _CPU_BATCH))


class Predictor:
    """An exported model, from its `model.onnx` or `model.xml`. Bad input raises `UserError`.

    Args:
        device: for ONNX, a provider such as "cuda"; for OpenVINO, "CPU", "GPU" or "NPU"
        precision: "fp32", which is the default, "bf16", "fp16" or "auto"
        score_threshold, max_detections: replace a detector's own; an export's can only tighten.
            With a threshold, a prediction has one detection for each object. "auto" is each
            class's best one from training, or else 0.3
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: str | None = None,
        score_threshold: float | Literal["auto"] | None = None,
        max_detections: int | None = None,
    ) -> None:
        self._objects_only = score_threshold is not None
        threshold = None if score_threshold == "auto" else score_threshold
        self._limits = Limits(threshold, max_detections)
        self._engine = self._open(os.fspath(path), device, precision)

    def _open(self, place: str, device: str, precision: str | None) -> Engine:
        engine = open_export(Path(place).expanduser(), device, precision or "fp32")
        engine.tighten(self._limits)
        return engine

    @property
    def device(self) -> str:
        """What really runs the model, in words."""
        return self._engine.device

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each label."""
        return self._engine.description.classes.names

    @property
    def keypoint_names(self) -> tuple[str, ...]:
        """The name of each point. A model without keypoints has none."""
        return self._engine.description.classes.point_names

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
        loaded = map(self._load, images)
        while batch := list(islice(loaded, batch_size_of(self._engine, batch_size))):
            found = predict_images(self._engine, [fitted for fitted, _, _ in batch], self._limits)
            for each, (_, origin, copy) in zip(found, batch, strict=True):
                each._origin = origin
                if copy:  # only now, or the later images of a batch would displace the first
                    origin.keep(copy)
                yield each.objects() if self._objects_only else each

    def _load(self, source: ImageInput) -> tuple[Fitted, Origin, Image.Image | None]:
        """An image for the model, and for drawing its origin and, unless it is a file, a copy."""
        own = self._engine.description
        image = load_image(source, *own.pixel_values)
        origin = Origin(source, image, own.pixel_values)
        return fit(image, own), origin, None if origin.file else shrunk(image, PICTURE_SIDE)
