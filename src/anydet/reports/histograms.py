"""A grid of histograms, whose rows share the axis of each column.

It is drawn with Pillow, since importing matplotlib takes longer than predicting on a photo.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from anydet_runtime.pictures.drawing import Colour
from anydet_runtime.pictures.fonts import font_for

DIGITS = 3  # significant ones, to which the values have been rounded
_PANEL, _GAP, _TEXT, _BAND = 320, 44, 14, 30  # in pixels; a band holds titles or ticks
_ROW_HEIGHTS, _ALL_ROWS = (34, 220), 660
_ROWS_PER_AXIS = 20  # after so many, the ticks are repeated
_LOGARITHMIC_FROM = 50  # the largest value over the smallest
_GREY = (225, 225, 225)


class HistogramRow(NamedTuple):
    """One group. `counts` has, by the title of each column, how often each value occurs."""

    title: str
    colour: Colour
    counts: Mapping[str, Counter[float]]


class _Axis(NamedTuple):
    edges: np.ndarray  # of bins that are drawn equally wide
    ticks: list[float]

    def place(self, value: float) -> float:
        return float(np.interp(value, self.edges, np.linspace(0, _PANEL, len(self.edges))))


def _round_numbers(low: float, high: float, leads: Sequence[int] = (1, 2, 5)) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [x for power in powers for lead in leads if low <= (x := lead * 10.0**power) <= high]


def _axis(counts: Sequence[Counter[float]]) -> _Axis:
    """An axis for values above 0, with more bins for more of them."""
    low, high = min(map(min, counts)), max(map(max, counts))
    bins = int(np.clip(2 * max(each.total() for each in counts) ** 0.5, 16, 64))
    if high > _LOGARITHMIC_FROM * low:
        edges = np.geomspace(low, high, bins + 1)
        return _Axis(edges, _round_numbers(low, high, (1,) if high > 1000 * low else (1, 3)))
    # A bin holds a whole number of the rounded values, or its bars would look like a comb.
    least = max((high - low) / bins, 0.999 * 10.0 ** (math.floor(math.log10(high)) - DIGITS + 1))
    step = _round_numbers(least, 10 * least)[0]
    spare = max(16 - round((high - low) / step), 2) // 2
    edges = step * np.arange(max(low // step - spare, 0), high // step + spare + 2)
    apart = _round_numbers((edges[-1] - edges[0]) / 7, edges[-1])[0]
    ticks = apart * np.arange(math.ceil(edges[0] / apart), edges[-1] // apart + 1)
    return _Axis(edges - step * 1e-6, ticks.tolist())


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= value < 1e7 else f"{value:.4g}"


@lru_cache
def _font(text: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font_for(text)), _TEXT)


def _write(pen: ImageDraw.ImageDraw, x: float, y: float, text: str, anchor: str) -> None:
    pen.text((x, y), text, "black", _font(text), anchor)


def _draw_panel(
    pen: ImageDraw.ImageDraw,
    corner: tuple[int, int],
    height: int,
    axis: _Axis,
    counts: Counter[float],
    colour: Colour,
) -> None:
    """Bars up to the panel's height, and the median as a line with its value."""
    (left, top), bottom = corner, corner[1] + height
    for x in (left + axis.place(tick) for tick in axis.ticks):
        pen.line((x, top, x, bottom), _GREY)
    values, weights = np.array(sorted(counts.items())).T
    bars = np.histogram(values, axis.edges, weights=weights)[0]
    width, room = _PANEL / len(bars), height - _TEXT - 4
    for n in np.flatnonzero(bars).tolist():
        tall = max(2, room * bars[n] / bars.max())
        pen.rectangle(
            (left + n * width, bottom - tall, left + (n + 1) * width, bottom), colour, "grey"
        )
    middle = (counts.total() - 1) // 2, counts.total() // 2
    median = float(values[weights.cumsum().searchsorted(middle, "right")].mean())
    x = left + axis.place(median)
    pen.line((x, bottom - room, x, bottom), "black", 2)
    _write(pen, x, bottom - room - 2, _number(median), "ms")
    pen.line((left, bottom, left + _PANEL, bottom), "grey")


def draw_histograms(rows: Sequence[HistogramRow], caption: str) -> Image.Image:
    """The rows one below another. All have the same columns, and values above 0 in each."""
    axes = {title: _axis([row.counts[title] for row in rows]) for title in rows[0].counts}
    height = int(np.clip(_ALL_ROWS // len(rows), *_ROW_HEIGHTS))
    start = _GAP + round(max(_font(row.title).getlength(row.title) for row in rows))
    lefts = [start + n * (_PANEL + _GAP) for n in range(len(axes) + 1)]
    bands = 2 + math.ceil(len(rows) / _ROWS_PER_AXIS)
    picture = Image.new("RGB", (lefts.pop(), len(rows) * height + bands * _BAND), "white")
    pen, top = ImageDraw.Draw(picture), _BAND
    for left, title in zip(lefts, axes, strict=True):
        _write(pen, left + _PANEL / 2, _BAND / 2, title, "mm")
    for n, row in enumerate(rows, 1):
        _write(pen, start - _GAP / 2, top + height / 2 + _TEXT / 2, row.title, "rm")
        for left, (title, axis) in zip(lefts, axes.items(), strict=True):
            _draw_panel(pen, (left, top), height, axis, row.counts[title], row.colour)
        top += height
        if n % _ROWS_PER_AXIS == 0 or n == len(rows):
            for left, axis in zip(lefts, axes.values(), strict=True):
                for tick in axis.ticks:
                    _write(pen, left + axis.place(tick), top + 4, _number(tick), "ma")
            top += _BAND
    _write(pen, picture.width / 2, top + _BAND / 3, caption, "mm")
    return picture
