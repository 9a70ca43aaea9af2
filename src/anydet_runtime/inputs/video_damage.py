"""Decoding a video to its end, and noticing what is lost on the way.

FFmpeg raises an error for little of the damage that it meets. It ends early, conceals, or skips
to the next part that it can read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

USUAL_RATE = 25  # frames a second, where a file has no times

# The demuxers and decoders that give no other sign of a loss, and how their message starts.
_LOGGED_LOSSES = {"matroska,webm": "", "flv": "", "hevc": "Could not find ref", "mjpeg": "overread"}
_DECLARE_LENGTH = ("matroska,webm", "flv", "asf", "avi", "mxf")  # others estimate it
_INDEX_FRAMES = ("mov,mp4,m4a,3gp,3g2,mj2", "avi")  # others index only their key frames
_TS = "mpegts"
_TS_PACKET_SIZES = (188, 192, 204)
_LENGTH_MARGIN = 0.5  # in seconds; a muxer may count a last frame or some silence differently


@contextmanager
def noting_losses(losses: list[str]) -> Iterator[None]:
    """Add to `losses` each message in which FFmpeg meanwhile logs that data is lost."""
    from av import logging

    level, skips = logging.get_level(), logging.get_skip_repeated()
    with logging.Capture(local=False) as logs:
        logging.set_skip_repeated(False)
        logging.set_level(logging.ERROR)
        try:
            yield
        finally:
            logging.set_level(level)
            logging.set_skip_repeated(skips)
            losses += (
                message
                for _, name, message in logs
                if name in _LOGGED_LOSSES and message.startswith(_LOGGED_LOSSES[name])
            )


class CheckedDecoder:
    """Iterates over every frame that can be decoded, with its number and its time in seconds.

    A lost frame keeps its number, so that later ones have the numbers of the undamaged video.
    A gap in time alone is no damage: phones and screen recorders vary their rate.
    Frames are decoded one at a time, since FFmpeg's frame threads lose some signs of damage.

    Args:
        losses: from `noting_losses`, for the opening of `video`, which reads ahead
    """

    def __init__(self, video: "InputContainer", stream: "VideoStream", losses: list[str]) -> None:
        self._video, self._stream, self._losses = video, stream, losses
        self._format, self._tick = video.format.name, stream.time_base or 0
        self.frames = 0
        self._packets = self._lost = self._concealed = 0
        self._interrupted = self._starts_late = False
        self._step, self._latest = 1 / float(stream.guessed_rate or USUAL_RATE), 0.0  # in seconds
        self._gap = range(0)  # the numbers of the last frames to be lost
        self._end = 0.0  # of the last packet of any stream, in seconds

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        import av

        try:
            with noting_losses(self._losses):
                yield
        except av.FFmpegError as error:
            self._losses.append(str(error))

    def _demuxed(self) -> Iterator["Packet"]:
        """The stream's packets, up to the empty ones that PyAV adds at the end."""
        packets = self._video.demux()
        while True:
            packet = None
            with self._going_on():
                packet = next(packets, None)
            if packet is None or (not packet.size and packet.dts is None):
                break
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                end = (start + (packet.duration or 0)) * packet.time_base
                self._end = max(self._end, float(end))
            if packet.stream_index == self._stream.index:
                self._packets += 1
                if packet.size:
                    yield packet

    def _decode(self, packet: "Packet | None") -> list["VideoFrame"]:
        with self._going_on():
            return self._stream.decode(packet)
        return []

    def _decoded(self) -> Iterator["VideoFrame"]:
        has_key_frame = False
        for packet in self._demuxed():
            if packet.is_keyframe and not has_key_frame:
                has_key_frame, self._starts_late = True, self._packets > 1 and not self.frames
            if packet.is_corrupt and self._format == _TS:  # also where whole segments are joined
                self._interrupted = True
            elif packet.is_corrupt:
                self._losses.append("corrupt packet")
            yield from self._decode(packet)
        self._interrupted |= self._format == _TS  # a cut leaves gaps between the last frames
        yield from self._decode(None)

    def _number(self, time: float) -> int:
        """The next frame's. After damage, it follows from the time since the latest frame."""
        number, steps = self.frames + self._lost, round((time - self._latest) / self._step)
        if not (self._losses or self._interrupted or self._concealed):
            if number and time > self._latest:
                self._step = time / number
        elif steps > 1:
            self._gap = range(number, number + steps - 1)
            self._lost += len(self._gap)
            return self._gap.stop
        elif (late := number - 1 + steps) in self._gap:  # the decoder held it back over the gap
            self._lost -= 1
            return late
        return number

    def __iter__(self) -> Iterator[tuple["VideoFrame", int, float]]:
        first = 0.0
        for frame in self._decoded():
            if frame.pts is None:
                time = self._latest + self._step if self.frames else 0.0
            else:
                stamp = float(frame.pts * self._tick)
                first = first if self.frames else stamp
                time = stamp - first
            number = self._number(time)
            self.frames, self._latest = self.frames + 1, max(self._latest, time)
            self._concealed += frame.is_corrupt
            yield frame, number, time

    def _breaks_off(self) -> bool:
        video, stream = self._video, self._stream
        if self._format in _INDEX_FRAMES and self._packets < len(stream.index_entries):
            return True
        if self._format == _TS:
            return all((video.size or 0) % size for size in _TS_PACKET_SIZES)
        if self._format not in _DECLARE_LENGTH:
            return False
        declared = (video.duration or 0) / 1e6
        if self._format == "avi":  # FFmpeg scales the duration to the size of what is left
            declared = float(stream.frames * self._tick)
        return self._end < declared - _LENGTH_MARGIN

    def faults(self) -> list[str]:
        """What was wrong with the video, once it has been read."""
        found = {
            "it starts between key frames, so its first frames are lost": self._starts_late,
            f"it lacks about {self._lost:,} of its frames": self._lost,
            f"damage shows in {self._concealed:,} or more frames": self._concealed,
            "it is shorter than it should be": self._breaks_off(),
        }
        faults = [fault for fault, present in found.items() if present]
        return faults or (["it is damaged or cut short"] if self._losses else [])
