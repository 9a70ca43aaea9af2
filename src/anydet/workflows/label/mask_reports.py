"""Which of the new masks to look at first: a table, and pictures."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from anydet.datasets.images import read_image
from anydet.reports.files import write_csv
from anydet.workflows.label.mask_store import MaskStore
from anydet_runtime.outputs.run_lengths import compress, decode_columns, encode_window, parse_counts
from anydet_runtime.pictures.drawing import Mark, draw, sheet, shortened

_SIDE, _COLUMNS, _ON_A_SHEET = 280, 5, 20
_CONTEXT = 0.25  # of a box's longer side, on each side of it


class NewMask(NamedTuple):
    """These sort with the least certain first."""

    score: float
    is_drawn: bool  # or else it is empty
    split: str
    row: int
    item: int


def ranked_masks(stores: Mapping[str, MaskStore]) -> list[NewMask]:
    """Every new mask, the least certain first."""
    return sorted(
        NewMask(drawn.score, bool(drawn.counts), split, row, item)
        for split, store in stores.items()
        for row in range(len(store.index))
        for item, drawn in store.masks(row).items()
    )


def write_table(path: Path, stores: Mapping[str, MaskStore], ranked: list[NewMask]) -> None:
    """A row for each new mask. `annotation` is its id in the COCO file of its split."""

    def cells(rank: int, mask: NewMask) -> list[object]:
        index = stores[mask.split].index
        name, box = index.classes.names[index.labels[mask.item]], index.boxes[mask.item].round(2)
        return [
            rank,
            mask.score,
            mask.split,
            index.file(mask.row),
            mask.item + 1,
            name,
            *box.tolist(),
        ]

    header = "rank", "score", "split", "file_name", "annotation", "class"
    rows = (cells(rank, mask) for rank, mask in enumerate(ranked, 1))
    write_csv(path, (*header, "x", "y", "width", "height"), rows)


def _close_ups(store: MaskStore, row: int, ranks: Mapping[int, int]) -> Iterator[Image.Image]:
    """A picture of each of an image's objects that `ranks` has a number for."""
    index, masks = store.index, store.masks(row)
    image, (height, width) = read_image(index, row), index.size(row)
    for item, rank in ranks.items():
        start, sides = index.boxes[item].reshape(2, 2)
        room = max(4, sides.max() * _CONTEXT)
        corners = np.concatenate((start - room, start + sides + room)).clip(0, (width, height) * 2)
        left, top, right, bottom = corners.round().astype(int).tolist()
        frame, fields = (bottom - top, right - left), {}
        if counts := masks[item].counts:
            window = decode_columns(parse_counts(counts), height, left, right)[top:bottom] > 0
            fields["segmentation"] = compress(encode_window(window, 0, 0, frame), frame)
        label, scale = int(index.labels[item]), image.width / width
        mark = Mark([*(start - (left, top)), *sides], label, "", fields)
        title = f"{rank}. {shortened(index.classes.names[label])} {masks[item].score:.2f}"
        part = image.crop((left * scale, top * scale, right * scale + 0.5, bottom * scale + 0.5))
        yield draw(
            part, [mark], [title, shortened(Path(index.file(row)).name)], frame, (_SIDE, _SIDE)
        )


def write_pictures(folder: Path, stores: Mapping[str, MaskStore], ranked: list[NewMask]) -> None:
    """Sheets of close-ups, in the order of `ranked`. Each image is read once."""

    def image_of(rank: int) -> tuple[str, int]:
        return ranked[rank - 1].split, ranked[rank - 1].row

    pictures: dict[int, Image.Image] = {}
    for (split, row), own in groupby(sorted(range(1, len(ranked) + 1), key=image_of), image_of):
        ranks = {ranked[rank - 1].item: rank for rank in own}
        pictures.update(zip(ranks.values(), _close_ups(stores[split], row, ranks), strict=True))
    ordered = [pictures[rank] for rank in sorted(pictures)]
    for number, start in enumerate(range(0, len(ordered), _ON_A_SHEET), 1):
        folder.mkdir(exist_ok=True)
        page = sheet(ordered[start : start + _ON_A_SHEET], _COLUMNS)
        page.save(folder / f"least_certain_{number:03d}.jpg", quality=90)
