"""What a source such as `0` or `rtsp://...` names, and opening it with FFmpeg."""

import errno
import re
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError, first_few
from .addresses import HIDDEN, Address, is_address

if TYPE_CHECKING:
    from av import FFmpegError
    from av.container import InputContainer

PATIENCE = 10  # the seconds of silence that count as a break

_DEVICE_FILE = re.compile(r"/dev/(video\d+|v4l/.+)")
_DEMUXERS = {"rtsp": "rtsp", "rtsps": "rtsp", "http": "mpjpeg", "https": "mpjpeg"}


class Unavailable(Exception):
    """Why a camera gives no frames, in words that hold nothing of its address."""


def is_camera(source: str) -> bool:
    """Whether a source is an address or a device. A file or a folder named 0 is neither."""
    is_number = source.isascii() and source.isdecimal() and not Path(source).exists()
    return is_number or is_address(source) or bool(_DEVICE_FILE.fullmatch(source))


def _open(place: str, demuxer: str, options: dict[str, str]) -> "InputContainer":
    import av

    # Studying a stream would hold its first frames back. The decoder learns all that it needs.
    options = options | {"analyzeduration": "1", "fpsprobesize": "0"}
    return av.open(place, "r", demuxer, options, metadata_errors="ignore", timeout=PATIENCE)


class Camera(ABC):
    """Something that gives frames for as long as it is asked.

    Attributes:
        name: its `file_name` in the tables
        shown: its name in messages
        has_clock: whether its frames come with true times
    """

    name: str
    shown: str
    has_clock = True

    @abstractmethod
    def open(self) -> "InputContainer":
        """Raise Unavailable, or FFmpeg's error, which repeats the address: see `cause`."""

    def cause(self, error: "FFmpegError | OSError") -> str:
        """An error of opening or reading, without the address."""
        import av

        if isinstance(error, av.ExitError | TimeoutError):
            return f"it sent nothing for {PATIENCE} s"
        words = error.strerror or type(error).__name__
        return words[0].lower() + words[1:]


class Stream(Camera):
    """A camera on the network, over RTSP or as MJPEG over HTTP."""

    def __init__(self, address: Address) -> None:
        self.name, self.shown = re.sub(r"[^\w.-]", "_", address.host + address.port), str(address)
        if address.scheme not in _DEMUXERS:
            raise UserError(
                f"source={address} is no stream that anydet reads. It reads rtsp:// and rtsps://, "
                "and MJPEG over http:// and https://. Download any files first."
            )
        if address.path == f"/{HIDDEN}":
            raise UserError(
                f"source={address} is an address as it is stored, without what may be secret. "
                "Give the whole address."
            )
        self._spellings, self._demuxer = address.spellings(), _DEMUXERS[address.scheme]
        self.has_clock = self._demuxer == "rtsp"

    def open(self) -> "InputContainer":
        import av

        options = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # UDP loses packets
        if len(self._spellings) > 1:
            try:
                return _open(self._spellings[0], self._demuxer, options)
            except av.HTTPUnauthorizedError:
                pass
        return _open(self._spellings[-1], self._demuxer, options)

    def cause(self, error: "FFmpegError | OSError") -> str:
        import av

        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return "it refuses the user name or the password"
        if isinstance(error, av.HTTPNotFoundError | av.HTTPBadRequestError):
            return "it has no stream at that path"
        if isinstance(error, ConnectionRefusedError):
            return "the connection is refused"
        if error.errno == errno.EIO:  # FFmpeg does not tell these apart
            return "the connection is lost, or its host is unknown"
        if isinstance(error, av.InvalidDataError):
            if self._demuxer == "rtsp":
                return "it does not answer in RTSP"
            return "it is no MJPEG stream. If it is a file, download it"
        return super().cause(error)


def _attached(driver: str) -> list[str]:
    """The names of a Mac's or a Windows PC's cameras. A Mac lists its screens among them."""
    import av

    try:
        devices = av.enumerate_input_devices(driver)
    except av.FFmpegError:  # a driver may answer so if it has none
        return []
    return [
        device.name
        for device in devices
        if "video" in device.media_types and not device.description.startswith("Capture screen")
    ]


class Device(Camera):
    """A camera of this machine, by its number from 0, or on Linux by its file."""

    def __init__(self, source: str) -> None:
        self._source, self.shown = source, f"camera {source}"
        self.name = f"camera_{Path(source).name.removeprefix('video')}"

    def _place(self) -> tuple[str, str, dict[str, str]]:
        """Its name for FFmpeg, its demuxer and their options."""
        if sys.platform in ("darwin", "win32") and self._source.isdecimal():
            driver = "dshow" if sys.platform == "win32" else "avfoundation"
            if (number := int(self._source)) >= len(names := _attached(driver)):
                raise _absent([str(each) for each in range(len(names))])
            if driver == "dshow":
                return f"video={names[number]}", driver, {"rtbufsize": "64M"}
            return f"{names[number]}:none", driver, {"framerate": "30"}  # few offer its 29.97
        file = f"/dev/video{int(self._source)}" if self._source.isdecimal() else self._source
        if not Path(file).exists():
            raise _absent(sorted(map(str, Path("/dev").glob("video[0-9]*"))))
        return file, "v4l2", {}

    def open(self) -> "InputContainer":
        from av.container import Flags

        place, driver, options = self._place()
        # A driver that waits for a frame would not notice that none comes.
        return _open(place, driver, options | {"fflags": f"+{Flags.non_block.value}"})

    def cause(self, error: "FFmpegError | OSError") -> str:
        cure = "Another program may be using it, or this one may lack the right to"
        return f"{super().cause(error)}. {cure}"


def _absent(present: list[str]) -> Unavailable:
    if not present:
        return Unavailable("this machine has no camera")
    return Unavailable(f"there is no such camera. This machine has {first_few(present, 8)}")


def camera_of(source: str) -> Camera:
    """The camera of a source that `is_camera`."""
    return Stream(Address.parse(source)) if is_address(source) else Device(source)
