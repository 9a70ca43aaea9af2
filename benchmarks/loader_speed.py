"""Training images per second on one core, at 800 pixels with masks, beside torchvision.

python benchmarks/loader_speed.py DATA/coco

Both sides decode, resize and flip, and deliver uint8 images with boxes and masks, two at a time.
"""

import argparse
import contextlib
import io
import statistics
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Subset
from torchvision import datasets
from torchvision.transforms import v2

from anydet.data.dataset import load_dataset
from anydet.data.loading.loaders import Loaders
from anydet.data.settings import NO_AUGMENTATION, DataSettings
from anydet.tasks import MASKS


def peer_loader(root: Path) -> DataLoader:
    steps = v2.Compose([v2.ToImage(), v2.Resize(800, max_size=1333), v2.RandomHorizontalFlip()])
    with contextlib.redirect_stdout(io.StringIO()):
        labels = root / "annotations/instances_train2017.json"
        coco = datasets.CocoDetection(root / "train2017", labels, transforms=steps)
    wrapped = datasets.wrap_dataset_for_transforms_v2(coco, ("boxes", "labels", "masks"))
    return DataLoader(Subset(wrapped, range(min(len(coco), 200))), 2, collate_fn=list)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="COCO 2017, or a part of it")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    settings, peer = DataSettings(root=str(options.root), num_workers=0), peer_loader(options.root)
    index = load_dataset(settings, MASKS, ("train",)).splits["train"]
    own = Loaders(settings, MASKS).training(
        index, replace(NO_AUGMENTATION, hflip=0.5), 0, range(len(peer)), len(peer)
    )

    def rate(loader) -> float:
        started = time.perf_counter()
        return 2 * sum(1 for _ in loader) / (time.perf_counter() - started)

    rates = [(rate(peer), rate(own)) for _ in range(options.rounds + 1)][1:]  # one round warms up
    theirs, ours = (statistics.median(column) for column in zip(*rates, strict=True))
    ratios = sorted(second / first for first, second in rates)
    print(
        f"torchvision {theirs:.1f}, anydet {ours:.1f} images per second: "
        f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


if __name__ == "__main__":
    main()
