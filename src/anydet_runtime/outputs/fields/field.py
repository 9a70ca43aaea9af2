"""What prediction asks of a field of an object."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...arrays import Arrays, Found
from ...structures import LabelMap, Size

Result = dict[str, Any]  # a detection as an entry of COCO results
Row = dict[str, Any]  # an object's cells, by their columns


class Field(ABC):
    """How one field is written, measured, joined across tiles and compared with an export's."""

    key: str  # in a COCO entry
    arrays: tuple[str, ...]  # a model gives some of these for it
    tolerances: ClassVar[dict[str, float]]  # of a float32 export, by the names in `differences`
    powers: ClassVar[dict[str, int]] = {}  # its columns of lengths have 1, and those of areas 2

    @abstractmethod
    def encoded(self, found: Found, size: Size) -> Sequence[Any]:
        """The value of `key` for each of the detections [N] in an image of `size`."""

    @abstractmethod
    def columns(self, classes: LabelMap) -> Sequence[str]:
        """What it adds to the table of a model's objects."""

    @abstractmethod
    def cells(self, entries: Sequence[Result], classes: LabelMap) -> Sequence[Row]:
        """Those columns, for `entries` that all have `key`. An empty cell may be left out."""

    @abstractmethod
    def joined(self, parts: Found, box: np.ndarray, weights: np.ndarray | None) -> Arrays:
        """Its arrays for one object in `box` [4], which several tiles have seen as `parts` [N].

        Parts that show the whole object have `weights` [N], whose sum is 1. Pieces have none.
        """

    @abstractmethod
    def differences(self, expected: Found, actual: Found) -> Arrays:
        """Those that must be small between a checkpoint's detections [N] and an export's."""
