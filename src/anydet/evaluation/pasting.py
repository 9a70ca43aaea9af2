"""From a mask that spans its box to the image's pixels, without touching the rest of the image."""

import numpy as np
from torch import Tensor
from torch.nn import functional


def paste_in_box(mask: Tensor, box: Tensor, size: tuple[int, int]) -> tuple[np.ndarray, int, int]:
    """Return the boolean window that `mask` [M, M] fills at `box` [4], with its top and left.

    The rounding is torchvision's, so that its weights give its masks.
    """
    # A border of zeros lets the mask fade out at the box's edge.
    growth = (len(mask) + 2) / len(mask)
    start, end = box.numpy().reshape(2, 2)  # on so few values, NumPy is many times faster
    centre, half = (end + start) * 0.5, (end - start) * 0.5 * growth
    left, top, right, bottom = map(int, (*(centre - half), *(centre + half)))
    shape = max(bottom - top + 1, 1), max(right - left + 1, 1)
    window = functional.interpolate(
        functional.pad(mask, (1,) * 4)[None, None], shape, mode="bilinear"
    ).numpy()[0, 0]
    visible = window[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    return visible > 0.5, max(top, 0), max(left, 0)
