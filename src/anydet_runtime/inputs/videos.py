"""The frames of a video, as a player shows them."""

import math
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from ..errors import UserError, first_line
from .file_kinds import suffix_of
from .video_damage import CheckedDecoder, noting_losses

if TYPE_CHECKING:
    from fractions import Fraction

    from av import VideoFrame
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter

_SUFFIXES = "mp4 m4v mov avi mkv webm mpg mpeg ts mts m2ts wmv flv ogv 3gp h264 h265 mjpeg mjpg"
VIDEO_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
VIDEO_CURE = "`pip install av`, or in an export's folder `pip install -r requirements-video.txt`"

# FFmpeg would also open playlists, draw text files, and show a camera raw file's thumbnail.
_DEMUXERS = (
    "asf,av1,avi,cine,dhav,dv,flv,gif,h261,h263,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,"
    "mpegvideo,mxf,nut,obu,ogg,rm,ser,vc1,vvc,wtv,yuv4mpegpipe"
)
_JPEG_DEMUXERS = "jpeg_pipe,mjpeg,mpjpeg"  # only under a video's name: they find a PDF's photos too


def _turned(image: Image.Image, frame: "VideoFrame") -> Image.Image:
    """Apply a frame's display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    from av.sidedata.sidedata import SideDataContainer

    # `frame.side_data` would make a cycle, which holds the frame until garbage is collected.
    if (matrix := SideDataContainer(frame).get("DISPLAYMATRIX")) is None:  # type: ignore[call-arg]
        return image
    a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
    if a * d < b * c:
        image, a, b = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), -a, -b
    return image.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)


def as_displayed(
    frame: "VideoFrame", pixel_aspect: "Fraction | None", reformatter: "VideoReformatter"
) -> Image.Image:
    """A frame upright, with square pixels and in standard dynamic range."""
    from av.video.reformatter import ColorPrimaries, ColorTrc

    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
    displayed = reformatter.reformat(
        frame,
        width=round(frame.width * (pixel_aspect or 1)),
        format="rgb24",
        dst_color_trc=ColorTrc.BT709 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
    )
    plane, size = displayed.planes[0], (displayed.width, displayed.height)
    image = Image.frombytes("RGB", size, memoryview(plane), "raw", "RGB", plane.line_size)
    return _turned(image, frame)


def _opened(path: Path, held: ExitStack, losses: list[str]) -> "InputContainer":
    import av

    file, named = held.enter_context(path.open("rb")), suffix_of(path.name) in VIDEO_SUFFIXES
    demuxers = f"{_DEMUXERS},{_JPEG_DEMUXERS}" if named else _DEMUXERS
    options = {"format_whitelist": demuxers, "protocol_whitelist": "none"}
    try:
        with noting_losses(losses):
            video = av.open(file, "r", options=options, metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        cause = "it is damaged, or is no video" if named else "not a known kind of image or video"
        raise UserError(f"{path} cannot be read: {cause}.") from error
    return held.enter_context(video)


def video_frames(path: Path, stride: int = 1) -> Iterator[tuple[Image.Image, int, float, float]]:
    """Yield each `stride`th frame that can be decoded, with its number and its time in seconds.

    The last value is that time's share of the video, or 0 if the file does not give its length.
    Then raise UserError if anything of the video was left out.
    """
    try:
        import av
    except ImportError as error:  # its wheel holds GPL code, so some leave it out
        cause = f"it is no known kind of image, and a video needs {VIDEO_CURE}"
        raise UserError(f"{path} cannot be read: {cause}.") from error
    from av.stream import Disposition
    from av.video.reformatter import VideoReformatter

    reformatter = VideoReformatter()  # one for all frames: its table for HDR takes seconds to make
    try:
        with ExitStack() as held:
            video = _opened(path, held, losses := list[str]())
            tracks = [
                s for s in video.streams.video if Disposition.attached_pic not in s.disposition
            ]
            if not tracks:
                raise UserError(f"{path} cannot be read: it has no video in it.")
            stream = tracks[0]
            if stream.codec_context is None:
                raise UserError(f"{path} cannot be read: FFmpeg has no decoder for its video.")
            decoder = CheckedDecoder(video, stream, losses)
            seconds = video.duration / av.time_base if video.duration else math.inf
            for frame, number, time in decoder:
                if number % stride == 0:
                    image = as_displayed(frame, stream.sample_aspect_ratio, reformatter)
                    yield image, number, time, min(time / seconds, 1.0)
            faults = decoder.faults()
    except (av.FFmpegError, OSError) as error:
        raise UserError(f"{path} cannot be read: {error.strerror or first_line(error)}.") from error
    if not decoder.frames:
        raise UserError(f"{path} cannot be read: it has no frames that can be decoded.")
    if len(tracks) > 1:
        faults.append(f"it has {len(tracks)} video tracks, and only the first is read")
    if faults:
        read = f"{decoder.frames:,} frames, up to {time:.2f} s"
        raise UserError(f"{path} cannot be read in full: {'; '.join(faults)}. It gave {read}.")
