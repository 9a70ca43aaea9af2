"""The peak memory of a training step."""

from pathlib import Path

import psutil
import torch

from anydet.base.process_state import ask_for_huge_pages
from anydet.hardware.host_memory import keep_freed_memory, peak_resident_bytes
from anydet.hardware.selection import HardwareRequest, select_hardware
from table import detectors
from table.allocator import process_with_defaults
from table.rows import Row


def _megabytes(side: str, architecture: str, root: Path, weights: Path) -> float:
    """The rise in resident memory, from before the model is built to the end of a fifth step."""
    if side == "anydet":  # as a command does, before its first tensor
        ask_for_huge_pages()
        keep_freed_memory(compact=True)
    index, batch = detectors.coco_batch(root, detectors.SMALL, architecture)
    before = psutil.Process().memory_info().rss
    model, own = detectors.trained_pair(architecture, weights)
    inputs = detectors.peer_inputs(index, batch)
    if side == "anydet":
        model, inputs = own, (batch,)
    del own
    torch.manual_seed(0)
    step = detectors.stepper(model, inputs, select_hardware(HardwareRequest("cpu", "fp32")))
    for _ in range(5):  # the heap goes on growing for some steps
        step()
    return (peak_resident_bytes() - before) / 1e6


def memory_row(architecture: str, root: Path, weights: Path, rounds: int) -> Row:
    """The peer has the system's default allocator, under which it needs the least."""
    with process_with_defaults(tasks=1) as pool:
        sides = ["torchvision", "anydet"] * rounds
        sizes = [pool.apply(_megabytes, (side, architecture, root, weights)) for side in sides]
    name = f"{detectors.NAMES[architecture]} step, peak memory"
    return Row(name, sizes[::2], sizes[1::2], "MB")
