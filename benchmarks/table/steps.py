"""The time of a training step, and its share of the machine's peak."""

import os
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

from anydet.hardware.host_memory import keep_freed_memory
from anydet.hardware.selection import Hardware
from table.allocator import KEEP_FREED_MEMORY
from table.detectors import NAMES, coco_batch, peer_inputs, seconds_of, stepper, trained_pair
from table.detectron2_peer import detectron2_stepper
from table.rows import Row, take_turns

_BRANCHES = {"maskrcnn": "mask", "keypointrcnn": "keypoint"}


def _operations(work: Callable[[], object]) -> float:
    """Those of convolutions and matrix products."""

    def accumulated(_: object, first: torch.Size, second: torch.Size, **__: object) -> int:
        return 2 * first.numel() * second[-1]

    def linear(rows: torch.Size, weight: torch.Size, *_: object, **__: object) -> int:
        return 2 * rows.numel() * weight[0]

    others = {torch.ops.aten.baddbmm_: accumulated, torch.ops.aten.addmm_: accumulated}
    if torch.backends.mkldnn.is_available():
        others[torch.ops.mkldnn._linear_pointwise] = linear
    with FlopCounterMode(display=False, custom_mapping=others) as count:
        work()
    return count.get_total_flops()


def peak_rate(hardware: Hardware) -> float:
    """Operations per second: the better of a large matrix product and a large convolution."""
    dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
    scale = 1 if hardware.device.type == "cpu" else 4

    def values(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=dtype, device=hardware.device)

    def rate(work: Callable[[], object]) -> float:
        timed = partial(seconds_of, work, hardware)
        return _operations(work) / min(*take_turns([timed], 8)[0])

    matrix = values(2048 * scale, 2048 * scale)
    maps, kernels = (
        values(*shape).contiguous(memory_format=torch.channels_last)
        for shape in ((2 * scale**2, 256, 128, 168), (256, 256, 3, 3))
    )
    return max(rate(lambda: matrix @ matrix), rate(lambda: torch.conv2d(maps, kernels, padding=1)))


def step_rows(
    architecture: str,
    root: Path,
    weights: Path,
    canvas: tuple[int, int],
    hardware: Hardware,
    rounds: int,
    detectron2_python: Path | None,
) -> list[Row]:
    keep_freed_memory(compact=hardware.precision == "fp32")  # as `train` does, for both sides
    index, batch = coco_batch(root, canvas, architecture)
    peer, own = trained_pair(architecture, weights)
    inputs, rois = peer_inputs(index, batch), {}
    sides = [stepper(peer, inputs, hardware), stepper(own, (batch,), hardware)]
    if branch := _BRANCHES.get(architecture):
        heads = getattr(peer.roi_heads, f"{branch}_head"), getattr(own, f"{branch}_head").tower
        for n, head in enumerate(heads):
            head.register_forward_pre_hook(lambda _, x, n=n: rois.update({n: len(x[0])}))
    operations, peak = [_operations(side) for side in sides], peak_rate(hardware)
    with ExitStack() as stack:
        if detectron2_python:
            second_peer = detectron2_stepper(detectron2_python, architecture, weights, inputs, rois)
            with mock.patch.dict(os.environ, KEEP_FREED_MEMORY):
                sides.append(stack.enter_context(second_peer))
        theirs, ours, *others = take_turns(sides, rounds, warm=True)  # by the counting
    shares = [
        f"{count / 1e9:,.0f} GFLOP at {count / statistics.median(times) / peak:.0%}"
        for count, times in zip(operations, (theirs, ours), strict=True)
    ]
    note = f"{' and '.join(shares)} of {peak / 1e9:,.0f} GFLOP/s"
    name = f"{NAMES[architecture]} step, {hardware.precision}, {canvas[0]} x {canvas[1]}"
    name += f", {hardware.backend.name}" * (hardware.device.type != "cpu")

    def branch_rois(side: int) -> list[str]:
        return [f"{rois[side]} and {rois[1]} {branch} RoIs"] if rois else []

    rows = [Row(name, theirs, ours, "s", "; ".join([note, *branch_rois(0)]))]
    return rows + [
        Row("The same, beside detectron2", times, ours, "s", "".join(branch_rois(2)))
        for times in others
    ]
