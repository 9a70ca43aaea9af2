"""Validation with masks, from the label and image files to AP."""

import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import torch
from pycocotools.coco import COCO

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import DataSettings, SplitPaths
from anydet.hardware.host_memory import keep_freed_memory
from anydet.models.base import Model
from anydet.tasks import MASKS
from table import stock_torchvision
from table.allocator import process_with_defaults
from table.detectors import CLASSES, SMALL, coco_batch, trained_pair
from table.rows import Row, take_turns

_IMAGES = 8
_SIZES = {"min_size": SMALL[0], "max_size": SMALL[1]}


def _write_subset(root: Path, path: Path) -> None:
    """It starts with the images that the heads have seen, so that there is an AP to compare."""
    index, batch = coco_batch(root, SMALL)
    seen = {Path(index.file(row)).name for row in batch.rows.tolist()}
    content = json.loads((root / "annotations" / "instances_train2017.json").read_bytes())
    images = sorted(content["images"], key=lambda image: image["file_name"] not in seen)[:_IMAGES]
    ids = {image["id"] for image in images}
    subset = {
        "images": images,
        "annotations": [item for item in content["annotations"] if item["image_id"] in ids],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, CLASSES + 1)],
    }
    path.write_text(json.dumps(subset), encoding="utf-8")


@cache
def _models(weights: Path) -> tuple[torch.nn.Module, Model]:
    return trained_pair("maskrcnn", weights, **_SIZES)


def _theirs(weights: Path, labels: Path, images: Path) -> str:
    with contextlib.redirect_stdout(io.StringIO()):
        scores = stock_torchvision.score(_models(weights)[0], COCO(labels), images)
    return f"mask AP {scores['val/segm/AP']:.3f}"


def _ours(weights: Path, labels: Path, images: Path) -> str:
    settings = DataSettings(val=SplitPaths(str(labels), str(images)), **_SIZES)
    index = load_dataset(settings, MASKS, ("val",)).splits["val"]
    model, evaluator = _models(weights)[1].eval(), MASKS.evaluator(index, 100, "hotcoco")
    for batch in Loaders(settings, MASKS).evaluation(index):
        evaluator.add(batch, model.predict(batch))
    detections = sum(map(len, evaluator.outputs.values())) / len(index)
    return f"{evaluator.score()['segm/AP']:.3f}; {detections:.0f} detections an image"


def validation_rows(root: Path, weights: Path, rounds: int) -> list[Row]:
    keep_freed_memory()  # as `evaluate` does
    notes = {}

    def timed(name: str, side: Callable[[], str]) -> float:
        started = time.perf_counter()
        notes[name] = side()
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as folder, process_with_defaults() as pool:
        _write_subset(root, labels := Path(folder, "instances_val.json"))
        files = weights, labels, root / "train2017"
        sides = {
            "installed": partial(pool.apply, _theirs, files),
            "ours": partial(_ours, *files),
            "tuned": partial(_theirs, *files),
        }
        installed, ours, tuned = take_turns([partial(timed, *s) for s in sides.items()], rounds)
    note = "{installed} and {ours}".format(**notes)
    return [
        Row(f"Validation with masks, {_IMAGES} images", installed, ours, "s", note),
        Row("The same, if the peer gets our allocator settings", tuned, ours, "s"),
    ]
