"""The kernels as torch's operators, which a compiler can trace and the meta device can count."""

import math
from typing import Any

import torch
from torch import Tensor

_NMS_BLOCK, _MATCH_BLOCK = 2048, 1024
_BINS_AT_ONCE, _MOST_CHANNELS_AT_ONCE = 4, 256
_EXACT = {"enable_fp_fusion": False}  # so that ties between overlaps fall as they do in torch


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    with torch.accelerator.device_index(arguments[0].device.index):
        kernel[grid](*arguments, **options)


@torch.library.custom_op("anydet::suppress", mutates_args=())
def suppress(boxes: Tensor, labels: Tensor, threshold: float, limit: int) -> Tensor:
    """Return the first survivors [rows, limit] of `boxes` [rows, N, 4], then -1.

    Each row is sorted best first. Boxes compete within `labels` [rows, N], where -1 is padding.
    """
    from anydet.ops.triton import overlaps

    rows, count = labels.shape
    kept = labels.new_full((rows, limit), -1, dtype=torch.int64)
    arguments = boxes.float().contiguous(), labels.int().contiguous(), kept, count, limit, threshold
    _launch(overlaps.suppress, (rows,), *arguments, _NMS_BLOCK, num_warps=8, **_EXACT)
    return kept


@suppress.register_fake
def _(boxes: Tensor, labels: Tensor, threshold: float, limit: int) -> Tensor:
    return labels.new_empty(labels.shape[0], limit, dtype=torch.int64)


def _no_overlaps(
    objects: Tensor, valid: Tensor, candidates: Tensor, keep_best: bool
) -> tuple[Tensor, Tensor, Tensor]:
    ious = objects.new_zeros(objects.shape[0], candidates.shape[1], dtype=torch.float32)
    return ious, torch.zeros_like(ious, dtype=torch.int64), torch.zeros_like(ious, dtype=torch.bool)


@torch.library.custom_op("anydet::best_overlaps", mutates_args=())
def best_overlaps(
    objects: Tensor, valid: Tensor, candidates: Tensor, keep_best: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Compare `candidates` [B or 1, N, 4] with the `valid` [B, G] of `objects` [B, G, 4].

    Returns three [B, N]: each one's best IoU, that object's slot, and with `keep_best` whether no
    candidate overlaps some object more.
    """
    from anydet.ops.triton import overlaps

    ious, best_slots, marks = _no_overlaps(objects, valid, candidates, keep_best)
    objects, candidates = objects.float().contiguous(), candidates.float().contiguous()
    (batch, slots), count = valid.shape, candidates.shape[1]
    grid = math.ceil(count / _MATCH_BLOCK), batch
    sizes = slots, count, 4 * count if len(candidates) > 1 else 0, _MATCH_BLOCK
    peaks = objects.new_zeros(batch, grid[0], slots)
    first = objects, valid.contiguous().view(torch.uint8), candidates, peaks, ious, best_slots
    _launch(overlaps.match, grid, *first, *sizes, **_EXACT)
    if keep_best:
        second = objects, peaks.amax(1), candidates, marks.view(torch.uint8)
        _launch(overlaps.mark_peaks, grid, *second, *sizes, **_EXACT)
    return ious, best_slots, marks


best_overlaps.register_fake(_no_overlaps)


def _launch_pool(table: Tensor, pooled: Tensor, taps: list[Tensor], backward: bool) -> None:
    from anydet.ops.triton import pooling

    count, channels = pooled.shape
    at_once = min(1 << (channels - 1).bit_length(), _MOST_CHANNELS_AT_ONCE)
    grid = math.ceil(count / _BINS_AT_ONCE), math.ceil(channels / at_once)
    tensors = (tensor.contiguous() for tensor in (table, pooled, *taps))
    sizes = count, taps[0].shape[1], channels, backward, _BINS_AT_ONCE, at_once
    _launch(pooling.pool, grid, *tensors, *sizes)


def _empty_bins(table: Tensor, taps: list[Tensor]) -> Tensor:
    rois, bins = taps[0].shape[:2]
    return table.new_empty(rois * bins * bins, table.shape[1])


@torch.library.custom_op("anydet::pool_bins", mutates_args=())
def pool_bins(table: Tensor, taps: list[Tensor]) -> Tensor:
    """`table` [T, C], of any float type, and the fields of `Taps` -> [R * bins * bins, C]."""
    pooled = _empty_bins(table, taps)
    _launch_pool(table, pooled, taps, backward=False)
    return pooled


def _zero_table(gradient: Tensor, taps: list[Tensor], table_rows: int) -> Tensor:
    return gradient.new_zeros(table_rows, gradient.shape[1], dtype=torch.float32)


@torch.library.custom_op("anydet::spread_bins", mutates_args=())
def spread_bins(gradient: Tensor, taps: list[Tensor], table_rows: int) -> Tensor:
    """The gradient of `pool_bins`' table, in float32. Its sums are atomic, in no fixed order."""
    table = _zero_table(gradient, taps, table_rows)
    _launch_pool(table, gradient, taps, backward=True)
    return table


def _save_taps(ctx: Any, inputs: tuple[Tensor, list[Tensor]], output: Tensor) -> None:
    ctx.table_rows = inputs[0].shape[0]
    ctx.save_for_backward(*inputs[1])


def _table_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, list[None]]:
    taps = list(ctx.saved_tensors)
    return spread_bins(gradient, taps, ctx.table_rows).to(gradient.dtype), [None] * len(taps)


pool_bins.register_fake(_empty_bins)
spread_bins.register_fake(_zero_table)
pool_bins.register_autograd(_table_gradient, setup_context=_save_taps)
