"""The files that say which class each value or colour of a mask stands for."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anydet.datasets.formats.masks.pixels import Pixels, packed
from anydet.datasets.formats.parsing import tables
from anydet.datasets.formats.parsing.text_files import MALFORMED, numbered_lines, read_json
from anydet.datasets.tree import Tree, is_image_name, nearest
from anydet_runtime.errors import UserError

_FILE_NAME = re.compile(
    r"_?(label_?map|(class|label)_?(names?|colou?rs?|dict|map(ping)?)|classes|labels|id2label"
    r"|obj_class_to_machine_color)(_seg)?\.(txt|csv|json)",
    re.IGNORECASE,
)
_BACKGROUND = re.compile(r"_*(back.?ground|bg|unlabell?ed|void|ignore|none)_*", re.IGNORECASE)
_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_LINES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<name>[^:]+):({_RGB})?:[^:]*:[^:]*",  # CVAT's labelmap.txt
        rf"{_RGB}\s+(?P<name>.+)",  # CamVid's label_colors.txt
        rf"(?P<name>.+?)[\s:,]+{_RGB}",
        r"(?P<value>\d+)[\s:,=]+(?P<name>.+)",
        r"(?P<name>.+?)\s*[:,=]\s*(?P<value>\d+)",
        r"(?P<name>.+)",
    )
]
_VOID = 255, packed(224, 224, 192)  # Pascal's outline, as an index and as a colour


def _pascal_colour(value: int) -> int:
    """LabelMe and Pascal colour a value by dealing its bits out to red, green and blue."""
    return packed(*(sum((value >> 3 * n + c & 1) << 7 - n for n in range(3)) for c in range(3)))


@dataclass
class Legend:
    """The classes of a mask's values and colours. The background's name is empty."""

    path: Path
    by_value: dict[int, str] = field(default_factory=dict)
    by_colour: dict[int, str] = field(default_factory=dict)
    is_plain_list: bool = True  # it only has names, so it may be meant for something else

    def add(self, name: str, value: object = None, colour: tuple[object, ...] = ()) -> None:
        """Add a class. Without a `value`, it has that of its position."""
        name = "" if _BACKGROUND.fullmatch(name.strip()) else name.strip()
        self.by_value[len(self.by_value) if value is None else int(str(value))] = name
        if colour:
            self.by_colour[packed(*(int(str(part)) for part in colour))] = name
        self.is_plain_list = self.is_plain_list and value is None and not colour

    @property
    def names(self) -> list[str]:
        """The classes, without the background."""
        return list(dict.fromkeys(filter(None, self.by_value.values())))

    def classes(self, pixels: Pixels, values: list[int]) -> dict[int, str | None]:
        """The class of each of a mask's values. It is None for one that is not listed."""
        colours = self.by_colour
        if pixels.is_colour and not colours:
            colours = {_pascal_colour(value): name for value, name in self.by_value.items()}
        by_colour = {value: colours.get(pixels.colour(value)) for value in values}
        by_value = {value: self.by_value.get(value) for value in values}
        if len(self.names) == 1 and not self.by_colour and set(values) <= {0, 255}:
            by_value[255] = self.names[0]  # black and white
        readings = [by_colour] if pixels.is_colour else [by_colour, by_value]
        found = min(readings, key=lambda names: list(names.values()).count(None))
        # White alone on black is a shape, and not an outline around other shapes.
        blank = (0,) if set(values) <= {0, 255} and not pixels.palette else (0, *_VOID)
        return {v: "" if name is None and v in blank else name for v, name in found.items()}

    def denoised(self, pixels: Pixels) -> Pixels:
        """A JPEG's pixels, each with the nearest colour that is listed."""
        from scipy import ndimage, spatial

        known = np.array(sorted({0, *self.by_colour}))
        colours = pixels.values.astype(np.int32) * (1 if pixels.is_colour else 0x010101)
        rgb = [np.stack((each >> 16, each >> 8 & 255, each & 255), -1) for each in (known, colours)]
        closest = spatial.KDTree(rgb[0]).query(rgb[1])[1]
        # The blur between two colours may be nearest to a third, in a thin line.
        solid = ndimage.morphological_gradient(closest, 3) == 0
        if solid.any():
            rows, columns = ndimage.distance_transform_edt(~solid, return_indices=True)[1]
            closest = closest[rows, columns]
        return Pixels(known[closest], is_colour=True)


def _read_lines(legend: Legend) -> None:
    lines = [line for _, line in numbered_lines(legend.path) if line != "__ignore__"]
    odd = [line for line in lines if not _LINES[0].fullmatch(line)]
    if odd and len(odd) < len(lines):
        number = next(n for n, line in numbered_lines(legend.path) if line == odd[0])
        raise UserError(f"{legend.path}, line {number}: it is not NAME:R,G,B::. Correct it.")
    pattern = next(p for p in _LINES if all(map(p.fullmatch, lines)))
    for match in filter(None, map(pattern.fullmatch, lines)):
        parts = match.groupdict()
        colour = (parts["r"], parts["g"], parts["b"]) if parts.get("r") else ()
        legend.add(parts["name"], parts.get("value"), colour)


def _read_table(legend: Legend) -> None:
    table = tables.read_table(legend.path)
    name = table.column((*tables.CLASS_COLUMNS[:8], "name", "classnames"))
    value = table.column(("pixelvalue", "value", "index", "classid", "id"))
    channels = [table.column(names) for names in (("r", "red"), ("g", "green"), ("b", "blue"))]
    if name is not None and (value is not None or None not in channels):
        for row in table.rows:
            colour = () if None in channels else tuple(map(row.cell, channels))
            legend.add(row.cell(name), row.cell(value) or None, colour)


def _read_mapping(legend: Legend) -> None:
    content = read_json(legend.path)
    if isinstance(content, list):
        for name in content:
            legend.add(name)
        return
    for key, entry in content.items():
        if isinstance(entry, list):
            legend.add(key, colour=tuple(entry))
        elif isinstance(entry, str):
            legend.add(entry, key)
        else:
            legend.add(key, entry)


def find_legend(tree: Tree, masks: Path) -> Legend | None:
    """The legend that is nearest to a folder of masks, if there is one."""
    readers = {".txt": _read_lines, ".csv": _read_table, ".json": _read_mapping}
    legends = {}
    for suffix, read in readers.items():
        for file in tree.files(suffix, named=_FILE_NAME.fullmatch):
            with suppress(*MALFORMED):  # it is a file of another kind
                read(legend := Legend(file))
                if legend.names and not is_image_name(legend.names[0].split()[0]):
                    legends[file] = legend
    path = nearest(sorted(legends, key=lambda path: legends[path].is_plain_list), masks)
    return legends[path] if path else None
