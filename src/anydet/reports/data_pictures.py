"""Pictures of a dataset: its classes, its sizes, and labelled samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from anydet.batches.transforms.fields import Field
from anydet.datasets.formats.coco_writing import object_fields
from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.datasets.matching import sides_at_model_size
from anydet.reports.files import figure, write_csv
from anydet.structures import ClassificationBatch, DetectionBatch
from anydet_runtime.pictures.drawing import TILE, Mark, draw, shortened
from anydet_runtime.preprocessing import Preprocessing
from anydet_runtime.structures import LabelMap

_DRAWN_CLASSES = 40


def write_class_counts(folder: Path, splits: Mapping[str, Index]) -> None:
    """The splits must share their labels, apart from classes added at the end."""
    names = list(dict.fromkeys(name for index in splits.values() for name in index.classes.names))
    counts = np.zeros((len(names), len(splits)), int)
    for column, index in enumerate(splits.values()):
        rows = [names.index(name) for name in index.classes.names]
        counts[rows, column] = np.bincount(index.labels, minlength=len(rows))
    write_csv(
        folder / "classes.csv",
        ("class", *splits),
        ([n, *c] for n, c in zip(names, counts.tolist(), strict=True)),
    )
    shown = np.argsort(-counts.sum(1), kind="stable")[:_DRAWN_CLASSES]
    with figure(folder / "classes.png", (7, 1.6 + 0.22 * len(shown))) as drawing:
        axes, starts = drawing.subplots(), counts.cumsum(1) - counts
        for column, split in enumerate(splits):
            axes.barh(
                range(len(shown)), counts[shown, column], left=starts[shown, column], label=split
            )
        axes.set_yticks(range(len(shown)), [shortened(names[row]) for row in shown])
        part = f", the first {len(shown)} of {len(names)}" * (len(shown) < len(names))
        axes.set(title=f"Objects per class{part}", ylim=(len(shown) - 0.4, -0.6))
        axes.legend()


def write_sizes(path: Path, splits: Mapping[str, Index], rules: Preprocessing) -> None:
    """Draw the distribution of the images' and the objects' sizes."""
    series = {"Image's long side": [index.sizes.max(1) for index in splits.values()]}
    if all(index.has_boxes for index in splits.values()):
        sides = [sides_at_model_size(index, rules) for index in splits.values()]
        series["Object's side as the model sees it"] = sides
        series["Objects per image"] = [np.diff(index.object_offsets) for index in splits.values()]
    with figure(path, (4.2 * len(series), 3.2)) as drawing:
        for axes, (title, values) in zip(
            drawing.subplots(1, len(series), squeeze=False)[0], series.items(), strict=True
        ):
            top = int(np.concatenate(values).max(initial=1)) + 1
            axes.hist(
                values,
                np.arange(0, top + top // 30 + 2, top // 30 + 1) - 0.5,
                stacked=True,
                label=list(splits),
            )
            axes.set_title(title)
        drawing.axes[0].legend()


def truth_picture(index: Index, row: int) -> Image.Image:
    """An image as it is on disk, with its labels."""
    image, size = read_image(index, row, (TILE, TILE)), index.size(row)
    marks, lines, classes = [], [f"truth: {Path(index.file(row)).name}"], index.classes
    for item in index.objects(row).tolist():
        name = shortened(classes.names[label := int(index.labels[item])])
        if index.has_boxes:
            text = f"{name} (crowd)" if index.crowd[item] else name
            marks.append(
                Mark(index.boxes[item].tolist(), label, text, object_fields(index, item, size))
            )
        else:
            lines.append(name)
    return draw(image, marks, lines, size, (TILE, TILE), classes.names, classes.skeleton)


def _picture(pixels: Tensor, marks: list[Mark], lines: list[str], classes: LabelMap) -> Image.Image:
    image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    return draw(image, marks, lines, None, (TILE, TILE), classes.names, classes.skeleton)


def detection_pictures(
    batch: DetectionBatch, classes: LabelMap, fields: Sequence[Field]
) -> list[Image.Image]:
    """The images of a training batch, with their objects."""
    targets, canvas = batch.targets, (batch.images.shape[2], batch.images.shape[3])
    assert targets is not None
    marks: list[list[Mark]] = [[] for _ in batch.images]
    for n, slot in targets.valid.nonzero().tolist():
        x1, y1, x2, y2 = box = targets.boxes[n, slot].round().int().tolist()
        label, entry = int(targets.labels[n, slot]), dict[str, object]()
        for field in fields if x2 > x1 and y2 > y1 else ():
            entry |= field.as_coco(getattr(targets, field.name)[n, slot].numpy(), box, canvas)
        name = shortened(classes.names[label])
        marks[n].append(Mark((x1, y1, x2 - x1, y2 - y1), label, name, entry))
    return [_picture(x, own, [], classes) for x, own in zip(batch.images, marks, strict=True)]


def classification_pictures(batch: ClassificationBatch, classes: LabelMap) -> list[Image.Image]:
    """The images of a training batch, with their classes: two of them after mixing."""
    assert batch.targets is not None
    lines = ([classes.names[n] for n in row.nonzero()[:, 0].tolist()] for row in batch.targets)
    return [_picture(x, [], own, classes) for x, own in zip(batch.images, lines, strict=True)]
