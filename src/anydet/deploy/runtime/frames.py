"""The frames of a video or an animated image."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image, ImageSequence

from anydet.data.images import DECODE_ERRORS, why_unreadable
from anydet.data.settings import DataSettings
from anydet.deploy.runtime.inputs import load_image
from anydet.errors import UserError, first_line
from anydet.storage.files import suffix_of

if TYPE_CHECKING:
    from fractions import Fraction

    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

_CONTAINERS = "mp4 m4v mov avi mkv webm mpg mpeg ts mts m2ts wmv flv ogv 3gp"
VIDEO_SUFFIXES = frozenset(f".{suffix}" for suffix in _CONTAINERS.split())
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # the pages of a TIFF or a HEIC are no film
_USUAL_RATE = 25  # frames a second, where a file has no times


class Frame(NamedTuple):
    """An upright RGB image. A photo has no number and no time."""

    image: Image.Image
    number: int | None = None  # from 0
    time: float | None = None  # in seconds from the first frame


def _as_displayed(
    frame: "VideoFrame", pixel_aspect: "Fraction | None", reformatter: "VideoReformatter"
) -> Image.Image:
    """A frame as a player shows it: upright, with square pixels and in standard dynamic range."""
    from av.video.reformatter import ColorPrimaries, ColorTrc

    is_hdr = frame.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
    displayed = reformatter.reformat(
        frame,
        width=round(frame.width * (pixel_aspect or 1)),
        format="rgb24",
        dst_color_trc=ColorTrc.BT709 if is_hdr else None,
        dst_color_primaries=ColorPrimaries.BT709 if is_hdr else None,
    )
    return displayed.to_image().rotate(frame.rotation, expand=True)


def _video_frames(path: Path) -> Iterator[Frame]:
    import av
    from av.video.reformatter import VideoReformatter

    reformatter = VideoReformatter()  # one for all frames: its table for HDR takes seconds to make

    # A playlist under a video's name must not make FFmpeg open addresses.
    options, first = {"protocol_whitelist": "none"}, None
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", options=options, metadata_errors="ignore") as video,
        ):
            if not video.streams.video:
                raise UserError(f"{path} cannot be read: it has no video in it.")
            stream = video.streams.video[0]
            for number, frame in enumerate(video.decode(stream)):
                time = (
                    number / float(stream.guessed_rate or _USUAL_RATE)
                    if frame.pts is None
                    else frame.time
                )
                first = time if first is None else first
                image = _as_displayed(frame, stream.sample_aspect_ratio, reformatter)
                yield Frame(image, number, time - first)
    except (av.FFmpegError, OSError) as error:
        raise UserError(f"{path} cannot be read: {error.strerror or first_line(error)}.") from error
    if first is None:
        raise UserError(f"{path} cannot be read: it has no frames.")


def _animation_frames(path: Path) -> Iterator[Frame]:
    try:
        with Image.open(path) as animation:
            time = 0.0
            for number, frame in enumerate(ImageSequence.Iterator(animation)):
                yield Frame(load_image(frame.convert("RGBA"), DataSettings()), number, time)
                time += frame.info.get("duration", 0) / 1000 or 1 / _USUAL_RATE
    except DECODE_ERRORS as error:
        raise UserError(f"{path} cannot be read: {why_unreadable(error)}.") from error


def is_film(path: Path) -> bool:
    """Whether a file is a video or an animated image."""
    if suffix_of(path.name) in VIDEO_SUFFIXES:
        return True
    with suppress(*DECODE_ERRORS), Image.open(path) as image:  # reading it will give the error
        return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)
    return False


def read_film(path: Path) -> Iterator[Frame]:
    """Yield the frames one by one. Raises UserError where the file is damaged."""
    is_video = suffix_of(path.name) in VIDEO_SUFFIXES
    return _video_frames(path) if is_video else _animation_frames(path)
