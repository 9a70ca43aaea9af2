"""What a table says about an object: in objects.csv, in tracks.csv and from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..structures import LabelMap
from .fields import FIELDS
from .fields.field import Result, Row
from .pixel_size import PixelSize

_BOX = "x", "y", "width", "height"
_FIRST = "class", "score", *_BOX, "mask_area", "threshold"  # programs may read these by position
_BOX_POWERS = {"width": 1, "height": 1}
_POWERS = _BOX_POWERS | {k: x for field in FIELDS for k, x in field.powers.items()}


@dataclass(frozen=True)
class ObjectTable:
    """The columns of a model's objects, and their rows.

    Attributes:
        thresholds: the score from which each class counts, by its name
        pixel_size: adds each length and area in its unit
        extra: keys of the entries that are copied to the last columns
    """

    classes: LabelMap
    thresholds: Mapping[str, float]
    pixel_size: PixelSize | None = None
    extra: tuple[str, ...] = ()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Their names, in order."""
        names = [*_FIRST, *(name for field in FIELDS for name in field.columns(self.classes))]
        if self.pixel_size:
            names += [self.pixel_size.column(name, power) for name, power in _POWERS.items()]
        return tuple(dict.fromkeys([*names, *self.extra]))

    def rows(self, entries: Sequence[Result]) -> list[Row]:
        """A row for each entry of predictions.json. An empty cell is None."""
        rows = [self._begun(entry) for entry in entries]
        for field in FIELDS:
            if places := [n for n, entry in enumerate(entries) if field.key in entry]:
                cells = field.cells([entries[n] for n in places], self.classes)
                for n, each in zip(places, cells, strict=True):
                    rows[n].update(each)
        if scale := self.pixel_size:
            for name, power in _POWERS.items():
                for row in rows:
                    if row[name] is not None:
                        row[scale.column(name, power)] = scale.convert(row[name], power)
        return rows

    def sizes(self, row: Row) -> Row:
        """The cells that tell best how large an object is: a field's, or else its box's."""
        choices = *(field.powers for field in FIELDS), _BOX_POWERS
        powers = next((x for x in choices if any(row[name] is not None for name in x)), _BOX_POWERS)
        scale = self.pixel_size
        names = [scale.column(name, power) if scale else name for name, power in powers.items()]
        return {name: row[name] for name in names}

    def _begun(self, entry: Result) -> Row:
        name = entry["category_name"]
        row: Row = dict.fromkeys(self.columns) | {key: entry.get(key) for key in self.extra}
        row |= {"class": name, "score": round(entry["score"], 4)}
        if "bbox" in entry:
            row.update(zip(_BOX, entry["bbox"], strict=True))
            row["threshold"] = round(self.thresholds[name], 4)
        return row
