"""A camera as the source of a job: always its newest frame, until someone asks to stop."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from threading import Event
from time import monotonic

from PIL import Image

from ..engines.description import Description
from ..errors import UserError
from ..inputs.cameras import camera_of, is_camera
from ..inputs.feed import Feed, Shot
from ..inputs.finding import find_images
from ..inputs.frames import Frame
from ..inputs.videos import as_displayed
from ..stop_requests import StopRequest, handlers_restored
from ..structures import Size
from .fitting import fit
from .sources import Input, Keep, Source


def _timestamp(moment: float) -> str:
    """A time by `monotonic` as this machine's clock showed it, with its offset from UTC."""
    then = datetime.now().astimezone() - timedelta(seconds=monotonic() - moment)
    return then.isoformat(timespec="milliseconds")


class LiveSource(Source):
    """One video without an end. Its frames keep the size of the first.

    Args:
        seconds, stop: end the reading, as Ctrl-C, SIGTERM and SIGHUP do
    """

    live = True

    def __init__(self, feed: Feed, stride: int, seconds: float, stop: Event) -> None:
        from av.video.reformatter import VideoReformatter

        super().__init__(Path(), [], stride)
        self.names, self._feed = [feed.camera.name], feed
        self._seconds, self._stop, self._signal = seconds, stop, StopRequest()
        self._reformatter = VideoReformatter()
        self._size = self._camera_size = self._displayed(self._newest()).size
        self._dropped, self._watched = 0, 0.0

    def _newest(self) -> Shot:
        shot = self._feed.newest(0)
        assert shot  # a feed has one from its start
        return shot

    def _displayed(self, shot: Shot) -> Image.Image:
        return as_displayed(shot.frame, shot.pixel_aspect, self._reformatter)

    def _image(self, shot: Shot) -> Image.Image:
        """At the first size, since lines, tracks and measurements are in its pixels."""
        image = self._displayed(shot)
        if image.size != self._camera_size:
            self._camera_size = image.size
            now, first = (f"{width} x {height}" for width, height in (image.size, self._size))
            scaled = "as at first" if now == first else f"and are scaled to {first}"
            self.say(f"The frames are now {now}, {scaled}.")
        return image if image.size == self._size else image.resize(self._size)

    def describe(self) -> str:
        until = "until Ctrl-C" if self._seconds == math.inf else f"for {self._seconds:g} s"
        return f"{self._feed.camera.shown}, {self._size[0]} x {self._size[1]}, {until}"

    def video_sizes(self) -> Iterator[Size]:
        yield self._size[1], self._size[0]

    def _shots(self, last: Shot) -> Iterator[Shot]:
        """`last`, and then whichever is the newest when the caller is ready."""
        started = monotonic()
        yield last
        while not (self._signal or self._stop.is_set() or monotonic() - started >= self._seconds):
            shot = self._feed.newest(last.number + self.stride)
            while self._feed.notes:
                self.say(self._feed.notes.popleft())
            if shot:
                self._dropped += (shot.number - last.number) // self.stride - 1
                yield (last := shot)
        self._watched = monotonic() - started

    def read(
        self, model: Description, size: int, keep: Keep, accelerated: bool = False
    ) -> Iterator[list[Input]]:
        """Yield batches of one frame. None is read ahead, since it would be old by its turn."""
        self._signal.listen()
        first = self._newest()
        for shot in self._shots(first):
            image, number = self._image(shot), shot.number - first.number
            frame = Frame(keep(image), number, shot.time - first.time, _timestamp(shot.time))
            yield [(self.names[0], frame, fit(image, model))]

    @property
    def metrics(self) -> dict[str, int]:
        return {"dropped_frames": self._dropped, "reconnections": self._feed.reconnections}

    @property
    def lines(self) -> dict[str, str]:
        dropped = f"{self._dropped:,} frames dropped while the model was busy"
        line = f"{timedelta(seconds=round(self._watched))}; {dropped}"
        if count := self._feed.reconnections:
            line += f"; reconnected {'once' if count == 1 else f'{count:,} times'}"
        return {"Watched": line}


@contextmanager
def open_source(
    source: str,
    stride: int = 1,
    watch_seconds: float | None = None,
    stop: Event | None = None,
) -> Iterator[Source]:
    """The files or the camera that `source` names. The last two arguments are `LiveSource`'s."""
    if not is_camera(source):
        if watch_seconds or stop:
            given = "watch_seconds" if watch_seconds else "stop"
            raise UserError(f"{given} is for a camera or a stream, and {source} is neither.")
        yield Source(*find_images(source), stride)
        return
    with ExitStack() as held:
        held.enter_context(handlers_restored())  # a signal's echo must not cut the closing short
        feed = held.enter_context(closing(Feed(camera_of(source))))
        yield LiveSource(feed, stride, watch_seconds or math.inf, stop or Event())
