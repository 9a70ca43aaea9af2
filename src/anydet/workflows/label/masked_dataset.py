"""Writing a split with its new masks: as COCO JSON to train on, and for a labelling tool."""

import io
import json
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as mask_codec

from anydet.datasets import drafts
from anydet.datasets.formats.coco_writing import MODEL_MASK, coco_annotations, coco_lists
from anydet.datasets.formats.yolo.project import is_name_file
from anydet.datasets.images import read_image
from anydet.datasets.index import Index, digest_of
from anydet.datasets.shapes import rectangle
from anydet.deploy.prelabels.copies import is_plain
from anydet.deploy.prelabels.label_files import WRITERS, Labelled, Shape
from anydet.evaluation.outlines import polygons_of
from anydet.storage.atomic import replacing
from anydet.workflows.label.mask_store import MaskStore
from anydet_runtime.inputs.file_kinds import IMAGE_SUFFIXES, suffix_of


def _stems(index: Index) -> list[str]:
    """A name for each image. Label files go by it, so a shared one gets the image's number."""
    stems = [Path(file).stem for file in index.all_files()]
    while True:
        counts = Counter(stem.casefold() for stem in stems)
        taken = [counts[stem.casefold()] > 1 or is_name_file(f"{stem}.txt") for stem in stems]
        if not any(taken):
            return stems
        stems = [f"{row + 1}_{stem}" if taken[row] else stem for row, stem in enumerate(stems)]


def _copy_image(index: Index, row: int, stem: Path, for_tool: bool) -> Path:
    """Copy an image byte for byte, or write it as a PNG if it would be read differently."""
    file = Path(index.file(row))
    is_own_file = suffix_of(file.name) in IMAGE_SUFFIXES and file.is_file()
    with index.open_image(index, row) as image:
        stream = getattr(image, "fp", None)
        embedded = stream.getvalue() if isinstance(stream, io.BytesIO) else None
        as_it_is = (is_own_file or embedded) and index.upright[row]
        if for_tool and as_it_is:
            fits = sorted(image.size) == sorted(index.size(row))  # with or without its rotation
            as_it_is = fits and is_plain(image)
        kind = "jpg" if image.format in ("JPEG", "MPO") else str(image.format).lower()
        suffix = file.suffix if is_own_file else f".{kind}"
    path = Path(f"{stem}{suffix if as_it_is else '.png'}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not as_it_is:
        pixels = read_image(index, row).resize(index.size(row)[::-1], Image.Resampling.BILINEAR)
        pixels.info = {}  # whose rotation is the source's
        pixels.save(path, compress_level=1)
    elif embedded:
        path.write_bytes(embedded)
    else:
        shutil.copyfile(file, path)
    return path


def _annotations(store: MaskStore, row: int, image_id: int) -> Iterator[dict[str, Any]]:
    index, masks = store.index, store.masks(row)
    for item, entry in zip(index.objects(row), coco_annotations(index, row, image_id), strict=True):
        if item in masks and masks[item].counts:
            mask = {"size": list(index.size(row)), "counts": masks[item].counts}
            entry.update(segmentation=mask, area=float(mask_codec.area(mask)))
            entry[MODEL_MASK] = True
        yield entry


def write_coco_split(folder: Path, split: str, store: MaskStore, info: dict[str, Any]) -> None:
    """`annotations/instances_SPLIT.json`, an object at a time, and the images under `SPLIT/`."""
    index, stems = store.index, _stems(store.index)
    rows = [row for row in range(len(index)) if row not in store.unreadable]
    names = {row: _copy_image(index, row, folder / split / stems[row], False).name for row in rows}
    lists = coco_lists(index, lambda row: names.get(row, ""))
    images = {row: lists["images"][row] for row in rows}
    start = json.dumps({"info": info, **lists, "images": list(images.values())})
    entries = (x for row, image in images.items() for x in _annotations(store, row, image["id"]))
    with replacing(folder / "annotations" / f"instances_{split}.json") as file:
        file.write(f'{start[:-1]}, "annotations": ['.encode())
        for number, entry in enumerate(entries):
            file.write(f"{',' if number else ''}\n{json.dumps(entry)}".encode())
        file.write(b"\n]}\n")


def _shapes(store: MaskStore, row: int) -> Iterator[Shape]:
    """An object without a mask becomes its box's outline, since YOLO cannot mix the two kinds."""
    index, masks = store.index, store.masks(row)
    for item, entry in zip(index.objects(row), _annotations(store, row, 0), strict=True):
        if entry["iscrowd"]:  # no tool's format has these
            continue
        mask, (x, y, width, height) = entry["segmentation"], entry["bbox"]
        parts = polygons_of(mask) if isinstance(mask, dict) else index.polygons(item)
        parts = parts or [np.reshape(rectangle(x, y, x + width, y + height), (4, 2))]
        score = masks[item].score if item in masks else 1.0 if MODEL_MASK in entry else None
        yield Shape(int(index.labels[item]), score, entry["bbox"], tuple(parts), entry["area"])


def write_for_tool(folder: Path, tool: str, store: MaskStore, rows: list[int]) -> None:
    """These images in a tool's format, with the record by which the model's outlines are known."""
    index, stems, entries = store.index, _stems(store.index), list[drafts.DraftImage]()

    def labelled(row: int) -> Labelled:
        path = _copy_image(index, row, folder / "images" / stems[row], True)
        shapes, (height, width) = list(_shapes(store, row)), index.size(row)
        drawn = [shape for shape in shapes if shape.score is not None]
        if objects := [
            drafts.outlined_object(index.classes.names[x.label], x.parts) for x in drawn
        ]:
            digest = digest_of(path.read_bytes())
            entries.append(drafts.DraftImage(path.name, digest, height, width, objects))
        return Labelled(path.name, width, height, shapes, predicted=False)

    classes = replace(index.classes, skeleton=None)  # only the masks are to be corrected
    WRITERS[tool](folder, (labelled(row) for row in rows), classes)
    drafts.write_draft(drafts.Draft(str(folder.absolute()), tool, entries, only_masks=True))
