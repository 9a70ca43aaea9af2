"""One reader per label format. The built-in ones register themselves as a user's do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from anydet.base.registry import Registry
from anydet.datasets.builder import IndexBuilder
from anydet.datasets.formats.parsing.image_finder import ImageFinder, image_size
from anydet.datasets.index import Index, open_file
from anydet.datasets.settings import DataSettings
from anydet.datasets.tree import Source, Tree

# Where a folder holds several formats, the first wins. Users' formats come after these.
_BUILT_IN = (
    *("coco", "cvat", "via", "labelme", "voc", "yolo", "masks", "tfrecord"),
    *("label_studio", "createml", "supervisely", "csv_boxes", "kitti", "dota"),
    *("labelme_flags", "label_studio_choices", "csv_classes", "folders"),
)
_MODULES = {  # where it is not the format's name
    "yolo": "yolo.reader",
    "masks": "masks.reader",
    "labelme_flags": "labelme",
    "label_studio": "label_studio.shapes",
    "label_studio_choices": "label_studio.choices",
}

ONLY_CLASS = "object"  # the name that objects get when their labels have no classes


class Reading(NamedTuple):
    """What a reader works with."""

    builder: IndexBuilder
    images: ImageFinder
    tree: Tree  # every label file that it reads must be in here, or the cache misses changes
    settings: DataSettings

    def image_size(self, file: str) -> tuple[int, int]:
        """An image's height and width, for labels in fractions of it."""
        return image_size(file, self.settings.exif)


@dataclass(frozen=True)
class LabelFormat:
    """A way of storing labels in files.

    Attributes:
        name: its value of `data.format`
        discover: finds the label files in a folder, as a `Source` per split
        read: adds the images and objects of one `Source` to `Reading.builder`
        has_boxes: false for labels that give each image one class
        open_image: opens an image that is not a file of its own
        single_file: a split is one file, which may lie anywhere
        records_sizes: the labels give the images' sizes, so results can be scored without images
    """

    name: str
    discover: Callable[[Tree], list[Source]]
    read: Callable[[Source, Reading], None]
    has_boxes: bool = True
    open_image: Callable[[Index, int], Image.Image] = open_file
    single_file: bool = False
    records_sizes: bool = False


FORMATS = Registry[LabelFormat](
    "data.format", "anydet.formats", (f"{__name__}.{_MODULES.get(n, n)}" for n in _BUILT_IN)
)


def register_format(label_format: LabelFormat) -> LabelFormat:
    """Make a format available to `data.format`, by its name and to `auto`."""
    FORMATS.add(label_format.name, label_format)
    return label_format


def all_formats() -> list[LabelFormat]:
    """Every format, in the order that discovery tries them."""
    formats = FORMATS.everything()
    return [formats[name] for name in dict.fromkeys([*_BUILT_IN, *sorted(formats)])]
