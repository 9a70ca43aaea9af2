"""The Python interface to a trained model."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

import torch

from anydet.datasets.canvases import Size
from anydet.deploy.runtime.crowds import CrowdCounter
from anydet.deploy.runtime.doubts import out_of_room, unlike_validation
from anydet.deploy.runtime.engine import Engine, ExportEngine
from anydet.deploy.runtime.inputs import Fitted, fit
from anydet.deploy.runtime.opening import open_engine
from anydet.deploy.runtime.prediction import Prediction
from anydet.evaluation.coco_results import at_original_size
from anydet.structures import Batch, DetectionBatch, Detections, Limits
from anydet.weights.folders import model_file
from anydet_runtime.inputs.loading import ImageInput, load_image

_CPU_BATCH = 8  # a larger one takes more memory there, and is no faster
_LOWEST_DEFAULT_LIMIT = 100  # a model with a lower max_detections has it from its user


def _counted(
    engine: Engine, given: Limits, found: Detections, size: Size, complete: bool
) -> Prediction:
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


def _of_batch(engine: Engine, given: Limits, batch: Batch, sizes: list[Size]) -> list[Prediction]:
    output, predictions = engine.predict(batch), []
    if not isinstance(output, Detections):
        classes = engine.description.classes
        return [Prediction(output[n], size, classes) for n, size in enumerate(sizes)]
    assert isinstance(batch, DetectionBatch)
    crowds = CrowdCounter(engine, given)
    for n, (height, width) in enumerate(batch.sizes.tolist()):
        found, complete = crowds.whole(batch.images[n], (height, width), output.of_image(n))
        found = at_original_size(found, (height, width), sizes[n])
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
        inputs = {name: torch.cat([images[n].inputs[name] for n in members]) for name in names}
        batch = engine.description.task.batch_from(inputs)
        predictions.update(zip(members, _of_batch(engine, given, batch, sizes), strict=True))
    return [predictions[n] for n in range(len(images))]


def batch_size_of(engine: Engine, wanted: int | None) -> int:
    """The images to hold at once. An export takes the batch size that it was made with."""
    own = engine.description.data.batch_size
    if engine.description.data.tile:  # one image makes many batches
        return 1
    if isinstance(engine, ExportEngine):
        return own
    return wanted or (own if engine.accelerated else min(own, _CPU_BATCH))


class Predictor:
    """A trained model, from a checkpoint, a `model.onnx`, a `model.xml`, or the folder of one.

    Bad input raises `anydet.UserError`.

    Args:
        device: for a checkpoint, an accelerator such as "xpu"; for ONNX, a provider such as
            "cuda" or "directml"; for OpenVINO, "CPU", "GPU" or "NPU"
        precision: "fp32", "bf16", "fp16" or "auto". By default a checkpoint on a GPU runs as it
            was validated, and all else in fp32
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
        self._engine = open_engine(model_file(path), device, precision, self._limits)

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
        loaded = (fit(load_image(image, *own.data.pixel_values), own) for image in images)
        while batch := list(islice(loaded, batch_size_of(self._engine, batch_size))):
            for each in predict_images(self._engine, batch, self._limits):
                yield each.objects() if self._objects_only else each
