"""Training images per second on one core, beside torchvision or another checkout of anydet.

python benchmarks/loader_speed.py DATA/coco
python benchmarks/loader_speed.py DATA/potholes_full --against OTHER_CHECKOUT

Beside torchvision, both sides decode, resize to 800 pixels and flip, and deliver uint8 images with
boxes and masks, two at a time. Each round starts with nothing in memory.

Beside a checkout, one worker process makes batches of eight, with the mosaics, scale jitter and
colour jitter of `experiment=auto`. Its own CPU time is counted, with that of handing them over.
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import psutil
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import datasets
from torchvision.transforms import v2

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import NO_AUGMENTATION, AugmentSettings, DataSettings
from anydet.tasks import MASKS

MOSAICS = AugmentSettings(scales=(1.0,), scale_jitter=(0.7, 1.4), color_jitter=0.3, mosaic=0.6)


def peer_loader(root: Path) -> DataLoader:
    steps = v2.Compose([v2.ToImage(), v2.Resize(800, max_size=1333), v2.RandomHorizontalFlip()])
    with contextlib.redirect_stdout(io.StringIO()):
        labels = root / "annotations/instances_train2017.json"
        coco = datasets.CocoDetection(root / "train2017", labels, transforms=steps)
    wrapped = datasets.wrap_dataset_for_transforms_v2(coco, ("boxes", "labels", "masks"))
    return DataLoader(Subset(wrapped, range(min(len(coco), 200))), 2, collate_fn=list)


def beside_torchvision(root: Path, rounds: int) -> None:
    settings, peer = DataSettings(root=str(root), num_workers=0), peer_loader(root)
    index = load_dataset(settings, MASKS, ("train",)).splits["train"]
    flips = replace(NO_AUGMENTATION, hflip=0.5)

    def own():
        return Loaders(settings, MASKS).training(index, flips, 0, range(len(peer)), len(peer))

    def rate(loader) -> float:
        started = time.process_time()
        return 2 * sum(1 for _ in loader) / (time.process_time() - started)

    rates = [(rate(peer), rate(own())) for _ in range(rounds + 1)][1:]  # one round warms up
    theirs, ours = (statistics.median(column) for column in zip(*rates, strict=True))
    ratios = sorted(second / first for first, second in rates)
    print(
        f"torchvision {theirs:.1f}, anydet {ours:.1f} images per second: "
        f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def worker_rates(root: Path, size: int) -> list[float]:
    """Images per CPU second of one worker, in each of a run's first two epochs."""
    settings = DataSettings(root=str(root), min_size=size, batch_size=8, num_workers=1)
    index = load_dataset(settings, MASKS, ("train",)).splits["train"]
    length = max(1, len(index) // 8)
    loader = Loaders(settings, MASKS).training(index, MOSAICS, 0, range(3 * length), length)
    batches, rates, before = iter(loader), [], 0.0
    for _ in range(2):
        images = sum(len(batch.rows) for batch in islice(batches, length))
        children = psutil.Process().children(recursive=True)
        seconds = sum(sum(child.cpu_times()[:2]) for child in children)
        rates.append(images / (seconds - before))
        before = seconds
    return rates


def beside_checkout(root: Path, size: int, other: Path) -> None:
    rates = []
    for checkout in (other, Path(__file__).parents[1]):
        command = [sys.executable, __file__, str(root), f"--size={size}", "--worker-rates"]
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "src")}
        printed = subprocess.check_output(command, env=environment, text=True)
        rates.append(json.loads(printed.splitlines()[-1]))
    for epoch, theirs, ours in zip(("first", "second"), *rates, strict=True):
        print(
            f"{epoch} epoch: {other.name} {theirs:.1f}, this checkout {ours:.1f} images per "
            f"second: {ours / theirs:.1f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="COCO 2017; beside a checkout, any set of masks")
    parser.add_argument("--rounds", type=int, default=5, help="beside torchvision")
    parser.add_argument("--against", type=Path, help="the folder of another checkout")
    parser.add_argument("--size", type=int, default=544, help="data.min_size, beside a checkout")
    parser.add_argument("--worker-rates", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.worker_rates:
        print(json.dumps(worker_rates(options.root, options.size)))
    elif options.against:
        beside_checkout(options.root, options.size, options.against)
    else:
        beside_torchvision(options.root, options.rounds)


if __name__ == "__main__":
    main()
