"""A mask picture's pixels as integers, with 0 for its background."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from anydet.datasets.limits import MAX_OBJECTS
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.limits import check_pixels
from anydet_runtime.inputs.photos import DECODE_ERRORS, why_unreadable

_WHITE = 0xFFFFFF


class Pixels(NamedTuple):
    """A mask as it is stored."""

    values: np.ndarray  # [height, width]: grey levels, palette indices, or colours as 0xRRGGBB
    palette: Sequence[int] = ()  # each index's colour
    is_colour: bool = False
    clear: np.ndarray | None = None  # where it is transparent, if anywhere
    is_lossy: bool = False

    def colour(self, value: int) -> int:
        """What one of the values looks like, as 0xRRGGBB."""
        if self.palette:
            return self.palette[value] if value < len(self.palette) else 0
        return value if self.is_colour else value * 0x010101


def packed(red: int, green: int, blue: int) -> int:
    """A colour as 0xRRGGBB."""
    return red << 16 | green << 8 | blue


def is_flat(path: Path) -> bool:
    """Whether a picture could be a mask. Photos of people in masks lie in folders of that name."""
    with suppress(*DECODE_ERRORS), Image.open(path) as image:
        check_pixels(image.height, image.width)
        if image.format == "JPEG":  # a few flat colours on black or white, but for some noise
            coarse = np.asarray(image.convert("RGB"), np.int32) >> 4
            cells = (coarse @ (256, 16, 1)).ravel()
            counts = np.bincount(cells, minlength=4096) / len(cells)
            return bool(np.sort(counts)[-12:].sum() > 0.85 and counts[0] + counts[-1] > 0.3)
        values = np.asarray(image)
        return bool((values[:, 1:] == values[:, :-1]).mean() > 0.6) if image.width > 1 else True
    return False


def read_pixels(path: Path) -> Pixels:
    """The pixels of a mask file."""
    try:
        with Image.open(path) as image:
            check_pixels(image.height, image.width)
            colours = (image.getpalette() or []) if image.mode == "P" else []
            values = np.asarray(image.convert("RGBA") if image.mode in ("LA", "CMYK") else image)
            is_lossy = image.format == "JPEG"
    except DECODE_ERRORS as error:
        raise UserError(f"{path} cannot be read: {why_unreadable(error)}. Restore it.") from error
    if values.ndim == 2:
        palette = [packed(*colours[n : n + 3]) for n in range(0, len(colours), 3)]
        values = values.astype(np.uint8) if values.dtype == bool else values
        return Pixels(values, palette, is_lossy=is_lossy)
    red, green, blue = np.moveaxis(values[..., :3].astype(np.int32), 2, 0)
    is_colour = bool((red != green).any() or (red != blue).any())
    clear = values[..., 3] < 128 if values.shape[2] == 4 else np.array(False)
    return Pixels(
        red << 16 | green << 8 | blue if is_colour else red,
        is_colour=is_colour,
        clear=clear if clear.any() else None,
        is_lossy=is_lossy,
    )


def _levels(pixels: Pixels) -> np.ndarray:
    """[3, height, width] for colours, and [1, height, width] for greys."""
    if not pixels.is_colour:
        return pixels.values[None]
    return np.stack([pixels.values >> shift & 255 for shift in (16, 8, 0)])


def _black_and_white(path: Path, pixels: Pixels) -> np.ndarray:
    """A JPEG's values as 0 and 255. Its noise leaves no other values apart."""
    from scipy import ndimage

    levels = _levels(pixels)
    darkest, lightest = levels.min(0), levels.max(0)
    is_white = levels.mean(0) > 127
    # Edges are blurred, so only patches that are neither black nor white count.
    patches = ndimage.binary_erosion((lightest > 48) & (darkest < 207), iterations=2)
    if 0 < lightest.max() <= 48 or patches.sum() > 0.1 * min(is_white.sum(), (~is_white).sum()):
        raise UserError(
            f"{path} is a JPEG mask with values other than black and white, which compression has "
            "mixed up. Export the masks as PNG, or list their colours in a labelmap.txt."
        )
    return is_white * np.uint8(255)


def find_background(sample: Sequence[Path]) -> int:
    """The background's colour in these masks, which is black unless their edges show another."""
    edges: Counter[int] = Counter()
    has_black = has_others = False
    for path in sample:
        pixels = read_pixels(path)
        if pixels.is_lossy:
            pixels = Pixels((_levels(pixels).mean(0) > 127) * np.uint8(255))
        values = pixels.values
        border = np.concatenate((values[0], values[-1], values[:, 0], values[:, -1]))
        if pixels.clear is not None or values.dtype.kind == "f" or (border == 0).mean() > 0.5:
            return 0
        for value, count in Counter(border.tolist()).items():
            edges[pixels.colour(value) if value else 0] += count
        has_black = has_black or not values.all()
        has_others = has_others or values.min() != values.max()
    if not has_others:
        return 0
    colour, count = edges.most_common(1)[0]
    share = count / edges.total()
    # Black shapes on white are rarer than a white object that reaches most of the edge.
    if has_black:
        return colour if colour == _WHITE and share > 0.9 else 0
    return colour if colour == _WHITE or share > 0.5 else 0


def object_ids(path: Path, background: int = 0) -> np.ndarray:
    """[height, width] integers: a value for each object, and 0 for the `background` colour."""
    pixels = read_pixels(path)
    if pixels.is_lossy:
        pixels = Pixels(_black_and_white(path, pixels))
    values = pixels.values
    if pixels.clear is not None:
        values = np.where(pixels.clear, 0, values + 1)
    elif background == _WHITE and not (pixels.palette or pixels.is_colour):
        values = 255 - values
    elif background:
        behind = [v for v in np.unique(values).tolist() if pixels.colour(v) == background]
        return np.where(np.isin(values, behind), 0, values.astype(np.int64) + 1)
    if pixels.palette and ((values > 0) & (values < 255)).any():
        values = np.where(values == 255, 0, values)  # Pascal's outline around each object
    marked = values[values != 0]
    if marked.max(initial=0) == 255 and (marked == 255).mean() > 0.5 and len(np.unique(marked)) > 8:
        return values > 127  # one shape, with smoothed edges
    return values


def separated(values: np.ndarray) -> np.ndarray:
    """Number the connected parts of each value of a map."""
    from scipy import ndimage

    parts, count = np.zeros(values.shape, np.int32), 0
    for value in np.unique(values[values != 0]).tolist():
        numbered, found = ndimage.label(values == value, np.ones((3, 3)))
        parts[numbered > 0] = numbered[numbered > 0] + count
        if (count := count + found) > MAX_OBJECTS:
            raise ValueError(f"it has more than the limit of {MAX_OBJECTS:,} objects")
    return parts
