"""Masks whose values are classes, and not objects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from anydet.datasets.findings import Problem
from anydet.datasets.formats import Reading
from anydet.datasets.formats.masks.files import MaskFile, Role
from anydet.datasets.formats.masks.legends import Legend, find_legend
from anydet.datasets.formats.masks.meaning import values_are_classes
from anydet.datasets.formats.masks.pixels import Pixels, object_ids, read_pixels
from anydet_runtime.errors import UserError

SAMPLE = 50  # of the masks, to judge them by


@dataclass
class ClassMaps:
    """Reads class maps. Without a `legend`, a class is named by its value."""

    legend: Legend | None
    reading: Reading
    background: int = 0
    _numbered: set[str] = field(default_factory=set)

    def _named(self, path: Path) -> tuple[np.ndarray, dict[int, str | None]]:
        pixels = read_pixels(path)
        if self.legend and pixels.is_lossy and self.legend.by_colour:
            pixels = self.legend.denoised(pixels)
        elif pixels.is_lossy:
            pixels = Pixels(object_ids(path, self.background))
        values = pixels.values if pixels.clear is None else np.where(pixels.clear, 0, pixels.values)
        present = [int(value) for value in np.unique(values).tolist()]
        names: dict[int, str | None]
        if self.legend:
            names = self.legend.classes(pixels, present)
        else:
            has_outline = max(present) == 255 and (pixels.palette or len(present) > 2)
            void = (0, 255) if has_outline else (0,)
            names = {v: "" if v in void else _shown(pixels, v) for v in present}
        for value, name in names.items():
            is_behind = self.background and pixels.colour(value) == self.background
            if is_behind and (name is None or not self.legend):
                names[value] = ""
        return values, names

    def covers(self, paths: Iterable[Path]) -> bool:
        """Whether every value in these masks is listed, and some value is a class."""
        names = {name for path in paths for name in self._named(path)[1].values()}
        return None not in names and any(names)

    def labels(self, path: Path) -> np.ndarray:
        """[height, width]: each pixel's label in the builder plus 1, and 0 for the background."""
        builder, (values, names) = self.reading.builder, self._named(path)
        labels = []
        for value, name in names.items():
            if name is None:
                assert self.legend
                raise UserError(
                    f"{path} has the value {_shown(read_pixels(path), value)}, which "
                    f"{self.legend.path} does not list. Add its class, or correct the mask."
                )
            if name and not self.legend and name not in self._numbered:
                self._numbered.add(name)
                builder.findings.note(Problem.UNNAMED_CLASSES, f"{name} in {path}")
            labels.append(builder.add_class(name) + 1 if name else 0)
        return np.array(labels, np.int32)[np.searchsorted(list(names), values)]


def _shown(pixels: Pixels, value: int) -> str:
    return f"#{value:06x}" if pixels.is_colour else str(value)


def _counted_from_one(legend: Legend, paths: Iterable[Path]) -> Legend:
    """A list without a background counts from 1, if some mask has the value of its last name."""
    shifted = replace(legend, by_value={n + 1: name for n, name in legend.by_value.items()})
    highest = 0
    for path in paths:
        pixels = read_pixels(path)
        highest = max(highest, pixels.values[pixels.values != 255].max(initial=0))
        if len(legend.by_value) == 1 or highest >= len(legend.by_value):
            return shifted
    if not highest:  # black and white masks, which the list says nothing about
        return shifted
    raise UserError(
        f"{legend.path} does not say whether {legend.names[0]} is the value 0 or 1 of the masks. "
        f'Add a first line "background", or number the lines, as in "0 {legend.names[0]}". '
        "If the values are objects, and not classes, name the masks' folder instances."
    )


def class_maps(
    sample: Sequence[MaskFile], everywhere: Sequence[Path], reading: Reading, background: int
) -> ClassMaps | None:
    """A reader for the maps that `sample` was drawn from; None if their values are objects.

    `everywhere` is the maps of all splits, which must agree on what a value means.
    """
    meaning = reading.settings.mask_values
    if not sample or meaning == "objects":
        return None
    paths = [mask.path for mask in sample]
    is_stated = meaning == "classes" or sample[0].role is Role.CLASSES
    if legend := find_legend(reading.tree, paths[0].parent):
        if legend.is_plain_list and "" not in legend.by_value.values():
            legend = _counted_from_one(legend, everywhere)
        maps = ClassMaps(legend, reading, background)
        may_be_unrelated = legend.is_plain_list or len(legend.names) == 1
        if is_stated or not may_be_unrelated or maps.covers(paths):
            for name in legend.names:
                reading.builder.add_class(name)
            return maps
        reading.builder.findings.note(Problem.UNUSED_NAMES, str(legend.path))
    if is_stated or values_are_classes(everywhere[:: len(everywhere) // SAMPLE + 1], background):
        return ClassMaps(None, reading, background)
    return None
