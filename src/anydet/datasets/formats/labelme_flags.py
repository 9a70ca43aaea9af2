"""LabelMe for classification, where the ticked flag is the class of a whole image."""

from anydet.datasets.discovery.tree import Source, Tree
from anydet.datasets.formats import LabelFormat, Reading, labelme, register_format
from anydet.datasets.formats.findings import Quirk
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet_runtime.errors import first_few


def discover(tree: Tree) -> list[Source]:
    """The LabelMe files of a dataset, by split, if they have flags and no shapes."""
    files = labelme.label_files(tree)
    return tree.sources(files) if labelme.has_only_flags(files) else []


def read(source: Source, reading: Reading) -> None:
    """Add the image of each LabelMe file, with its flag."""
    builder = reading.builder
    for path, content, file in labelme.contents(source, reading):
        with located_errors(path) as place:
            place.now, flags = "its flags", labelme.ticked_flags(content)
            if len(flags) > 1:
                raise ValueError(
                    f"{first_few(flags)} are ticked, and a classifier learns one class per image"
                )
            if flags:
                row = builder.add_image(source.name_of(path), file)
                builder.add_object(row, builder.add_class(flags[0]), flags[0])
            else:
                builder.findings.note(Quirk.NO_CLASS, file)


LABELME_FLAGS = register_format(
    LabelFormat("labelme_flags", discover, read, has_boxes=False, open_image=labelme.open_image)
)
