"""suspects.csv, and a picture of each of the first suspects."""

from pathlib import Path

import numpy as np
from PIL import Image

from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.evaluation.suspects import Suspect
from anydet.reports.files import write_csv
from anydet_runtime.pictures.drawing import TILE, Mark, draw, sheet, shortened

_SIDE, _ON_A_SHEET = 3 * TILE // 4, 20
_BOX = ("x", "y", "width", "height")


def _close_up(index: Index, suspect: Suspect, image: Image.Image, title: str) -> Image.Image:
    """The suspect with its surroundings: its label in red, and what the model sees in yellow."""
    names, marks = index.classes.names, []
    if suspect.item is not None:
        label = int(index.labels[suspect.item])
        box = index.boxes[suspect.item].tolist()
        marks.append(Mark(box, label, f"label: {shortened(names[label])}", verdict="false"))
    if suspect.box and suspect.label is not None:
        text = f"model: {shortened(names[suspect.label])}"
        marks.append(Mark(suspect.box, suspect.label, text, verdict="missed"))
    boxes, limits = np.array([mark.box for mark in marks]), np.array(index.size(suspect.row)[::-1])
    start, end = boxes[:, :2].min(0), (boxes[:, :2] + boxes[:, 2:]).max(0)
    sides = np.minimum(max(2.5 * (end - start).max(), 64), limits).round()
    corner = ((start + end - sides) / 2).clip(0, limits - sides).round()
    for item in index.objects(suspect.row).tolist():
        if item != suspect.item:
            marks.append(Mark(index.boxes[item].tolist(), 0, "", verdict="found"))
    moved = [m._replace(box=np.subtract(m.box, (*corner, 0, 0)).tolist()) for m in marks]
    window = np.concatenate((corner, corner + sides)) * np.tile(image.size / limits, 2)
    frame = int(sides[1]), int(sides[0])
    return draw(image.crop(tuple(window)), moved, [title], frame, (_SIDE, _SIDE))


def _picture(index: Index, suspect: Suspect, rank: int) -> Image.Image:
    image, names = read_image(index, suspect.row), index.classes.names
    title = f"{rank}. {suspect.kind} {suspect.score:.2f}: {Path(index.file(suspect.row)).name}"
    if index.has_boxes:
        return _close_up(index, suspect, image, title)
    lines = [
        title,
        f"label: {names[index.labels[suspect.row]]}",
        f"model: {names[suspect.label or 0]}",
    ]
    return draw(image, lines=lines, sides=(_SIDE, _SIDE))


def write_suspects(
    folder: Path, index: Index, suspects: list[Suspect], file_names: list[str], drawn: int
) -> None:
    """Write the table, pictures of the first `drawn` suspects, and a sheet of the very first."""
    names, rows, nowhere = index.classes.names, [], [None] * 4
    pictures = [f"pictures/{n:04d}_{each.kind}.jpg" for n, each in enumerate(suspects[:drawn], 1)]
    for n, (score, likely, kind, row, item, label, seen) in enumerate(suspects):
        given = None if item is None else names[index.labels[item]]
        box = index.boxes[item].round(2).tolist() if item is not None and index.has_boxes else seen
        suggested = None if label is None else names[label], *(seen or nowhere)
        picture = pictures[n] if n < drawn else None
        place = file_names[row], kind, round(score, 4), *(box or nowhere)
        rows.append((*place, given, *suggested, picture, "yes" if likely else "no"))
    suggestions = (f"suggested_{name}" for name in ("class", *_BOX))
    header = "file_name", "kind", "score", *_BOX, "class", *suggestions, "picture", "likely"
    write_csv(folder / "suspects.csv", header, rows)
    first = []
    for rank, (suspect, name) in enumerate(zip(suspects, pictures, strict=False), 1):
        (folder / name).parent.mkdir(exist_ok=True)
        (close_up := _picture(index, suspect, rank)).save(folder / name, quality=88)
        if rank <= _ON_A_SHEET:
            first.append(close_up)
    if first:
        sheet(first, 5).save(folder / "suspects.jpg", quality=88)
