"""Pictures of images with their boxes, masks and names."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps

from anydet.data.transforms.canvases import Size, scaled
from anydet.evaluation.outlines import mask_window
from anydet.reports.files import shortened
from anydet.reports.fonts import font_for

TILE = 480  # the long side of a picture on a sheet
Colour = tuple[int, int, int]

_GOLDEN = 0.618  # steps of this share of a circle keep neighbours far apart
_SMALLEST_TEXT = 9  # in pixels
_CROWD = 25  # with more objects, masks go without boxes, and small objects without labels


class Mark(NamedTuple):
    """One object to draw."""

    box: Sequence[float]  # x, y, width, height
    label: int
    text: str
    mask: dict[str, Any] | None = None  # COCO's run lengths, over the whole image
    verdict: Literal["found", "false", "missed"] | None = None  # then it decides the colour


@cache
def _font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _colours(marks: Sequence[Mark], by_class: bool) -> list[Colour]:
    """A colour for each object. Beside other classes, those of one class stay near its hue."""
    spread, colours = 1.0 if len({mark.label for mark in marks}) == 1 else 0.1, []
    for n, mark in enumerate(marks):
        first, second = (0.5, 0.5) if by_class else ((0.5 + n * _GOLDEN) % 1, n * 0.7549 % 1)
        hue = 0.3 + mark.label * _GOLDEN + spread * (first - 0.5)
        if mark.verdict:
            hue = {"found": 0.3 + 0.3 * first, "false": 0.0, "missed": 0.15}[mark.verdict]
        saturation = 0.9 if mark.verdict in ("false", "missed") else 0.5 + 0.45 * second
        red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, 1.0)
        colours.append((round(255 * red), round(255 * green), round(255 * blue)))
    return colours


def _paint_mask(picture: Image.Image, mask: dict[str, Any], colour: Colour, line: int) -> None:
    """A tint, and an outline that is `line` pixels wide."""
    if not (window := mask_window(mask)):
        return
    (pixels, top, left), scale = window, picture.width / mask["size"][1]
    size = scaled((pixels.shape[1], pixels.shape[0]), scale)
    shape = Image.fromarray(pixels * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)
    shape = ImageOps.expand(shape.point(lambda value: 255 * (value > 127)), line)
    inside = shape.filter(ImageFilter.MinFilter(2 * line + 1))
    opacity = ImageChops.subtract(shape, inside.point(lambda value: value * 0.7))
    picture.paste(colour, (round(left * scale) - line, round(top * scale) - line), opacity)


class _Tags:
    """Labels on a picture, none of which covers another."""

    def __init__(self, picture: Image.Image) -> None:
        self.pen, self.size = ImageDraw.Draw(picture), picture.size
        self.taken = np.zeros(picture.size[::-1], bool)

    def put(self, x: float, y: float, text: str, size: int, colour: Colour) -> bool:
        """Draw a label with its top left corner near there, if that place is free."""
        font = _font(font_for(text), size)
        width, height = round(self.pen.textlength(text, font)) + 4, size + 3
        left = int(max(0, min(x, self.size[0] - width)))
        top = int(max(0, min(y, self.size[1] - height)))
        place = self.taken[top : top + height, left : left + width]
        if place.any():
            return False
        place[:] = True
        self.pen.rectangle((left, top, left + width - 1, top + height - 1), colour)
        self.pen.text((left + 2, top), text, "black", font)
        return True

    def label(self, corners: Sequence[float], text: str, size: int, colour: Colour) -> None:
        """Put a label at a box: smaller for a small one, and not at all if there is no room."""
        left, top, right, bottom = corners
        size = int(min(size, max(_SMALLEST_TEXT, (right - left) / 6)))
        for y in (top - size - 3, top, bottom):
            if self.put(left, y, text, size, colour):
                return


def draw(
    image: Image.Image,
    marks: Sequence[Mark] = (),
    lines: Sequence[str] = (),
    frame: Size | None = None,
    sides: tuple[int, int] = (320, 2048),
    by_class: bool = False,
) -> Image.Image:
    """Return a copy, with its long side within `sides`. `lines` go in its top left corner.

    Args:
        marks: the first ones get their labels first, where those would overlap
        frame: the size that the marks' coordinates refer to, by default the image's
        by_class: one colour for each class, as the objects of a video have no lasting order
    """
    height, width = frame or (image.height, image.width)
    scale = min(max(max(height, width), sides[0]), sides[1]) / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    picture = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    tags, text_size, colours = _Tags(picture), max(11, max(size) // 55), _colours(marks, by_class)
    boxes = np.array([mark.box for mark in marks]).reshape(-1, 4) * scale
    corners = np.concatenate((boxes[:, :2], boxes[:, :2] + boxes[:, 2:].clip(min=0)), 1).tolist()
    lengths, crowded = boxes[:, 2:].max(1), sum(bool(m.text) for m in marks) > _CROWD
    for n in np.argsort(-lengths, kind="stable").tolist():  # small objects lie on top
        mark, line = marks[n], int(np.clip(lengths[n] / 25, 1, max(2, text_size // 6)))
        if mark.mask:
            _paint_mask(picture, mark.mask, colours[n], line)
        if not mark.mask or not crowded or mark.verdict in ("false", "missed"):
            tags.pen.rectangle(corners[n], None, colours[n], 1 if mark.mask else line)
    for n, text in enumerate(lines):
        tags.put(0, n * (text_size + 3), shortened(text, 80), text_size, (255, 255, 255))
    for mark, box, length, colour in zip(marks, corners, lengths, colours, strict=True):
        if not mark.text:
            continue
        if not crowded or length >= _SMALLEST_TEXT * len(mark.text) / 1.6:  # no wider than its box
            tags.label(box, mark.text, text_size, colour)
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
