"""Parity with torchvision on a GPU, and the time of a training step beside torchvision's.

python benchmarks/gpu_step.py

It needs torch, torchvision and timm, and no installation, data or download. It exits non-zero if a
result differs from torchvision's.
"""

import argparse
import os
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
os.environ.setdefault("MIOPEN_FIND_MODE", "FAST")

import torch
from parity import NAMES, compare_with_torchvision

from anydet.models.heads.box_head import BoxHeadSettings
from anydet.models.registry import model_class
from anydet.peers.pairs import Pair, make_pair, random_inputs
from anydet.peers.timing import StepTimer, describe_times

OBJECTS = 8  # an image; COCO has 7
ANY_OVERLAP = 0.01  # makes a RoI positive, so that random weights fill every slot of a branch


def step_parser(description: str | None) -> argparse.ArgumentParser:
    found = torch.accelerator.current_accelerator(check_available=True)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--device", default=found and found.type, required=not found, help="cuda, xpu, mps or cpu"
    )
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--batches", nargs="+", type=int, default=[2, 8])
    parser.add_argument("--canvas", nargs=2, type=int, default=[800, 1344])
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def allow_fast_kernels(allowed: bool) -> None:
    """What anydet sets for a 16-bit run. Both sides get it."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


def _pair(architecture: str, device: torch.device) -> Pair:
    settings = model_class(architecture).settings_class()
    if architecture == "retinanet":
        return make_pair(settings, device)
    settings = replace(settings, box_head=BoxHeadSettings(positive_iou=ANY_OVERLAP))
    return make_pair(settings, device, box_fg_iou_thresh=ANY_OVERLAP, box_bg_iou_thresh=ANY_OVERLAP)


def time_step(
    arguments: argparse.Namespace, architecture: str, batch: int, compiled: bool = False
) -> dict[str, str]:
    """Each side's time, in words. Only ours is `compiled`."""
    device, mixed = torch.device(arguments.device), arguments.precision == "bf16"
    allow_fast_kernels(mixed)
    timer = StepTimer(
        partial(torch.autocast, device.type, torch.bfloat16, enabled=mixed, cache_enabled=False),
        torch.get_device_module(device).synchronize,
        fused=device.type != "xpu" or torch.xpu.get_device_properties().has_fp64,
        rounds=arguments.rounds,
        steps=1 if device.type == "cpu" else 8,
    )
    pair = _pair(architecture, device)
    for part in pair.ours.compiled_parts() if compiled else ():
        part.compile()
    inputs = random_inputs(batch, tuple(arguments.canvas), OBJECTS, device)
    return describe_times(timer.measure(pair, inputs))


def main() -> None:
    parser = step_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=list(NAMES))
    arguments, started = parser.parse_args(), time.monotonic()
    device = torch.device(arguments.device)
    runtime = torch.get_device_module(device)
    name = runtime.get_device_name() if hasattr(runtime, "get_device_name") else device.type
    print(f"{name}, torch {torch.__version__}\n\nAgainst torchvision, in float32:")
    allow_fast_kernels(False)
    results = []
    for result in compare_with_torchvision(device, arguments.models):
        results.append(result)
        print(f"  {result.name:<48}{'ok' if result.passed else 'MISMATCH':<10}{result.outcome}")

    height, width = arguments.canvas
    for architecture in arguments.models:
        title = NAMES[architecture]
        for size in arguments.batches:
            print(f"\n{title} R50-FPN, {arguments.precision}, batch {size}, {height} x {width}:")
            for side, text in time_step(arguments, architecture, size).items():
                print(f"  {side:<24}{text}")
    print(f"\nThis took {time.monotonic() - started:.0f} s.")
    sys.exit(not all(result.passed for result in results))


if __name__ == "__main__":
    main()
