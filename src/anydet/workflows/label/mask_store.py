"""The masks of a run that has not finished: on disk, so that it can continue, in little memory."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.storage.atomic import write_text
from anydet.storage.cache import short_hash
from anydet.workflows.label.masker import Drawn, Masker
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.backlog import Backlog

_PIXELS_READ_AHEAD = 50_000_000


def bare_boxes(index: Index) -> Index:
    """The objects that are to get a mask. A crowd region is not one object, and gets none."""
    return index.select_objects(~index.has_mask & ~index.crowd)


def _read(index: Index, row: int) -> tuple[int, Image.Image | UserError]:
    try:
        return row, read_image(index, row)
    except UserError as error:
        return row, error


def _read_ahead(index: Index, rows: list[int]) -> Iterator[tuple[int, Image.Image | UserError]]:
    backlog = Backlog[tuple[int, Image.Image | UserError]](_PIXELS_READ_AHEAD)
    for row in rows:
        yield from backlog.add(partial(_read, index, row), int(index.sizes[row].prod()))
    yield from backlog.finish()


class MaskStore:
    """The masks of one split, with a file in `folder` for each image.

    A file is named by its image's content and boxes, so that a change to either is drawn anew.
    """

    def __init__(self, folder: Path, index: Index) -> None:
        self.folder, self.index, self._bare = folder, index, bare_boxes(index)
        self.unreadable: dict[int, str] = {}  # why, by row

    def _path(self, row: int) -> Path:
        bare = self._bare
        pixels = int(bare.digests[row]), bool(bare.upright[row]), bare.pixel_range, bare.bands
        boxes = bare.boxes[bare.objects(row)].tobytes()
        return self.folder / short_hash(pixels, bare.size(row), boxes)

    def waiting(self) -> list[int]:
        """The rows of the images whose masks have yet to be drawn."""
        rows = np.flatnonzero(np.diff(self._bare.object_offsets)).tolist()
        return [row for row in rows if not self._path(row).exists()]

    def fill(self, masker: Masker, rows: list[int]) -> Iterator[None]:
        """Draw the masks of these images, and yield after each."""
        bare = self._bare
        for row, image in _read_ahead(bare, rows):
            if isinstance(image, UserError):
                self.unreadable[row] = str(image)
            else:
                drawn = masker.draw(image, bare.boxes[bare.objects(row)], bare.size(row))
                write_text(self._path(row), json.dumps(drawn))
            yield

    def masks(self, row: int) -> dict[int, Drawn]:
        """The new masks of an image, by their objects' numbers in the index."""
        own = self._bare.shape_rows[self._bare.objects(row)]
        if not len(own) or row in self.unreadable:
            return {}
        items = self.index.objects(row)
        items = items[np.isin(self.index.shape_rows[items], own)].tolist()
        stored = json.loads(self._path(row).read_bytes())
        return {item: Drawn(*each) for item, each in zip(items, stored, strict=True)}
