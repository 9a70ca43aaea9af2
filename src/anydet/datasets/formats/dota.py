"""DOTA: a text file per image, with each object's four corners in pixels, and then its class."""

import re

from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.sniffing import files_per_image
from anydet.datasets.formats.parsing.text_files import located_errors, numbered_lines
from anydet.datasets.shapes import extent
from anydet.datasets.tree import Source, Tree

_LINE = re.compile(
    r"(?P<corners>(-?[\d.]+\s+){8})(?P<name>[^\W\d].{0,200}?)(\s+(?P<difficult>\d))?"
)
_HEADER = re.compile("(imagesource|gsd|acquisition dates):")


def is_dota(start: str) -> bool:
    """Whether this is the start of a DOTA file."""
    lines = start.splitlines()[:3]
    return any(_HEADER.match(line) or _LINE.fullmatch(line.strip()) for line in lines)


def discover(tree: Tree) -> list[Source]:
    """The DOTA label files of a dataset, by split."""
    return tree.sources(files_per_image(tree, ".txt", is_dota))


def read(source: Source, reading: Reading) -> None:
    """Add the image of each DOTA file, and the upright box around each of its objects."""
    builder = reading.builder
    for path, twin in zip(source.files, reading.images.twins(source.files), strict=True):
        row = builder.add_image(source.name_of(path), reading.images.choose(path, twin))
        with located_errors(path) as place:
            for number, line in numbered_lines(path):
                place.now = f"line {number}"
                if match := _LINE.fullmatch(line):
                    box = extent([float(word) for word in match["corners"].split()])
                    label, difficult = builder.add_class(match["name"]), match["difficult"] or "0"
                    builder.add_object(row, label, place.now, box, difficult=difficult != "0")
                elif not _HEADER.match(line):
                    raise ValueError("it is not eight numbers followed by a class")


register_format(LabelFormat("dota", discover, read))
