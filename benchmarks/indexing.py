"""Time and memory to index a COCO-sized file, beside pycocotools. Linux only.

python benchmarks/indexing.py DATA/coco

The file repeats the real annotations of DATA/coco up to 118,000 images and 860,000 polygons. Its
images are links to one small JPEG, or with --distinct small JPEGs that all differ, which gives the
search for near-duplicates its full work. Each figure comes from a fresh process, after its imports.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from pycocotools.coco import COCO

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings
from anydet.tasks import BOXES, MASKS

IMAGES, OBJECTS = 118_000, 860_000
SIDES = "pycocotools", "labels", "labels and images", "from the cache", "cached, held out"


def write_dataset(source: Path, root: Path, share: float, distinct: bool) -> None:
    real = json.loads((source / "annotations/instances_train2017.json").read_text("utf-8"))
    polygons = [item for item in real["annotations"] if not item["iscrowd"]]
    count = int(IMAGES * share)
    (root / "train").mkdir(parents=True)
    Image.new("RGB", (64, 64)).save(root.parent / "one.jpg")
    images = [
        {"id": n, "file_name": f"{n:012d}.jpg", "height": 640, "width": 640} for n in range(count)
    ]
    rng = np.random.default_rng(0)
    for path in (root / "train" / image["file_name"] for image in images):
        if distinct:
            Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((64, 64)).save(path)
        else:
            path.symlink_to(root.parent / "one.jpg")
    items = islice(cycle(polygons), int(OBJECTS * share))
    annotations = [item | {"id": n, "image_id": n * 7919 % count} for n, item in enumerate(items)]
    content = {"images": images, "annotations": annotations, "categories": real["categories"]}
    (root / "train.json").write_text(json.dumps(content), encoding="utf-8")


def measure(root: Path, side: str) -> tuple[float, float, float]:
    """Seconds, seconds of CPU time, and the rise in resident megabytes."""
    before, started, used = (
        psutil.Process().memory_info().rss,
        time.perf_counter(),
        time.process_time(),
    )
    if side == "pycocotools":
        with contextlib.redirect_stdout(io.StringIO()):
            kept = COCO(root / "train.json")
    else:
        splits = ("train", "val") if side == "cached, held out" else ("train",)
        settings = DataSettings(root=str(root), score_seen=True)  # its images may all be one
        kept = load_dataset(settings, MASKS, splits, side != "labels")
    seconds = time.perf_counter() - started, time.process_time() - used
    megabytes = (psutil.Process().memory_info().rss - before) / 1e6
    del kept
    return *seconds, megabytes


def worker_memory(root: Path) -> list[int]:
    """The megabytes that two workers hold for themselves, at each fifth of an epoch."""
    settings = DataSettings(root=str(root), min_size=32, batch_size=16, num_workers=2)
    index = load_dataset(settings, MASKS, ("train",)).splits["train"]
    length, figures = len(index) // 16, []
    for n, _ in enumerate(
        Loaders(settings, BOXES).training(index, NO_AUGMENTATION, 0, range(length), length)
    ):
        if n % (length // 5) == 20:
            workers = psutil.Process().children()
            figures.append(round(sum(worker.memory_full_info().uss for worker in workers) / 1e6))
    return figures


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="COCO 2017, or a part of it")
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1.0])
    parser.add_argument("--distinct", action="store_true", help="write every image as a file")
    options = parser.parse_args()
    for share in options.shares:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ANYDET_CACHE"] = str(Path(folder, "cache"))
            write_dataset(options.root, root := Path(folder, "data"), share, options.distinct)
            print(f"{int(IMAGES * share):,} images, {int(OBJECTS * share):,} polygons")
            for side in SIDES:
                seconds, cpu, megabytes = in_fresh_process(measure, root, side)
                print(
                    f"  {side:<19}{seconds:6.2f} s {cpu:6.2f} CPU s {megabytes:6.0f} MB", flush=True
                )
            if share == options.shares[-1]:
                print(f"  workers' own MB over an epoch: {worker_memory(root)}")


if __name__ == "__main__":
    main()
