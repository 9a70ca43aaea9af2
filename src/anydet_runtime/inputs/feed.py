"""A camera's newest frame. A thread decodes all of them, and connects again after a break."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from ..errors import UserError
from .cameras import PATIENCE, Camera, Unavailable
from .videos import VIDEO_CURE

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_PAUSES = (0.5, 1, 2, 5)  # seconds between attempts to connect; the last is repeated
_KEY_FRAME_PATIENCE = 3 * PATIENCE
_DRIFT = 0.001  # the most by which a camera's clock is taken to be slow
_POLL = 0.005  # seconds, for a device that has no frame yet


class Shot(NamedTuple):
    """A frame as it was decoded."""

    frame: "VideoFrame"
    pixel_aspect: Fraction | None
    number: int  # among all that have come
    time: float  # by `monotonic`


class Clock:
    """Brings the times of one connection's frames onto this machine's clock.

    Frames arrive in bursts, so their own times give their spacing. The frame that arrived
    soonest after its time ties the two clocks together.
    """

    def __init__(self) -> None:
        self._offset, self._stamp = math.inf, -math.inf

    def time(self, stamp: float | None, arrival: float) -> float:
        """When a frame was taken, which is never later than its `arrival`."""
        if stamp is None:
            return arrival
        if stamp > self._stamp:
            self._offset += _DRIFT * (stamp - self._stamp)
        else:  # the camera's clock has started again, or stands still
            self._offset = math.inf
        self._offset, self._stamp = min(self._offset, arrival - stamp), stamp
        return stamp + self._offset


class Feed:
    """A connected camera. Making one waits for its first frame, or raises UserError.

    Attributes:
        notes: on breaks and their ends, for the reader to take
        reconnections: the breaks that have ended
    """

    def __init__(self, camera: Camera) -> None:
        try:
            import av  # noqa: F401
        except ImportError as error:
            raise UserError(f"A camera needs {VIDEO_CURE}.") from error
        self.camera, self.notes, self.reconnections = camera, deque[str](), 0
        self._newest: Shot | None = None
        self._failure: Exception | None = None
        self._changed, self._closed = threading.Condition(), threading.Event()
        # A daemon, since nothing interrupts FFmpeg while it waits for a silent camera.
        self._thread = threading.Thread(target=self._run, name="camera", daemon=True)
        self._thread.start()
        try:
            while not self.newest(0):
                pass
        except BaseException:
            self.close()
            raise

    def newest(self, at_least: int) -> Shot | None:
        """The newest frame, if its number is `at_least` this. It waits a moment for one."""

        def shot() -> Shot | None:
            if self._failure:
                raise self._failure
            return self._newest if self._newest and self._newest.number >= at_least else None

        with self._changed:
            return self._changed.wait_for(shot, 0.1)

    def close(self) -> None:
        """Let go of the camera. A silent one is let go in the background."""
        self._closed.set()
        self._thread.join(1)

    def _packets(self, video: "InputContainer", stream: "VideoStream") -> Iterator["Packet | None"]:
        """Until the stream ends. None stands for a moment without a packet."""
        heard = monotonic()
        while monotonic() - heard < PATIENCE:
            with suppress(BlockingIOError):
                for packet in video.demux(stream):
                    heard = monotonic()
                    yield packet
                return
            self._closed.wait(_POLL)
            yield None
        raise TimeoutError

    def _decoded(self, video: "InputContainer") -> Iterator[tuple["VideoFrame", Fraction | None]]:
        """The frames from the first key frame on, with the shape of their pixels."""
        import av

        stream = next(iter(video.streams.video), None)
        if stream is None or stream.codec_context is None:
            raise Unavailable("it has no video that FFmpeg can decode")
        has_key_frame, decoded = False, monotonic()
        for packet in self._packets(video, stream):
            if self._closed.is_set():
                return
            if monotonic() - decoded > _KEY_FRAME_PATIENCE:
                raise Unavailable(f"nothing of it could be decoded for {_KEY_FRAME_PATIENCE} s")
            if packet is None or not (has_key_frame := has_key_frame or packet.is_keyframe):
                continue
            with suppress(av.FFmpegError):  # a damaged packet costs its own frame
                for frame in stream.decode(packet):
                    decoded = monotonic()
                    yield frame, stream.codec_context.sample_aspect_ratio

    def _shots(self) -> Iterator[Shot]:
        """The frames of one connection. It ends by raising Unavailable."""
        import av

        clock, cause = Clock(), "the stream has ended"
        # Where a program has turned FFmpeg's log on, that would show the address.
        with av.logging.Capture() as log:
            try:
                with self.camera.open() as video:
                    for frame, pixel_aspect in self._decoded(video):
                        log.clear()
                        now, last = monotonic(), self._newest
                        time = clock.time(frame.time if self.camera.has_clock else None, now)
                        if now - time > PATIENCE:
                            raise Unavailable(f"its newest frame is {now - time:.0f} s old")
                        time = max(time, last.time + 0.001) if last else time
                        yield Shot(frame, pixel_aspect, last.number + 1 if last else 0, time)
            except (av.FFmpegError, OSError) as error:
                cause = self.camera.cause(error)
        raise Unavailable(cause)  # here it does not carry FFmpeg's error, and so the address

    def _watch(self) -> None:
        shown, cause, failures = self.camera.shown, "", 0
        while not self._closed.is_set():
            try:
                for shot in self._shots():
                    if failures and self._newest:
                        gap = shot.time - self._newest.time
                        self.notes.append(f"Reconnected to {shown} after {gap:.1f} s.")
                        self.reconnections, cause, failures = self.reconnections + 1, "", 0
                    with self._changed:
                        self._newest = shot
                        self._changed.notify_all()
            except Unavailable as error:
                if not self._newest:
                    raise UserError(f"Cannot read {shown}: {error}.") from None
                if str(error) != cause and not self._closed.is_set():
                    self.notes.append(f"No frames from {shown}: {error}. Trying again.")
                cause = str(error)
            self._closed.wait(_PAUSES[min(failures, len(_PAUSES) - 1)])
            failures += 1

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            self._failure = error
