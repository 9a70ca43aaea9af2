"""Parity with torchvision on a GPU, and the time of a training step beside torchvision's.

python benchmarks/gpu_step.py

It needs torch, torchvision and timm, and no installation, data or download. It exits non-zero if a
result differs from torchvision's.
"""

import argparse
import os
import sys
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
os.environ.setdefault("MIOPEN_FIND_MODE", "FAST")

import torch

from anydet.models.registry import model_class
from anydet.peers.pairs import NAMES, make_pair, random_inputs
from anydet.peers.parity import compare_with_torchvision
from anydet.peers.timing import StepTimer, describe_times

OBJECTS = 8  # an image; COCO has 7


def parse_arguments() -> argparse.Namespace:
    found = torch.accelerator.current_accelerator(check_available=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=found and found.type, help="cuda, xpu, mps or cpu")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--batches", nargs="+", type=int, default=[2, 8])
    parser.add_argument("--canvas", nargs=2, type=int, default=[800, 1344])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if not arguments.device:
        parser.error("torch finds no GPU. To try the script all the same, add --device cpu.")
    return arguments


def allow_fast_kernels(allowed: bool) -> None:
    """What anydet sets for a 16-bit run. Both sides get it."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.benchmark = allowed and not torch.version.hip


def main() -> None:
    arguments, started = parse_arguments(), time.monotonic()
    device, mixed = torch.device(arguments.device), arguments.precision == "bf16"
    runtime = torch.get_device_module(device)
    name = runtime.get_device_name() if hasattr(runtime, "get_device_name") else device.type
    print(f"{name}, torch {torch.__version__}\n\nAgainst torchvision, in float32:")
    allow_fast_kernels(False)
    results = []
    for result in compare_with_torchvision(device):
        results.append(result)
        print(f"  {result.name:<48}{'ok' if result.passed else 'MISMATCH':<10}{result.outcome}")

    allow_fast_kernels(mixed)
    timer = StepTimer(
        partial(torch.autocast, device.type, torch.bfloat16, enabled=mixed),
        runtime.synchronize,
        fused=device.type != "xpu" or torch.xpu.get_device_properties().has_fp64,
        rounds=arguments.rounds,
    )
    height, width = arguments.canvas
    for architecture, title in NAMES.items():
        pair = make_pair(model_class(architecture).settings_class(), device)
        for size in arguments.batches:
            print(f"\n{title} R50-FPN, {arguments.precision}, batch {size}, {height} x {width}:")
            seconds = timer.measure(pair, random_inputs(size, (height, width), OBJECTS, device))
            for side, text in describe_times(seconds).items():
                print(f"  {side:<24}{text}")
    print(f"\nThis took {time.monotonic() - started:.0f} s.")
    sys.exit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
