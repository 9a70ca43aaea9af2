"""An object's keypoints as dots, joined by its skeleton's edges."""

from collections.abc import Sequence

import numpy as np
from PIL import ImageDraw

from ..skeleton import SURE_SCORE, VISIBLE, Skeleton

Colour = tuple[int, int, int]


def paint_skeleton(
    pen: ImageDraw.ImageDraw,
    points: np.ndarray,
    are_labels: bool,
    skeleton: Skeleton | None,
    colours: tuple[Colour, Sequence[Colour]],
    line: int,
) -> None:
    """Draw `points` [J, 3]. One that is hidden or doubtful is a ring, and one with a 0 is left out.

    Args:
        points: x and y in the picture, and COCO's flag if they `are_labels`, or else a score
        colours: of the edges, and of each point
    """
    places, marks = [(x, y) for x, y in points[:, :2].tolist()], points[:, 2]
    solid, radius = marks >= (VISIBLE if are_labels else SURE_SCORE), 1.5 * line + 1.5
    for first, second in skeleton.edges if skeleton else ():
        if marks[first] > 0 and marks[second] > 0:
            width = line if solid[first] and solid[second] else 1
            pen.line((places[first], places[second]), colours[0], width)
    for n in np.flatnonzero(marks > 0).tolist():
        x, y = places[n]
        around = x - radius, y - radius, x + radius, y + radius
        if solid[n]:
            pen.ellipse(around, colours[1][n], "black")
        else:
            pen.ellipse(around, "black", colours[1][n], line)
