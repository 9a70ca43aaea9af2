"""Validation with masks, from the label and image files to AP."""

import contextlib
import io
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pycocotools.coco import COCO

from anydet.data.dataset import load_dataset
from anydet.data.loaders import Loaders
from anydet.data.settings import DataSettings, SplitPaths
from anydet.evaluation.evaluators import make_evaluator
from table import stock_torchvision
from table.detectors import CLASSES, SMALL, coco_batch, trained_pair
from table.rows import Row, take_turns

_IMAGES = 8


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


def validation_row(root: Path, weights: Path, rounds: int) -> Row:
    sizes, images = {"min_size": SMALL[0], "max_size": SMALL[1]}, root / "train2017"
    (peer, own), notes = trained_pair("maskrcnn", weights, **sizes), {}

    def theirs(labels: Path) -> float:
        with contextlib.redirect_stdout(io.StringIO()):
            return stock_torchvision.score(peer, COCO(labels), images)["val/segm/AP"]

    def ours(labels: Path) -> float:
        settings = DataSettings(val=SplitPaths(str(labels), str(images)), **sizes)
        index = load_dataset(settings, "masks", ("val",)).splits["val"]
        evaluator = make_evaluator(index, "masks", 100, "hotcoco")
        for batch in Loaders(settings, masks=True).evaluation(index):
            evaluator.add(batch, own.eval().predict(batch))
        notes["detections"] = sum(map(len, evaluator.outputs.values())) / len(index)
        return evaluator.score()["segm/AP"]

    def timed(side: Callable[[Path], float], labels: Path) -> float:
        started = time.perf_counter()
        notes[side.__name__] = side(labels)
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as folder:
        _write_subset(root, labels := Path(folder, "instances_val.json"))
        times = take_turns([lambda: timed(theirs, labels), lambda: timed(ours, labels)], rounds)
    note = "{detections:.0f} detections an image; mask AP {theirs:.3f} and {ours:.3f}"
    return Row(f"Validation with masks, {_IMAGES} images", *times, "s", 2, note.format(**notes))
