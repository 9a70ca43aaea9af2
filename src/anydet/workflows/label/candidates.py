"""One pass over the photos and frames to choose from, which keeps a few numbers of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from anydet.console.meter import Meter
from anydet.datasets.splits.near_duplicates import thumbnail, without_repeats
from anydet.deploy.prelabels.label_order import uncertainty
from anydet.workflows.label.embedding import BATCH_SIZE, SIZE, Embedder, as_input
from anydet_runtime.engines.engine import Engine
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.predict.fitting import Fitted, fit
from anydet_runtime.predict.predictor import batch_size_of, predict_images
from anydet_runtime.predict.sources import PixelValues, Source
from anydet_runtime.structures import Limits

T = TypeVar("T")

_BLANK = 12  # grey levels between the darkest and the brightest pixel, once noise is averaged out


class Candidate(NamedTuple):
    """A photo, a page or a frame, with a model's view of it if there is a model."""

    name: str  # its file's path within the source
    number: int | None = None  # of a page or a frame
    doubt: float | None = None
    objects: int | None = None


class _Reduced(NamedTuple):
    candidate: Candidate
    image: Image.Image  # the embedder's input
    thumbnail: np.ndarray
    fitted: Fitted | None = None  # the model's input


def _reduced(candidate: Candidate, image: Image.Image, fitted: Fitted | None = None) -> _Reduced:
    small = as_input(image)
    return _Reduced(candidate, small, np.frombuffer(thumbnail(small), np.uint8), fitted)


def _differs(ours: np.ndarray, earlier: np.ndarray) -> bool:
    return bool(list(without_repeats(np.stack((earlier, ours)), np.array([1]), known=1)))


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def _with_doubts(images: Iterable[_Reduced], engine: Engine) -> Iterator[_Reduced]:
    own = engine.description
    thresholds = dict(zip(own.classes.names, own.count_rule().thresholds, strict=True))
    for batch in _batches(images, batch_size_of(engine, None)):
        predictions = predict_images(engine, [x.fitted for x in batch if x.fitted], Limits())
        for each, prediction in zip(batch, predictions, strict=True):
            doubt, objects = uncertainty(prediction.to_coco(), thresholds), prediction.counted.sum()
            candidate = each.candidate._replace(doubt=doubt, objects=int(objects))
            yield each._replace(candidate=candidate, fitted=None)


@dataclass
class Survey:
    """The labelled images, and after them the candidates.

    Attributes:
        features, thumbnails: of both, in batches
        images: how many the source has given, of which the `blank` ones are no candidates
    """

    embed: Embedder
    candidates: list[Candidate] = field(default_factory=list)
    features: list[np.ndarray] = field(default_factory=list)
    thumbnails: list[np.ndarray] = field(default_factory=list)
    labelled: int = 0
    images: int = 0
    blank: int = 0

    def _add(self, images: Iterable[_Reduced]) -> list[Candidate]:
        added = []
        for batch in _batches(images, BATCH_SIZE):
            self.features.append(self.embed([each.image for each in batch]))
            self.thumbnails.append(np.stack([each.thumbnail for each in batch]))
            added += [each.candidate for each in batch]
        return added

    def add_labelled(self, images: Iterable[Image.Image]) -> None:
        """Take in the images that need no choosing. They come first."""
        self.labelled += len(self._add(_reduced(Candidate(""), image) for image in images))

    def _worth_a_look(self, images: Iterable[_Reduced]) -> Iterator[_Reduced]:
        """Without blank images, and frames that repeat the last one kept, as most of a video do."""
        name, last = "", np.empty(0)
        for each in images:
            self.images += 1
            if np.ptp(each.image.getextrema(), axis=1).max() < _BLANK:
                self.blank += 1
            elif each.candidate.name != name or _differs(each.thumbnail, last):
                name, last = each.candidate.name, each.thumbnail
                yield each

    def add_source(
        self, source: Source, values: PixelValues, engine: Engine | None, meter: Meter
    ) -> None:
        """Take in the candidates. With an `engine`, its model looks at each."""

        def prepare(name: str, frame: Frame) -> tuple[_Reduced, tuple[float, str]]:
            fitted = fit(frame.image, engine.description) if engine else None
            reduced = _reduced(Candidate(name, frame.number), frame.image, fitted)
            return reduced, source.progress(name, frame)

        def read() -> Iterator[_Reduced]:
            for each, progress in source.images(prepare, values, None if engine else SIZE):
                meter.update(*progress)
                yield each

        images = self._worth_a_look(read())
        self.candidates += self._add(_with_doubts(images, engine) if engine else images)
