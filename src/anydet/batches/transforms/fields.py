"""What a training object has besides its box and its label, such as a mask.

A field's value is measured against its object's box. Resizing, cropping and a mosaic then move the
box alone. A crop may hide some of the value, and flips and turns ask the field.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from anydet.datasets.index import Index
from anydet_runtime.structures import Size


class PlacedObject(NamedTuple):
    """An object of a training image, after its placement."""

    box: np.ndarray  # (x1, y1, x2, y2) on the canvas
    label: int
    fields: Mapping[str, np.ndarray]  # by name, those that it has been labelled with


@dataclass(frozen=True)
class Field(ABC):
    """One further field of the objects of `index`, on its way into `Targets`."""

    index: Index

    name: ClassVar[str]  # in `Targets`, and in the target that `augment.transforms` get
    presence: ClassVar[str]  # the field of `Targets` that says which objects have it

    @property
    def can_be_mirrored(self) -> bool:
        """Whether the values of a mirrored image are known. If not, images are only turned."""
        return True

    @abstractmethod
    def blank(self, slots: tuple[int, int]) -> np.ndarray:
        """Zeros [B, G, ...]."""

    @abstractmethod
    def within(self, item: int, box: np.ndarray, size: Size) -> np.ndarray | None:
        """An object's value, or None if it has none.

        `box` is (x1, y1, x2, y2) of the part that is seen, in the original image of `size`.
        """

    def cropped(self, value: np.ndarray, box: np.ndarray, window: np.ndarray) -> np.ndarray | None:
        """What is left of a value that may reach beyond its `box`, where only `window` is seen."""
        return value

    def kept_shapes(self) -> np.ndarray | None:
        """[O, dimensions] of each whole object's uint8 value, if those are worth keeping."""
        return None

    @abstractmethod
    def turned(self, value: np.ndarray, hflip: bool, vflip: bool, transposed: bool) -> np.ndarray:
        """A value after its image has been flipped, and then transposed."""

    @abstractmethod
    def for_transforms(self, objects: Sequence[PlacedObject], size: Size) -> Tensor:
        """[N, ...] as torchvision's transforms take it, with an image of `size`."""

    def adapted(self, transform: Callable[..., Any]) -> Callable[..., Any]:
        """One of `augment.transforms`, with what it must do besides for this field."""
        return transform

    @abstractmethod
    def from_transforms(self, moved: np.ndarray, placed: PlacedObject) -> PlacedObject | None:
        """`placed` with its row of what the transforms gave back, or None if it has gone.

        A field that changes the box must come first among its task's fields.
        """

    @abstractmethod
    def as_coco(self, value: np.ndarray, box: Sequence[int], canvas: Size) -> dict[str, Any]:
        """The value of an object at `box` (x1, y1, x2, y2) as part of a COCO entry, to draw it."""
