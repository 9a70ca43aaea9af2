"""A tracked frame: each object with its id and its trail, and each line with its crossings."""

from collections.abc import Sequence

from PIL import Image

from ..outputs.predicted import Overlay
from ..skeleton import Skeleton
from ..structures import Size
from .drawing import WHITE, Mark, Stroke, class_colour, draw, shortened
from .predictions import SIDES

_TRACK_COLOURS = 10  # those that are easy to tell apart


def draw_overlay(
    image: Image.Image,
    overlay: Overlay,
    size: Size | None,
    caption: str,
    skeleton: Skeleton | None = None,
) -> Image.Image:
    """Return a picture in which an object keeps its colour. `image` may be smaller than `size`."""
    marks, strokes = [], []
    for n, (ends, crossings) in enumerate(overlay.lines, 1):
        counts = ", ".join(f"{count:,} {direction}" for direction, count in crossings.items())
        strokes.append(Stroke(_points(ends), WHITE, f"line {n}: {counts}"))
    for entry, name, trail in overlay.sightings:
        label, number = (entry["track_id"] - 1) % _TRACK_COLOURS, f"#{entry['track_id']}"
        text = f"{number} {shortened(name)}"
        marks.append(Mark(entry["bbox"], label, text, entry, short_text=number))
        strokes.append(Stroke(trail, class_colour(label)))
    lines = [f"{len(marks)} in view, {caption}"]
    return draw(image, marks, lines, size, SIDES, skeleton=skeleton, strokes=strokes)


def _points(ends: Sequence[float]) -> list[tuple[float, float]]:
    return [(ends[0], ends[1]), (ends[2], ends[3])]
