"""Pictures of images with their boxes, masks, keypoints and names."""

import colorsys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont, ImageOps

from ..outputs.run_lengths import mask_window
from ..preprocessing import scaled
from ..skeleton import Skeleton
from ..structures import Size
from .fonts import font_for
from .skeletons import Colour, paint_skeleton

TILE = 480  # the long side of a picture on a sheet

WHITE = (255, 255, 255)
_VERDICT_COLOURS = {"found": (60, 230, 110), "false": (255, 50, 50), "missed": (255, 230, 25)}
# All are light enough for black text. Further classes go round the circle of hues.
_CLASS_COLOURS = (
    (0, 230, 255),
    (255, 150, 0),
    (255, 90, 230),
    (130, 255, 40),
    (255, 240, 60),
    (130, 150, 255),
    (255, 85, 85),
    (0, 200, 140),
    (255, 200, 190),
    (195, 120, 255),
)
_GOLDEN = 0.618034  # steps of this share of a circle keep neighbours far apart
_SMALLEST_TEXT = 12  # in pixels
_TEXTS_PER_SIDE = 56  # a picture's long side over the height of its text
_CROWD = 25  # with more objects, masks go without boxes, and no caption is wider than its object
_LEGEND_ROWS = 3


class Mark(NamedTuple):
    """One object to draw."""

    box: Sequence[float]  # x, y, width, height
    label: int
    text: str
    fields: Mapping[str, Any] = {}  # its COCO entry, of which `_PAINTERS` draw what they know
    verdict: Literal["found", "false", "missed"] | None = None  # then it decides the colour
    short_text: str = ""  # for where `text` has no room


class Stroke(NamedTuple):
    """A line through some points, such as a trail."""

    points: Sequence[tuple[float, float]]
    colour: Colour
    text: str = ""


@cache
def _font(path: Path | None, size: int) -> Any:
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


@lru_cache(maxsize=512)  # a video repeats its captions, and setting one takes longer than the rest
def _lettering(text: str, size: int) -> Image.Image:
    """The opacity of a line of text."""
    font = _font(font_for(text), size)
    letters = Image.new("L", (round(font.getlength(text)), 2 * size))
    ImageDraw.Draw(letters).text((0, 0), text, 255, font)
    return letters


def shortened(name: str, limit: int = 24) -> str:
    """A name on one line of at most `limit` characters."""
    name = " ".join(name.encode("utf-8", "replace").decode().split())  # a file's may not be UTF-8
    return name if len(name) <= limit else f"{name[: limit - 1]}…"


def class_colour(label: int) -> Colour:
    """The colour of a class, in every picture and video."""
    if label < len(_CLASS_COLOURS):
        return _CLASS_COLOURS[label]
    red, green, blue = colorsys.hsv_to_rgb(label * _GOLDEN % 1, 0.35 + 0.15 * (label % 3), 255)
    return round(red), round(green), round(blue)


def _size_at(size: Size, long_side: int) -> tuple[int, int]:
    """The width and height of an image of `size`, brought to that long side."""
    scale = long_side / max(size)
    return max(1, round(size[1] * scale)), max(1, round(size[0] * scale))


def shrunk(image: Image.Image, long_side: int) -> Image.Image:
    """A copy for drawing on, with at most that long side."""
    size = _size_at((image.height, image.width), min(long_side, max(image.size)))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


class _Style(NamedTuple):
    """How one object is painted."""

    colour: Colour
    line: int  # its width in pixels
    scale: float  # from the marks' coordinates to the picture's
    skeleton: Skeleton | None


def _paint_mask(picture: Image.Image, entry: Mapping[str, Any], style: _Style) -> None:
    """COCO's run lengths as a tint, and an outline."""
    mask, colour, line = entry["segmentation"], style.colour, style.line
    if not (window := mask_window(mask)):
        return
    (pixels, top, left), scale = window, picture.width / mask["size"][1]
    size = scaled((pixels.shape[1], pixels.shape[0]), scale)
    shape = Image.fromarray(pixels * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)
    shape = ImageOps.expand(shape.point(lambda value: 255 * (value > 127)), line)
    # A blur finds the inside in constant time per pixel; a minimum filter's grows with line².
    inside = shape.filter(ImageFilter.BoxBlur(line)).point(lambda value: 178 * (value > 253))
    opacity = ImageChops.subtract(shape, inside)
    picture.paste(colour, (round(left * scale) - line, round(top * scale) - line), opacity)


def _paint_keypoints(picture: Image.Image, entry: Mapping[str, Any], style: _Style) -> None:
    """A label has `num_keypoints`, and a result has not. Each point has a colour of its own."""
    points = np.reshape(entry["keypoints"], (-1, 3)) * (style.scale, style.scale, 1)
    colours = style.colour, [class_colour(n + 1) for n in range(len(points))]
    pen, are_labels = ImageDraw.Draw(picture), "num_keypoints" in entry
    paint_skeleton(pen, points, are_labels, style.skeleton, colours, style.line)


_PAINTERS = {"segmentation": _paint_mask, "keypoints": _paint_keypoints}  # by a COCO entry's key


class _Tags:
    """Text on a picture, all of one size. None covers another."""

    def __init__(self, picture: Image.Image) -> None:
        self.pen, self.size = ImageDraw.Draw(picture), picture.size
        self.taken = np.zeros(picture.size[::-1], bool)
        self.text_size = max(_SMALLEST_TEXT, max(picture.size) // _TEXTS_PER_SIDE)
        self.margin, self.height = self.text_size // 6, self.text_size * 5 // 4

    def width(self, text: str) -> int:
        return _lettering(text, self.text_size).width + 2 * self.margin

    def put(self, x: float, y: float, text: str, colour: Colour) -> bool:
        """Draw a tag with its top left corner near there, if that place is free."""
        width = self.width(text)
        left = int(max(0, min(x, self.size[0] - width)))
        top = int(max(0, min(y, self.size[1] - self.height)))
        place = self.taken[top : top + self.height, left : left + width]
        if place.any():
            return False
        place[:] = True
        self.pen.rectangle((left, top, left + width - 1, top + self.height - 1), colour)
        self.pen.bitmap((left + self.margin, top), _lettering(text, self.text_size), "black")
        return True

    def legend(self, row: int, entries: Mapping[int, str]) -> int:
        """From that row of text on, each class's entry on its colour. Returns the next row."""
        left, last = 0, row + _LEGEND_ROWS - 1
        for n, (label, text) in enumerate(entries.items()):
            rest = f"and {len(entries) - n} more"
            if left and row < last and left + self.width(text) > self.size[0]:
                left, row = 0, row + 1
            if row == last and left + self.width(text) + self.width(rest) > self.size[0]:
                self.put(left, row * self.height, rest, WHITE)
                break
            self.put(left, row * self.height, text, class_colour(label))
            left += self.width(text)
        return row + 1

    def caption(self, corners: Sequence[float], mark: Mark, colour: Colour, crowded: bool) -> None:
        """Put a mark's text, or else its short one, at the first free corner of its box."""
        left, top, right, bottom = corners
        for text in filter(None, (mark.text, mark.short_text)):
            width = self.width(text)
            if crowded and width > right - left:
                continue
            rows = top - self.height, top, bottom, bottom - self.height
            if any(self.put(x, y, text, colour) for x in (left, right - width) for y in rows):
                return


def draw(
    image: Image.Image,
    marks: Sequence[Mark] = (),
    lines: Sequence[str] = (),
    frame: Size | None = None,
    sides: tuple[int, int] = (320, 2048),
    names: Sequence[str] = (),
    skeleton: Skeleton | None = None,
    strokes: Sequence[Stroke] = (),
) -> Image.Image:
    """Return a copy, with its long side within `sides`. `lines` go in its top left corner.

    Args:
        marks: the first ones get their captions first, where those would overlap
        frame: the size that the marks' coordinates refer to, by default the image's
        names: of all classes, for a legend with the number of marks of each
        skeleton: what joins the marks' keypoints. A legend also names a few points
    """
    frame = frame or (image.height, image.width)
    side = min(max(*frame, sides[0]), sides[1])
    picture = image.resize(_size_at(frame, side), Image.Resampling.BILINEAR, reducing_gap=2)
    tags = _Tags(picture)
    colours = [_VERDICT_COLOURS[m.verdict] if m.verdict else class_colour(m.label) for m in marks]
    boxes = np.array([mark.box for mark in marks]).reshape(-1, 4) * side / max(frame)
    corners = np.concatenate((boxes[:, :2], boxes[:, :2] + boxes[:, 2:].clip(min=0)), 1).tolist()
    lengths, crowded = boxes[:, 2:].max(1), sum(bool(m.text) for m in marks) > _CROWD
    thinnest, thickest = tags.text_size // 12, tags.text_size // 6
    paths = [np.multiply(stroke.points, side / max(frame)) for stroke in strokes]
    for stroke, path in zip(strokes, paths, strict=True):
        if stroke.text:  # with an edge, which shows on any ground
            tags.pen.line(path.ravel().tolist(), "black", thickest + 2)
        tags.pen.line(path.ravel().tolist(), stroke.colour, thickest)
    for n in np.argsort(-lengths, kind="stable").tolist():  # small objects lie on top
        mark, line = marks[n], int(np.clip(lengths[n] / 25, thinnest, thickest))
        painted = [key for key in _PAINTERS if mark.fields.get(key)]
        if not painted or not crowded or mark.verdict in ("false", "missed"):
            tags.pen.rectangle(corners[n], None, colours[n], thinnest if painted else line)
        style = _Style(colours[n], line, side / max(frame), skeleton)
        for key in painted:
            _PAINTERS[key](picture, mark.fields, style)
    for n, text in enumerate(lines):
        tags.put(0, n * tags.height, shortened(text, 80), WHITE)
    if names:
        counts = sorted(Counter(mark.label for mark in marks).items())
        row = tags.legend(len(lines), {k: f"{shortened(names[k])}: {n}" for k, n in counts})
        if marks and skeleton and len(skeleton) < len(_CLASS_COLOURS):  # or colours look alike
            tags.legend(row, {n: f"• {shortened(x)}" for n, x in enumerate(skeleton.names, 1)})
    for stroke, path in zip(strokes, paths, strict=True):
        for share in (0, 1, 0.5, 0.25, 0.75) if stroke.text else ():  # the first free place
            x, y = path[0] + share * (path[-1] - path[0])
            if tags.put(x, y, stroke.text, stroke.colour):
                break
    for mark, box, colour in zip(marks, corners, colours, strict=True):
        tags.caption(box, mark, colour, crowded)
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
