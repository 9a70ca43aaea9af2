"""From a mask that spans its box to the image's pixels, without touching the rest of the image."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def paste_in_boxes(
    masks: Tensor, boxes: Tensor, size: tuple[int, int]
) -> Iterator[tuple[np.ndarray, int, int]]:
    """Yield the boolean window that each of `masks` [D, M, M] fills, with its top and left.

    The rounding is torchvision's, so that its weights give its masks.
    """
    # A border of zeros lets the mask fade out at the box's edge.
    bordered = functional.pad(masks, (1,) * 4)[:, None, None]
    growth = bordered.shape[-1] / masks.shape[-1]
    centres = (boxes[:, 2:] + boxes[:, :2]) * 0.5
    halves = (boxes[:, 2:] - boxes[:, :2]) * 0.5 * growth
    corners = torch.cat((centres - halves, centres + halves), 1).long().tolist()
    for mask, (left, top, right, bottom) in zip(bordered, corners, strict=True):
        shape = max(bottom - top + 1, 1), max(right - left + 1, 1)
        window = functional.interpolate(mask, shape, mode="bilinear").numpy()[0, 0]
        rows = slice(max(-top, 0), max(size[0] - top, 0))
        columns = slice(max(-left, 0), max(size[1] - left, 0))
        yield window[rows, columns] > 0.5, max(top, 0), max(left, 0)
