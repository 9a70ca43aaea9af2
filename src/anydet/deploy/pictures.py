"""Each photo or page with its detections drawn in, and each film as an annotated video."""

import math
import os
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anydet.storage.atomic import replacing
from anydet.storage.cache import short_hash
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.inputs.backlog import Backlog
from anydet_runtime.inputs.path_lengths import check_length
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.outputs.predicted import Predicted, Writer
from anydet_runtime.pictures.overlays import draw_overlay
from anydet_runtime.pictures.predictions import draw_results, threshold_caption
from anydet_runtime.skeleton import Skeleton

_LONGEST_NAME = 220  # in bytes; a disk allows 255, and suffixes are still to come
_DRAWING_PIXELS = 7_000_000
# The next preset, or a rate that adapts, takes several times as long, which a small model feels.
_ENCODER = {"preset": "ultrafast", "qp": "26"}
# In fragments of 2 s, which a player opens after a kill too. Closing makes it an ordinary file.
_MUXER = {"movflags": "hybrid_fragmented", "frag_duration": "2000000", "flush_packets": "1"}
_TICKS = 1000  # of a video's clock, in a second


def free_path(path: Path, suffixes: tuple[str, ...], pending: Container[str] = ()) -> Path:
    """A path near this one that is not taken, and has one of the `suffixes`, or else the first.

    `pending` has the casefolded paths that are still to be written.
    """
    if len(name := os.fsencode(path.name)) > _LONGEST_NAME:
        path = path.with_name(f"{name[:190].decode('utf-8', 'ignore')}-{short_hash(name)}")
    # The old suffix stays in the name, so that a.png and a.jpg do not meet.
    while path.suffix.lower() not in suffixes or str(path).casefold() in pending or path.exists():
        path = path.with_name(f"{path.name}{suffixes[0]}")
    check_length(path, "Choose a shorter output_dir, or set pictures=false")
    return path


class _Video:
    """An H.264 file whose frames keep their times."""

    def __init__(self, path: Path, height: int, width: int) -> None:
        try:
            import av
        except ImportError as error:
            raise UserError(f"{path} needs `pip install av`, or set pictures=false.") from error

        self._reformatter = av.video.reformatter.VideoReformatter()
        self.path, self._open, self._tick = path, ExitStack(), -1
        file = self._open.enter_context(path.open("wb", buffering=0))
        self._container = self._open.enter_context(av.open(file, "w", "mp4", _MUXER))
        self._stream: Any = self._container.add_stream("libx264", options=_ENCODER)
        self._stream.width, self._stream.height = width + width % 2, height + height % 2
        self._stream.pix_fmt, self._stream.codec_context.time_base = "yuv420p", Fraction(1, _TICKS)
        self._stream.thread_type = "FRAME"  # x264 then takes a frame without waiting for the last

    def add(self, pixels: np.ndarray, time: float) -> None:
        from av import VideoFrame

        frame = self._reformatter.reformat(
            VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            self._stream.width,
            self._stream.height,
            "yuv420p",
            interpolation="POINT",
            threads=1,
        )
        frame.pts = self._tick = max(round(time * _TICKS), self._tick + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._open:
            self._container.mux(self._stream.encode())


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{path} cannot be written: {error.strerror or first_line(error)}. Choose another "
            "output_dir, or set pictures=false."
        ) from error


class _Drawn(NamedTuple):
    """A picture that has been saved, or a video's RGB `pixels`, which are encoded in their turn."""

    path: Path
    pixels: np.ndarray | None = None
    time: float = 0.0


class Pictures(Writer):
    """Draws each image's objects, or if there is a `threshold`, the results that reach that.

    Threads draw and compress the pictures, so that the model need not wait for them. A video
    ends after `most_seconds`.
    """

    def __init__(
        self,
        folder: Path,
        thresholds: Mapping[str, float],
        threshold: float | None,
        skeleton: Skeleton | None = None,
        most_seconds: float = math.inf,
    ) -> None:
        self._most_seconds = most_seconds
        self.folder, self.threshold, self.skeleton = folder, threshold, skeleton
        self.names = list(thresholds)
        used = list(thresholds.values()) if threshold is None else [threshold]
        self.caption = threshold_caption(used)
        self.drawn = 0
        self._backlog = Backlog[_Drawn](_DRAWING_PIXELS)
        self._pending, self._path = set[str](), folder
        self._video: _Video | None = None

    def _draw(self, predicted: Predicted, shown: list[Result], path: Path) -> _Drawn:
        image, time = predicted.frame.image, predicted.frame.time
        if overlay := predicted.overlay:
            seen = [x for x in overlay.sightings if x.entry["score"] >= (self.threshold or 0)]
            picture = draw_overlay(
                image, overlay._replace(sightings=seen), predicted.size, self.caption, self.skeleton
            )
        else:
            picture = draw_results(
                image, shown, predicted.size, self.names, self.caption, self.skeleton
            )
        if time is None:
            with _writing(path), replacing(path) as file:
                picture.save(file, "JPEG", quality=90)
            return _Drawn(path)
        return _Drawn(path, np.asarray(picture), time)

    def _finish(self, drawn: _Drawn) -> None:
        path, pixels, time = drawn
        with _writing(path):
            if self._video and self._video.path != path:
                self._close_video()
            if pixels is not None:
                self._video = self._video or _Video(path, *pixels.shape[:2])
                self._video.add(pixels, time)
        self._pending.discard(str(path).casefold())

    def _reserve(self, predicted: Predicted) -> Path:
        number, time = predicted.frame.number, predicted.frame.time
        path = self.folder / predicted.name
        if time is None and number is not None:
            path = path.with_name(f"{path.name}_{number:06d}")
        with _writing(path):
            path = free_path(path, (".jpg", ".jpeg") if time is None else (".mp4",), self._pending)
            path.parent.mkdir(parents=True, exist_ok=True)
        self._pending.add(str(path).casefold())
        return path

    def add(self, predicted: Predicted) -> None:
        shown, (image, number, time, *_) = predicted.objects, predicted.frame
        if (time or 0) > self._most_seconds:
            self.close()
            return
        if self.threshold is not None:
            shown = [x for x in predicted.results if "top" in x or x["score"] >= self.threshold]
        self.drawn += len(shown)
        if time is None or not number:  # a video's later frames go where its first has gone
            self._path = self._reserve(predicted)
        job = partial(self._draw, predicted, shown, self._path)
        for drawn in self._backlog.add(job, image.width * image.height):
            self._finish(drawn)

    def _close_video(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()

    def close(self) -> None:
        try:
            for drawn in self._backlog.finish():
                self._finish(drawn)
        finally:
            self._close_video()
