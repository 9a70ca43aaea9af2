"""The size that an image is brought to, and the few canvases that such sizes go on.

Compilers and kernel searches pay for each new shape, so an image takes the smallest of about
eleven canvases. The choice depends on that image alone, and so does its result.
"""

from collections.abc import Iterable
from functools import lru_cache

from anydet.datasets.settings import Preprocessing

Size = tuple[int, int]  # height, width

_COMMON_RATIOS = ((1, 1), (3, 4), (2, 3), (9, 16), (1, 3))


def round_up(size: Size) -> Size:
    """The next size whose sides are multiples of 32."""
    return -(-size[0] // 32) * 32, -(-size[1] // 32) * 32


def scaled(size: Size, factor: float) -> Size:
    """A size times a factor, in whole pixels."""
    # Rounding down is torchvision's rule; the margin keeps 799.9999 from becoming 799.
    return max(1, int(size[0] * factor + 1e-6)), max(1, int(size[1] * factor + 1e-6))


def resized(size: Size, rules: Preprocessing, scale: float = 1.0) -> Size:
    """Bring the short side to `scale` times `min_size`, as far as the long side and canvas let."""
    factor = min(rules.min_size * scale / min(size), rules.long_side / max(size))
    if rules.canvas:
        factor = min(factor, rules.canvas[0] / size[0], rules.canvas[1] / size[1])
    return scaled(size, factor)


@lru_cache
def landscape_canvases(rules: Preprocessing, scale: float) -> list[Size]:
    """The canvases of wide images, smallest first."""
    sizes = [resized(ratio, rules, scale) for ratio in _COMMON_RATIOS]
    sizes.append((sizes[0][0], rules.long_side))
    return sorted({round_up(size) for size in sizes}, key=lambda size: (size[0] * size[1], size))


def canvas_for(size: Size, rules: Preprocessing, scale: float = 1.0) -> Size:
    """Return the canvas of an image whose original size is `size`."""
    if rules.canvas:
        return rules.canvas
    short, long = sorted(resized(size, rules, scale))
    canvas = next(c for c in landscape_canvases(rules, scale) if c[0] >= short and c[1] >= long)
    return canvas if size[0] <= size[1] else (canvas[1], canvas[0])


def shared_canvas(sizes: Iterable[Size], rules: Preprocessing, share: float = 1.0) -> Size:
    """Return one canvas, each side of which holds `share` of the images without shrinking them."""
    canvases = [canvas_for(size, rules) for size in sizes]
    height, width = (sorted(s)[round(share * (len(s) - 1))] for s in zip(*canvases, strict=True))
    return height, width
