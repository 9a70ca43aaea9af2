"""Flips at test time. A batch of B images becomes one of 2B: the images, then their mirrors."""

import torch
from torch import Tensor

from anydet.ops.slots import concatenate
from anydet.structures import DetectionBatch, Detections
from anydet_runtime.errors import UserError


def with_mirror_images(batch: DetectionBatch) -> DetectionBatch:
    """B images -> 2B. Each is mirrored within its own width, so the padding stays on the right."""
    pixels, widths = batch.images.permute(0, 2, 3, 1), batch.sizes[:, 1:]
    columns = torch.arange(pixels.shape[2], device=pixels.device)
    sources = torch.where(columns < widths, widths - 1 - columns, columns)
    mirrors = [image.index_select(1, own) for image, own in zip(pixels, sources, strict=True)]
    images = torch.cat((pixels, torch.stack(mirrors))).permute(0, 3, 1, 2)
    return DetectionBatch(images, batch.sizes.repeat(2, 1), batch.rows.repeat(2))


def _mirrored(found: Detections, sizes: Tensor) -> Detections:
    """Mirror `found` [B, N] in images of `sizes` [B, 2]."""
    if found.keypoints is not None:
        raise UserError(
            "model.test_flip=true cannot mirror candidates that have keypoints. Drop it."
        )
    width, (x1, y1, x2, y2) = sizes[:, 1:].float(), found.boxes.unbind(-1)
    return found._replace(
        boxes=torch.stack((width - x2, y1, width - x1, y2), -1),
        masks=None if found.masks is None else found.masks.flip(-1),
        image_masks=None if found.image_masks is None else found.image_masks.flip(-1),
    )


def from_both_views(candidates: Detections, sizes: Tensor) -> Detections:
    """`candidates` [2B, N] and `sizes` [2B, 2] -> [B, 2N], all as seen in the images themselves."""
    count = len(sizes) // 2
    own = candidates.map(lambda field: field[:count])
    other = _mirrored(candidates.map(lambda field: field[count:]), sizes[:count])
    return concatenate((own, other), 1)


def in_both_views(found: Detections, sizes: Tensor) -> Detections:
    """`found` [B, D] and `sizes` [2B, 2] -> [2B, D]."""
    return concatenate((found, _mirrored(found, sizes[: len(found.valid)])), 0)


def mean_of_views(masks: Tensor) -> Tensor:
    """[2B, D, M, M] -> [B, D, M, M]."""
    own, other = masks.chunk(2)
    return (own + other.flip(-1)) / 2
