"""TFRecord shards in the schema of TensorFlow's object detection API."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.coco import id_key
from anydet.datasets.formats.parsing.embedded_masks import mask_runs
from anydet.datasets.formats.parsing.image_finder import image_size
from anydet.datasets.formats.parsing.records import (
    Features,
    open_record,
    read_label_map,
    read_records,
)
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.index import Index
from anydet.datasets.ragged import Ragged
from anydet.datasets.tree import Source, Tree
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.inputs.file_kinds import RECORDS


def discover(tree: Tree) -> list[Source]:
    """The shards of a dataset, by split."""
    return tree.sources(tree.files(RECORDS), by_name=True)


def _check_complete(shards: Sequence[Path], findings: Findings) -> None:
    """Shards number themselves, so one that a copy left out shows."""
    present = set(shards)
    for shard in shards:
        if match := re.fullmatch(r"(.*-)(\d+)(-of-(\d{1,5}).*)", shard.name):
            following = shard.with_name(f"{match[1]}{int(match[2]) + 1:0{len(match[2])}}{match[3]}")
            if int(match[2]) + 1 < int(match[4]) and following not in present:
                findings.note(Problem.ABSENT_SHARD, str(following))


def _label_map(tree: Tree, shard: Path) -> dict[int, str]:
    """The names in the nearest .pbtxt file."""
    paths = [path for path in tree.files(".pbtxt") if shard.is_relative_to(path.parent)]
    paths = sorted(paths, key=lambda path: -len(path.parts)) or list(tree.files(".pbtxt"))
    return read_label_map(paths[0]) if paths else {}


def _text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def _first(features: Features, key: str) -> Any:
    return next(iter(features.get(f"image/{key}", ())), None)


def _source_id(features: Features) -> int | str | None:
    given = _first(features, "source_id") or _first(features, "filename")
    return id_key(_text(given)) if given else None


def _size(features: Features) -> tuple[int, int]:
    if (height := _first(features, "height")) and (width := _first(features, "width")):
        return int(height), int(width)
    return image_size(io.BytesIO(_first(features, "encoded")))


def _add_objects(
    builder: IndexBuilder, row: int, features: Features, names: dict[int, str]
) -> None:
    count = len(features.get("image/object/bbox/xmin", ()))

    def column(key: str, required: bool = False) -> Sequence[Any]:
        values = features.get(f"image/object/{key}", ())
        if len(values) != count and (values or required):
            raise ValueError(f"it has {count} boxes and {len(values)} of image/object/{key}")
        return values or [None] * count

    height, width = builder.size(row)
    corners = [column(f"bbox/{key}", required=True) for key in ("xmin", "ymin", "xmax", "ymax")]
    others = map(column, ("class/label", "class/text", "mask", "area", "is_crowd", "difficult"))
    for number, values in enumerate(zip(*corners, *others, strict=True), 1):
        x1, y1, x2, y2, category, text, mask, area, crowd, difficult = values
        if text:
            label = builder.add_class(_text(text), category)
        elif category is not None:
            label = builder.add_class(names.get(category, str(category)), category)
        else:
            raise ValueError("it has neither image/object/class/label nor class/text")
        builder.add_object(
            row,
            label,
            number,
            (x1 * width, y1 * height, (x2 - x1) * width, (y2 - y1) * height),
            runs=mask_runs(mask) if mask else None,
            area=area if area and area > 1 else np.nan,  # some writers give a fraction
            crowd=bool(crowd),
            difficult=bool(difficult),
        )


def read(source: Source, reading: Reading) -> None:
    """Add the image and the objects of each record."""
    builder, names = reading.builder, _label_map(reading.tree, source.files[0])
    _check_complete(source.files, builder.findings)
    seen: set[int | str] = set()
    for shard in source.files:
        for file, features in read_records(shard):
            image_id = _source_id(features) if features else None
            if image_id is None or image_id in seen:
                image_id = file.removeprefix(str(source.path))[1:]
            seen.add(image_id)
            with located_errors(file, "its features"):
                row = builder.add_image(image_id, file, *(_size(features) if features else ()))
                _add_objects(builder, row, features or {}, names)


def join_records(index: Index, shards: Sequence[Path], findings: Findings) -> Index:
    """Give the images of a COCO file their records, by source id."""
    places = {
        _source_id(features): file
        for shard in shards
        for file, features in read_records(shard)
        if features
    }
    ids = [id_key(index.image_id(row)) for row in range(len(index))]
    if places.keys().isdisjoint(ids):
        raise UserError(
            f"No image/source_id in {first_few(shards)} is an image id of the {findings.split} "
            f"labels. Set data.{findings.split}.images to the shards that go with them."
        )
    files = [places.pop(key, f"the record with source id {key}") for key in ids]
    findings.note(Problem.UNLABELLED_IMAGE, *places.values())
    return replace(index, files=Ragged.of_texts(files))


TFRECORD = register_format(
    LabelFormat("tfrecord", discover, read, open_image=open_record, records_sizes=True)
)
