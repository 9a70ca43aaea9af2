"""The kernels that compare boxes: suppression and matching."""

import triton
import triton.language as tl
from triton.language import tensor


@triton.jit
def _block_of(boxes: tensor, slots: tensor, inside: tensor) -> tuple[tensor, ...]:
    first = boxes + 4 * slots
    x1, y1 = tl.load(first, inside, 0.0), tl.load(first + 1, inside, 0.0)
    return x1, y1, tl.load(first + 2, inside, 0.0), tl.load(first + 3, inside, 0.0)


@triton.jit
def _iou(box: tensor, x1: tensor, y1: tensor, x2: tensor, y2: tensor) -> tensor:
    """The IoU of the box at an address with each of a block, rounded as `pairwise_iou` rounds."""
    left, top, right, bottom = tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
    width = tl.maximum(tl.minimum(x2, right) - tl.maximum(x1, left), 0.0)
    overlap = width * tl.maximum(tl.minimum(y2, bottom) - tl.maximum(y1, top), 0.0)
    union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - overlap
    return tl.div_rn(overlap, tl.maximum(union, 1e-12))


@triton.jit(do_not_specialize=["count", "limit"])
def suppress(
    boxes: tensor,
    labels: tensor,
    kept: tensor,
    count: tensor,
    limit: tensor,
    threshold: tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Greedy NMS, with a program for each row. A block of boxes stays in registers until settled.

    Its time follows the number of survivors, and no matrix of overlaps is stored.
    """
    row = tl.program_id(0).to(tl.int64)
    boxes += row * count * 4
    labels += row * count
    kept += row * limit
    start, found = 0, 0
    while (start < count) & (found < limit):
        slots = start + tl.arange(0, BLOCK)
        x1, y1, x2, y2 = _block_of(boxes, slots, slots < count)
        own = tl.load(labels + slots, slots < count, -1)
        alive = own >= 0
        rivals = tl.where(tl.max(own, 0) >= 0, found, 0)  # the survivors of the earlier blocks
        n = 0
        while n < rivals:
            rival = tl.load(kept + n, volatile=True)
            near = _iou(boxes + 4 * rival, x1, y1, x2, y2) > threshold
            alive &= ~(near & (own == tl.load(labels + rival)))
            n += 1
        best = tl.min(tl.where(alive, slots, count), 0)
        while (best < count) & (found < limit):
            tl.store(kept + found, best)
            found += 1
            beaten = _iou(boxes + 4 * best, x1, y1, x2, y2) > threshold
            alive &= (slots > best) & ~(beaten & (own == tl.load(labels + best)))
            best = tl.min(tl.where(alive, slots, count), 0)
        tl.debug_barrier()  # every thread is to see what one has stored in `kept`
        start += BLOCK


@triton.jit(do_not_specialize=["slots", "count", "image_stride"])
def match(
    objects: tensor,
    valid: tensor,
    candidates: tensor,
    peaks: tensor,
    best_ious: tensor,
    best_slots: tensor,
    slots: tensor,
    count: tensor,
    image_stride: tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Each candidate's best object, and in `peaks` [B, blocks, G] each object's best IoU.

    A program takes a block of one image's candidates, and skips the padded objects.
    """
    block, image = tl.program_id(0), tl.program_id(1).to(tl.int64)
    own = block * BLOCK + tl.arange(0, BLOCK)
    x1, y1, x2, y2 = _block_of(candidates + image * image_stride, own, own < count)
    peaks += (image * tl.num_programs(0) + block) * slots
    best_iou, best_slot = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.int32)
    slot = 0
    while slot < slots:
        if tl.load(valid + image * slots + slot) != 0:
            iou = _iou(objects + 4 * (image * slots + slot), x1, y1, x2, y2)
            best_slot = tl.where(iou > best_iou, slot, best_slot)
            best_iou = tl.maximum(best_iou, iou)
            tl.store(peaks + slot, tl.max(iou, 0))
        slot += 1
    tl.store(best_ious + image * count + own, best_iou, own < count)
    tl.store(best_slots + image * count + own, best_slot, own < count)


@triton.jit(do_not_specialize=["slots", "count", "image_stride"])
def mark_peaks(
    objects: tensor,
    peaks: tensor,
    candidates: tensor,
    marks: tensor,
    slots: tensor,
    count: tensor,
    image_stride: tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Mark the candidates whose IoU with some object is that object's best, `peaks` [B, G]."""
    image = tl.program_id(1).to(tl.int64)
    own = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x1, y1, x2, y2 = _block_of(candidates + image * image_stride, own, own < count)
    marked = tl.zeros((BLOCK,), tl.int1)
    slot = 0
    while slot < slots:
        peak = tl.load(peaks + image * slots + slot)
        if peak > 0:
            marked |= _iou(objects + 4 * (image * slots + slot), x1, y1, x2, y2) == peak
        slot += 1
    tl.store(marks + image * count + own, marked.to(tl.uint8), own < count)
