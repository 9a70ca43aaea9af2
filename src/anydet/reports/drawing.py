"""Pictures of images with their boxes, masks and names."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from anydet.data.run_lengths import decode_columns, parse_counts
from anydet.data.transforms.canvases import Size
from anydet.reports.files import shortened
from anydet.reports.fonts import font_for

TILE = 480  # the long side of a picture on a sheet
Colour = tuple[int, int, int]


class Mark(NamedTuple):
    """One object to draw."""

    box: Sequence[float]  # x, y, width, height
    label: int  # decides the colour
    text: str
    mask: dict[str, Any] | None = None  # COCO's run lengths, over the whole image


@cache
def _font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _colour(label: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.3 + label * 0.618) % 1, 0.75, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def _tint(picture: Image.Image, mask: dict[str, Any], colour: Colour) -> None:
    (height, width), runs = mask["size"], parse_counts(mask["counts"])
    if len(runs) < 2:
        return
    end = height * width - (runs[-1] if len(runs) % 2 else 0)
    left, right = int(runs[0] // height), int(-(-end // height))
    x1, x2 = (round(x * picture.width / width) for x in (left, right))
    if x2 > x1:
        window = Image.fromarray(decode_columns(runs, height, left, right) * np.uint8(110))
        picture.paste(
            colour, (x1, 0), window.resize((x2 - x1, picture.height), Image.Resampling.BOX)
        )


def _tag(
    pen: ImageDraw.ImageDraw, x: float, y: float, text: str, size: int, colour: Colour
) -> None:
    font = _font(font_for(text), size)
    width = pen.textlength(text, font) + 4
    x, y = max(0, min(x, pen.im.size[0] - width)), max(0, y)
    pen.rectangle((x, y, x + width, y + size + 3), colour)
    pen.text((x + 2, y), text, "black", font)


def draw(
    image: Image.Image,
    marks: Sequence[Mark] = (),
    lines: Sequence[str] = (),
    frame: Size | None = None,
    sides: tuple[int, int] = (320, 2048),
) -> Image.Image:
    """Return a copy, with its long side within `sides`. `lines` go in its top left corner.

    `frame` is the size that the marks' coordinates refer to, by default the image's.
    """
    height, width = frame or (image.height, image.width)
    scale = min(max(max(height, width), sides[0]), sides[1]) / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    picture = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    pen, text_size = ImageDraw.Draw(picture), max(11, max(size) // 55)
    for mark in marks:
        if mark.mask:
            _tint(picture, mark.mask, _colour(mark.label))
    for mark in reversed(marks):  # the best last, so that it lies on top
        x, y, box_width, box_height = (value * scale for value in mark.box)
        corners = x, y, x + max(box_width, 0), y + max(box_height, 0)
        pen.rectangle(corners, None, _colour(mark.label), max(1, text_size // 6))
        _tag(pen, x, y - text_size - 3, mark.text, text_size, _colour(mark.label))
    for n, line in enumerate(lines):
        _tag(pen, 0, n * (text_size + 4), shortened(line, 80), text_size, (255, 255, 255))
    return picture


def scored_name(name: str, score: float) -> str:
    """The label of a prediction in a picture."""
    return f"{shortened(name)} {score:.2f}"


def sheet(pictures: Sequence[Image.Image], columns: int) -> Image.Image:
    """Lay pictures out in rows."""
    gap, width = 6, max(picture.width for picture in pictures)
    rows = [pictures[start : start + columns] for start in range(0, len(pictures), columns)]
    tops = np.cumsum([0] + [max(picture.height for picture in row) + gap for row in rows]).tolist()
    whole = Image.new("RGB", (len(rows[0]) * (width + gap) - gap, tops[-1] - gap), "white")
    for row, top in zip(rows, tops, strict=False):
        for column, picture in enumerate(row):
            whole.paste(picture, (column * (width + gap), top))
    return whole
