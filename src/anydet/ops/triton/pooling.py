"""RoIAlign's kernel: a gather from the feature table, and for its gradient a scatter."""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit(do_not_specialize=["count", "bins"])
def pool(
    table: tensor,
    pooled: tensor,
    rows: tensor,
    row_weights: tensor,
    columns: tensor,
    column_weights: tensor,
    count: tensor,
    bins: tensor,
    CHANNELS: tl.constexpr,
    BACKWARD: tl.constexpr,
    BINS_AT_ONCE: tl.constexpr,
    CHANNELS_AT_ONCE: tl.constexpr,
) -> None:
    """Sum 4 x 4 rows of `table` into each of the `count` bins of `pooled`, in float32.

    With `BACKWARD` both hold gradients, and each bin is added to its rows.
    """
    own = tl.program_id(0).to(tl.int64) * BINS_AT_ONCE + tl.arange(0, BINS_AT_ONCE)
    channels = (tl.program_id(1) * CHANNELS_AT_ONCE + tl.arange(0, CHANNELS_AT_ONCE))[None, :]
    real = own < count
    inside = real[:, None] & (channels < CHANNELS)
    down, across = 4 * (own // bins), 4 * (own // (bins * bins) * bins + own % bins)
    results = pooled + own[:, None] * CHANNELS + channels
    if BACKWARD:
        # Four channels a thread, as the atomic sums take them, or each tap would change the layout.
        results = tl.max_contiguous(results, [1, 4])
        total = tl.load(results, inside, 0.0).to(tl.float32)
        inside &= (tl.sum(tl.abs(total), 1) != 0)[:, None]  # padded RoIs have nothing to add
    else:
        total = tl.zeros((BINS_AT_ONCE, CHANNELS_AT_ONCE), tl.float32)
    for y in tl.static_range(4):
        row = tl.load(rows + down + y, real, 0)
        row_weight = tl.load(row_weights + down + y, real, 0.0)
        for x in tl.static_range(4):
            cell = row + tl.load(columns + across + x, real, 0)
            weight = (row_weight * tl.load(column_weights + across + x, real, 0.0))[:, None]
            place = table + cell[:, None] * CHANNELS + channels
            if BACKWARD:
                tl.atomic_add(place, total * weight, inside & (weight != 0), sem="relaxed")
            else:
                total += tl.load(place, inside, 0.0).to(tl.float32) * weight
    if not BACKWARD:
        tl.store(results, total.to(pooled.dtype.element_ty), inside)
