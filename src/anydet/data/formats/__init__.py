"""One reader per label format.

A reader is a module with two functions:

    discover(tree: Tree) -> list[Source]
    read(source: Source, reading: Reading) -> None

One whose images are not files of their own also has `open_image(index, row)`.
"""

from typing import NamedTuple

from anydet.data.builder import IndexBuilder
from anydet.data.image_finder import ImageFinder
from anydet.data.settings import DataSettings
from anydet.data.tree import Tree


class Reading(NamedTuple):
    """What a reader works with."""

    builder: IndexBuilder
    images: ImageFinder
    tree: Tree  # every label file that it reads must be in here, or the cache misses changes
    settings: DataSettings
