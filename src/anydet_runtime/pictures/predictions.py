"""A model's results on their image, as `anydet predict` and `Prediction.draw` show them."""

from collections.abc import Iterable, Sequence

from PIL import Image

from ..outputs.coco_results import Result
from ..skeleton import Skeleton
from ..structures import Size
from .drawing import Mark, draw, scored_name

PICTURE_SIDE = 2048  # the longest
CLASSIFIER_SIDE = 1024  # its pictures have no small objects to show
_SMALLEST_SIDE = 640  # a smaller image is enlarged, to make room for captions
SIDES = _SMALLEST_SIDE, PICTURE_SIDE  # of a detector's pictures


def threshold_caption(thresholds: Sequence[float]) -> str:
    """The classes' thresholds in a few words."""
    ends = dict.fromkeys(f"{value:.2f}" for value in (min(thresholds), max(thresholds)))
    return f"threshold {' to '.join(ends)}"


def marks_of(results: Iterable[Result], names: Sequence[str]) -> list[Mark]:
    """A detector's results, each with its class and its score. `names` are all its classes."""
    labels = {name: label for label, name in enumerate(names)}
    return [
        Mark(
            each["bbox"],
            labels[each["category_name"]],
            scored_name(each["category_name"], each["score"]),
            each,
            short_text=f"{each['score']:.2f}",
        )
        for each in results
    ]


def draw_results(
    image: Image.Image,
    results: Sequence[Result],
    size: Size | None,
    names: Sequence[str],
    caption: str,
    skeleton: Skeleton | None = None,
) -> Image.Image:
    """Return a picture of `results`, which refer to an image of `size`. `image` may be smaller."""
    if results and "top" in results[0]:
        lines = [scored_name(**best) for best in results[0]["top"][:3]]
        return draw(image, lines=lines, sides=(_SMALLEST_SIDE, CLASSIFIER_SIDE))
    lines = [f"{len(results)} found, {caption}"]
    return draw(image, marks_of(results, names), lines, size, SIDES, names, skeleton)
