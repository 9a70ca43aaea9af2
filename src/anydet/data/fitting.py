"""How an image reaches a trained model.

Training decodes at a reduced size and resizes with torch, for speed. Here every step is plain
Pillow, so that a program which runs an exported model can get the very same pixels.
"""

from PIL import Image
from torch import Tensor
from torch.nn import functional

from anydet.data.canvases import Size, resized, scaled
from anydet.data.images import as_pixels
from anydet.data.settings import Preprocessing

GREY = 114  # a classifier's padding
_CROP_SHARE = 0.875  # of the short side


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
