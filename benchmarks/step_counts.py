"""What one training step asks of a GPU: operators, waits for the host, and memory.

python benchmarks/step_counts.py

It needs no GPU. An R50-FPN step runs forward and backward in float32 on torch's meta device, whose
tensors have shapes and no values. That device takes a GPU's routes, and counts each Triton kernel's
operator as one. A read of a value would get the answer that costs most.
"""

import argparse
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from anydet.batches.transforms.patches import PATCH
from anydet.models.registry import build_model, model_class
from anydet.peers.pairs import CLASSES
from anydet.structures import DetectionBatch, Targets
from anydet.training.freezing import frozen_parameters, set_trainable
from anydet_runtime.skeleton import COCO_PERSON

CANVAS = (800, 1344)
OBJECT_SLOTS = 64
aten = torch.ops.aten


class Counts(NamedTuple):
    operators: int  # without views, which launch nothing
    host_reads: int
    live_bytes: int  # the peak of the tensors that the step makes; the weights are not among them


class StepCounter(TorchDispatchMode):
    """Counts the operators that reach the meta device, and stands in for those that read values."""

    def __init__(self) -> None:
        super().__init__()
        self.operators = self.host_reads = self.live_bytes = self.peak_bytes = 0
        self._seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._summed = 1  # the size of the last mask that was counted

    def _read(self, func: Any, first: Tensor) -> Any:
        """The worst answer of an operator that waits for the device, or None for any other."""
        if func is aten._local_scalar_dense.default:
            return self._summed if first.dtype == torch.int64 else False
        if func is aten.nonzero.default:
            return first.new_empty(first.numel(), first.ndim, dtype=torch.int64)
        if func is torch.ops.torchvision.nms.default:
            return first.new_empty(len(first), dtype=torch.int64)
        return None

    def _release(self, size: int) -> None:
        self.live_bytes -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operators += not func.is_view
        inputs = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
        self._seen.update(x.untyped_storage() for x in inputs)
        if func is aten.sum.default:
            self._summed = args[0].numel()
        result = self._read(func, inputs[0]) if inputs else None
        if result is None:
            result = func(*args, **(kwargs or {}))
        else:
            self.host_reads += 1
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return result


def meta_batch(size: int) -> DetectionBatch:
    slots = (size, OBJECT_SLOTS)
    with torch.device("meta"):
        images = torch.empty(size, *CANVAS, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
        targets = Targets(
            boxes=torch.empty(*slots, 4),
            labels=torch.empty(slots, dtype=torch.int64),
            valid=torch.empty(slots, dtype=torch.bool),
            seeds=torch.empty(size, dtype=torch.int64),
            masks=torch.empty(*slots, PATCH, PATCH, dtype=torch.uint8),
            has_mask=torch.empty(slots, dtype=torch.bool),
            keypoints=torch.empty(*slots, len(COCO_PERSON), 3),
            has_keypoints=torch.empty(slots, dtype=torch.bool),
        )
        sizes = torch.empty(size, 2, dtype=torch.int64)
        return DetectionBatch(images, sizes, torch.arange(size), targets)


def count_step(architecture: str, batch_size: int) -> Counts:
    """Count the second step, since the first also fills caches."""
    model = build_model(model_class(architecture).settings_class(), CLASSES).to("meta")
    set_trainable(model, frozen_parameters(model, 3), False)
    batch = meta_batch(batch_size)
    for _ in range(2):
        model.zero_grad()
        with StepCounter() as counter:
            sum(model(batch).values()).backward()
    return Counts(counter.operators, counter.host_reads, counter.peak_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", nargs="+", type=int, default=[2, 16])
    batch_sizes = parser.parse_args().batches
    print("| Model | Batch | Operators | Host reads | Live tensors |\n|---|---|---|---|---|")
    for name, architecture in (
        ("Mask R-CNN", "maskrcnn"),
        ("Faster R-CNN", "fasterrcnn"),
        ("Keypoint R-CNN", "keypointrcnn"),
        ("RetinaNet", "retinanet"),
    ):
        for size in batch_sizes:
            operators, reads, live = count_step(architecture, size)
            print(f"| {name} | {size} | {operators:,} | {reads} | {live / 1e9:.1f} GB |")


if __name__ == "__main__":
    main()
