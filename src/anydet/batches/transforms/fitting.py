"""How an image reaches a trained model, in validation, in `predict` and in an export's check.

Training decodes at a reduced size and resizes with torch, for speed. Here every step is plain
Pillow, so that a program which runs an exported model can get the very same pixels.
"""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from anydet.datasets.canvases import Size, resized, scaled
from anydet.datasets.images import as_pixels
from anydet.datasets.settings import Preprocessing
from anydet.structures import ClassificationBatch, DetectionBatch

GREY = 114  # a classifier's padding
_CROP_SHARE = 0.875  # of the short side


def blank_canvases(count: int, canvas: Size) -> Tensor:
    """Black images, uint8 [count, 3, H, W] and channels-last."""
    return torch.zeros(count, *canvas, 3, dtype=torch.uint8).permute(0, 3, 1, 2)


def paste(canvas: Tensor, pixels: Tensor) -> None:
    """uint8 [3, h, w] into the top left of [3, H, W]. NumPy copies whole rows; torch, bytes."""
    rows = pixels.permute(1, 2, 0).numpy()
    canvas.permute(1, 2, 0).numpy()[: rows.shape[0], : rows.shape[1]] = rows


def _resized(image: Image.Image, size: Size) -> Tensor:
    return as_pixels(image.resize(size[::-1], Image.Resampling.BILINEAR))


def fit_for_detector(image: Image.Image, size: Size, rules: Preprocessing) -> Tensor:
    """Return uint8 [3, h, w]. `size` is the frame that the image's labels are in."""
    return _resized(image, resized(size, rules))


def pad_square(pixels: Tensor, side: int) -> Tensor:
    """uint8 [3, h, w] -> [3, side, side], centred."""
    height, width = pixels.shape[1:]
    top, left = (side - height) // 2, (side - width) // 2
    return functional.pad(pixels, (left, side - width - left, top, side - height - top), value=GREY)


def size_for_classifier(size: Size, rules: Preprocessing) -> Size:
    """The most of an image that a classifier can use. A crop enlarges its part."""
    return scaled(size, rules.image_size / (max(size) if rules.resize == "pad" else min(size) / 2))


def fit_square(image: Image.Image, rules: Preprocessing) -> Tensor:
    """Return uint8 [3, side, side], in proportion: padded, or cropped about the centre."""
    side, size = rules.image_size, (image.height, image.width)
    if rules.resize == "pad":
        return pad_square(_resized(image, size_for_classifier(size, rules)), side)
    kept = max(1, round(min(size) * _CROP_SHARE))
    top, left = (size[0] - kept) // 2, (size[1] - kept) // 2
    return _resized(image.crop((left, top, left + kept, top + kept)), (side, side))


def detection_batch(
    images: Sequence[Image.Image | None],
    frames: Sequence[Size],
    rows: Sequence[int],
    canvas: Size,
    rules: Preprocessing,
) -> DetectionBatch:
    """A detector's batch at test time. An image of None is padding.

    `frames` are the images' sizes in their labels, which a cached copy no longer has.
    """
    canvases, sizes = blank_canvases(len(images), canvas), torch.tensor([canvas] * len(images))
    for n, (image, frame) in enumerate(zip(images, frames, strict=True)):
        if image is not None:
            pixels = fit_for_detector(image, frame, rules)
            paste(canvases[n], pixels)
            sizes[n] = torch.tensor(pixels.shape[1:])
    return DetectionBatch(canvases, sizes, torch.tensor(rows))


def classification_batch(
    images: Sequence[Image.Image | None], rows: Sequence[int], rules: Preprocessing
) -> ClassificationBatch:
    """A classifier's batch at test time. An image of None is padding."""
    canvases = blank_canvases(len(images), (rules.image_size, rules.image_size))
    for n, image in enumerate(images):
        if image is not None:
            canvases[n] = fit_square(image, rules)
    return ClassificationBatch(canvases, torch.tensor(rows))
