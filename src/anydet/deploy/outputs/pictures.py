"""Each photo with its detections drawn in, and each video or animation as an annotated video."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from anydet.deploy.outputs.predicted import Predicted, Writer
from anydet.errors import UserError, first_line
from anydet.reports.drawing import Mark, draw, scored_name
from anydet.storage.atomic import replacing
from anydet.storage.cache import short_hash
from anydet.storage.path_lengths import check_length

_LONGEST_NAME = 220  # in bytes; a disk allows 255, and suffixes are still to come
PICTURE_SIDE = 2048  # the longest
_TICKS = 1000  # of a video's clock, in a second


def free_path(path: Path, suffixes: tuple[str, ...]) -> Path:
    """A path near this one that is not taken, and has one of the `suffixes`, or else the first."""
    if len(name := os.fsencode(path.name)) > _LONGEST_NAME:
        path = path.with_name(f"{name[:190].decode('utf-8', 'ignore')}-{short_hash(name)}")
    # The old suffix stays in the name, so that a.png and a.jpg do not meet.
    while path.suffix.lower() not in suffixes or path.exists():
        path = path.with_name(f"{path.name}{suffixes[0]}")
    check_length(path, "Choose a shorter output_dir, or set pictures=false")
    return path


class _Video:
    """An H.264 file whose frames keep their times."""

    def __init__(self, path: Path, size: tuple[int, int]) -> None:
        import av

        path.parent.mkdir(parents=True, exist_ok=True)
        self._open, self._tick = ExitStack(), -1
        file = self._open.enter_context(path.open("wb"))
        self._container = self._open.enter_context(av.open(file, "w", format="mp4"))
        self._stream: Any = self._container.add_stream("libx264", options={"preset": "veryfast"})
        self._stream.width, self._stream.height = (side + side % 2 for side in size)
        self._stream.pix_fmt, self._stream.codec_context.time_base = "yuv420p", Fraction(1, _TICKS)

    def add(self, picture: Image.Image, time: float) -> None:
        import av

        frame = av.VideoFrame.from_image(picture)
        frame.pts = self._tick = max(round(time * _TICKS), self._tick + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._open:
            self._container.mux(self._stream.encode())


class Pictures(Writer):
    """Draws each image's objects, or if there is a `threshold`, the results that reach that."""

    def __init__(
        self, folder: Path, thresholds: Mapping[str, float], threshold: float | None
    ) -> None:
        self.folder, self.threshold = folder, threshold
        self.labels = {name: label for label, name in enumerate(thresholds)}
        used = list(thresholds.values()) if threshold is None else [threshold]
        ends = dict.fromkeys(f"{value:.2f}" for value in (min(used), max(used)))
        self.caption = f"threshold {' to '.join(ends)}"
        self.drawn = 0
        self._video: _Video | None = None

    def _picture(self, predicted: Predicted) -> Image.Image:
        frame, results, shown = predicted.frame, predicted.results, predicted.objects
        if results and "top" in results[0]:
            self.drawn += 1
            return draw(frame.image, lines=[scored_name(**best) for best in results[0]["top"][:3]])
        if self.threshold is not None:
            shown = [each for each in results if each["score"] >= self.threshold]
        self.drawn += len(shown)
        marks = [
            Mark(
                each["bbox"],
                self.labels[each["category_name"]],
                scored_name(each["category_name"], each["score"]),
                each.get("segmentation"),
            )
            for each in shown
        ]
        return draw(
            frame.image,
            marks,
            [f"{len(marks)} found, {self.caption}"],
            by_class=frame.number is not None,
        )

    def add(self, predicted: Predicted) -> None:
        picture, (_, number, time) = self._picture(predicted), predicted.frame
        path = self.folder / predicted.name
        try:
            if not number:
                self.close()
            if time is None:
                with replacing(free_path(path, (".jpg", ".jpeg"))) as file:
                    picture.save(file, "JPEG", quality=90)
            else:
                self._video = self._video or _Video(free_path(path, (".mp4",)), picture.size)
                self._video.add(picture, time)
        except OSError as error:
            raise UserError(
                f"{path} cannot be written: {error.strerror or first_line(error)}. Choose another "
                "output_dir, or set pictures=false."
            ) from error

    def close(self) -> None:
        video, self._video = self._video, None
        if video:
            video.close()
