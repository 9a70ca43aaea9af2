"""KITTI's object labels: a text file per image, of which only the 2D boxes are read."""

import re

from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.sniffing import files_per_image
from anydet.datasets.formats.parsing.text_files import located_errors, numbered_lines
from anydet.datasets.tree import Source, Tree

# A class; truncation, occlusion and an angle; the box; seven numbers in 3D; and perhaps a score.
_LINE = re.compile(r"(?P<name>[^\W\d][^:\r\n]{0,200}?)(?P<numbers>([^\S\r\n]+[-+\d.,eE]+){14,15})")


def _fits(start: str) -> bool:
    return any(_LINE.fullmatch(line.strip()) for line in start.splitlines()[:3])


def discover(tree: Tree) -> list[Source]:
    """The KITTI label files of a dataset, by split."""
    return tree.sources(files_per_image(tree, ".txt", _fits))


def read(source: Source, reading: Reading) -> None:
    """Add the image and the boxes of each KITTI file."""
    builder = reading.builder
    # label_2 goes with image_2, and not with the other camera's image_3.
    beside = [
        f.parent.with_name(f.parent.name.replace("label_", "image_")) / f.name for f in source.files
    ]
    for path, twin in zip(source.files, reading.images.twins(beside), strict=True):
        row = builder.add_image(source.name_of(path), reading.images.choose(path, twin))
        with located_errors(path) as place:
            for number, line in numbered_lines(path):
                place.now = f"line {number}"
                if not (match := _LINE.fullmatch(line)):
                    raise ValueError("it is not a class followed by KITTI's 14 numbers")
                x1, y1, x2, y2 = map(float, match["numbers"].replace(",", ".").split()[3:7])
                if match["name"].lower() == "dontcare":
                    builder.findings.note(Problem.NOT_AN_OBJECT, f"{path} (line {number})")
                else:
                    label = builder.add_class(match["name"])
                    builder.add_object(row, label, place.now, (x1, y1, x2 - x1, y2 - y1))


register_format(LabelFormat("kitti", discover, read))
