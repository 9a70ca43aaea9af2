"""Which function each Triton operator stands in for, and the trial that it must pass first."""

import torch
from torch import Tensor

from anydet.ops.bins import Taps, sum_bins
from anydet.ops.feature_table import FeatureTable, feature_table, flatten_levels
from anydet.ops.matching import best_overlaps
from anydet.ops.nms import best_slots, survivors
from anydet.ops.slots import occupied_slots, take
from anydet.ops.triton.checks import kernel_check, trial_boxes
from anydet.ops.triton.operators import best_overlaps as match_overlaps
from anydet.ops.triton.operators import pool_bins, suppress
from anydet.structures import Detections

_MOST_SLOTS_UNCOUNTED = 1024  # in prediction; more empty slots would cost more than a wait


@kernel_check("NMS")
def has_nms_kernel(device: torch.device) -> bool:
    """Whether the kernel keeps the plain function's boxes on `device`, in rows of two blocks."""
    boxes, slots = trial_boxes(2, 2100), torch.arange(2 * 2100).view(2, -1)
    found = Detections(boxes, slots * 37 % 101 / 101, slots % 2, (slots % 97 > 0) & (slots < 2200))
    indices, valid = _best_slots(found.map(lambda field: field.to(device)), 0.5, 300, False)
    expected, real = best_slots.plain(found, 0.5, 300, False)
    return torch.equal(valid.cpu(), real) and torch.equal(indices.cpu()[real], expected[real])


@survivors.kernel("triton", has_nms_kernel)
def _survivors(boxes: Tensor, valid: Tensor, threshold: float, fixed_shapes: bool) -> Tensor:
    rows, count = valid.shape
    kept = suppress(boxes, valid.int() - 1, threshold, count)
    marks = valid.new_zeros(rows, count + 1)  # the first column takes the padding
    return marks.scatter(1, kept + 1, True)[:, 1:].contiguous()


@best_slots.kernel("triton", has_nms_kernel)
def _best_slots(
    found: Detections, threshold: float, limit: int, fixed_shapes: bool
) -> tuple[Tensor, Tensor]:
    order = found.scores.masked_fill(~found.valid, -1).argsort(descending=True, stable=True)
    labels = found.labels.masked_fill(~found.valid, -1)
    kept = suppress(take(found.boxes, order), take(labels, order), threshold, limit)
    return take(order, kept.clamp(min=0)), kept >= 0


@occupied_slots.kernel("triton", has_nms_kernel)
def _uncounted_slots(valid: Tensor, fixed_shapes: bool, training: bool = False) -> Tensor:
    """Where NMS reads nothing back, counting the slots would be the only wait for the host."""
    is_cheap = training or valid.numel() <= _MOST_SLOTS_UNCOUNTED
    return occupied_slots.plain(valid, fixed_shapes or is_cheap)


@kernel_check("matching")
def has_matching_kernel(device: torch.device) -> bool:
    """Whether the kernel gives the plain matches on `device`."""
    inputs = trial_boxes(2, 16), torch.arange(16) < torch.tensor([[11], [0]]), trial_boxes(1, 1500)
    found = match_overlaps(*(each.to(device) for each in inputs), True)
    expected = best_overlaps.plain(*inputs, True)
    return all(torch.allclose(a.cpu(), b) for a, b in zip(found, expected, strict=True))


best_overlaps.kernel("triton", has_matching_kernel)(match_overlaps)


@kernel_check("RoIAlign")
def has_pooling_kernel(device: torch.device) -> bool:
    """Whether the kernel gives the plain bins and gradients on `device`."""
    random = torch.Generator().manual_seed(0)
    rows, columns = torch.randint(20, (2, 5, 7, 4), generator=random).to(device)
    row_weights, column_weights = torch.rand(2, 5, 7, 4, generator=random).to(device)
    taps = Taps(rows, row_weights, columns, column_weights)
    table = torch.rand(40, 256, generator=random).to(device).requires_grad_()
    results = [
        torch.cat((bins, *torch.autograd.grad(bins.square().sum(), table)))
        for bins in (pool_bins(table, list(taps)), sum_bins.plain(table, taps))
    ]
    return torch.allclose(results[0], results[1], rtol=1e-3)


def _forbids_atomic_sums(*inputs: Tensor) -> bool:
    """The pooling kernel adds up its gradients in no fixed order."""
    return torch.are_deterministic_algorithms_enabled() and any(x.requires_grad for x in inputs)


@feature_table.kernel("triton", has_pooling_kernel)
def _table_of_16_bits(levels: list[Tensor]) -> FeatureTable:
    """The pooling kernel reads any float type, and sums in float32 itself."""
    return feature_table.plain(levels) if _forbids_atomic_sums(*levels) else flatten_levels(levels)


@sum_bins.kernel("triton", has_pooling_kernel)
def _pool_bins(table: Tensor, taps: Taps) -> Tensor:
    if _forbids_atomic_sums(table):
        return sum_bins.plain(table, taps)
    return pool_bins(table, list(taps))
