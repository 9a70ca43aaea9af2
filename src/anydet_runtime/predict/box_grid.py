"""Finding the boxes near a place, in a time that does not grow with the image."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np


class BoxGrid:
    """`boxes` [N, 4], filed under the square cells of `side` pixels that they touch."""

    def __init__(self, boxes: np.ndarray, side: float) -> None:
        self._side = side
        self._members: dict[tuple[int, int], list[int]] = defaultdict(list)
        for n, box in enumerate(boxes.tolist()):
            for cell in self._cells(box):
                self._members[cell].append(n)

    def _cells(self, box: Sequence[float]) -> Iterator[tuple[int, int]]:
        left, top, right, bottom = (math.floor(value / self._side) for value in box)
        return product(range(left, right + 1), range(top, bottom + 1))

    def near(self, box: np.ndarray) -> np.ndarray:
        """The rising numbers of all boxes that touch `box` [4], and of some that lie close."""
        found = {n for cell in self._cells(box.tolist()) for n in self._members.get(cell, ())}
        return np.array(sorted(found), int)
