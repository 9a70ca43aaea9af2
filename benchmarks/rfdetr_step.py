"""A training step of RF-DETR-Seg Nano: ours, transformers' with `labels=`, and its authors'.

bash .ci/vendor-checks rfdetr
.venvs/rfdetr/bin/python benchmarks/rfdetr_step.py

The sides have the same random weights and batch, and take turns. A step is the forward and the
backward pass. The time is the process's processor time on one thread, which other work on the
machine disturbs least.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import torch
from support.rfdetr_peer import make_batch, make_pair, their_losses

from anydet.models.detr_family import library

CLASSES, OBJECTS = 91, 7  # as in COCO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    package, criterion, ours = make_pair("rfdetr_seg", CLASSES)
    stock = library.build_network(ours.settings.network_class, ours.spec.config, CLASSES)
    stock.load_state_dict(ours.network.state_dict())
    batch, targets = make_batch(ours.spec.size, [OBJECTS] * arguments.batch, CLASSES)
    pixels = ours.pixels(batch)
    labels = [
        each | {"class_labels": each["labels"], "masks": each["masks"].float()} for each in targets
    ]
    sides = {
        "anydet": (ours, lambda: sum(ours(batch).values())),
        "transformers": (stock, lambda: stock(pixels, labels=labels).loss),
        "rfdetr": (
            package,
            lambda: sum(their_losses(package, criterion, pixels, targets).values()),
        ),
    }

    seconds = {name: [] for name in sides}
    for _ in range(1 + arguments.rounds):  # the first warms up
        for name, (model, loss_of_batch) in sides.items():
            model.zero_grad()
            started = time.process_time()
            with torch.autocast("cpu", torch.bfloat16, enabled=arguments.precision == "bf16"):
                loss = loss_of_batch()
            loss.backward()
            seconds[name].append(time.process_time() - started)
    for name, times in seconds.items():
        ratios = [theirs / own for theirs, own in zip(times, seconds["anydet"], strict=True)][1:]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:<13} {statistics.median(times[1:]):.2f} s; over anydet's: {ratio}")


if __name__ == "__main__":
    main()
