"""Putting tensors on canvases, for training. `anydet_runtime` does so at test time."""

import torch
from torch import Tensor
from torch.nn import functional

from anydet_runtime.predict.fitting import GREY
from anydet_runtime.structures import Size


def blank_canvases(count: int, canvas: Size) -> Tensor:
    """Black images, uint8 [count, 3, H, W] and channels-last."""
    return torch.zeros(count, *canvas, 3, dtype=torch.uint8).permute(0, 3, 1, 2)


def paste(canvas: Tensor, pixels: Tensor) -> None:
    """uint8 [3, h, w] into the top left of [3, H, W]. NumPy copies whole rows; torch, bytes."""
    rows = pixels.permute(1, 2, 0).numpy()
    canvas.permute(1, 2, 0).numpy()[: rows.shape[0], : rows.shape[1]] = rows


def pad_square(pixels: Tensor, side: int) -> Tensor:
    """uint8 [3, h, w] -> [3, side, side], centred."""
    height, width = pixels.shape[1:]
    top, left = (side - height) // 2, (side - width) // 2
    return functional.pad(pixels, (left, side - width - left, top, side - height - top), value=GREY)
