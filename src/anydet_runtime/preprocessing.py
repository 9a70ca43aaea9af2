"""The size that an image is brought to, and the few canvases that such sizes go on.

Compilers and kernel searches pay for each new shape, so an image takes the smallest of about
eleven canvases. The choice depends on that image alone, and so does its result.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Literal, TypeVar

from .errors import UserError
from .structures import Size

T = TypeVar("T")

_MAX_CANVAS_PIXELS = 8192 * 16384  # the most that min_size and max_size can ask for
_COMMON_RATIOS = ((1, 1), (3, 4), (2, 3), (9, 16), (1, 3))


def _between(minimum: float, maximum: float, default: T) -> T:
    """A field with the range that a config is held to."""
    return field(default=default, metadata={"ge": minimum, "le": maximum})


@dataclass(frozen=True)
class Preprocessing:
    """How an image is sized for a model. These are keys of `data`, and every model stores them."""

    min_size: int = _between(32, 8192, 800)  # detectors: the short side
    max_size: int | None = _between(32, 16384, None)  # the long side's limit; 5/3 of min_size
    canvas: tuple[int, int] | None = None  # [height, width], for one canvas instead of several
    image_size: int = _between(16, 4096, 224)  # classifiers: the side
    resize: Literal["pad", "crop"] = "pad"  # classifiers: pad keeps the whole image; or crop
    tile: int | None = _between(0, 8192, None)  # detectors: the side of tiles, for small objects
    tile_scale: float = _between(0.01, 8, 1.0)  # the factor on an image before it is cut into tiles
    tile_overlap: float = _between(0.05, 0.75, 0.2)  # the share of a tile that the next one repeats
    tile_whole_image: bool | None = None  # a pass for large objects; by default if there are any

    def check(self) -> None:
        """Raise UserError if the fields do not go together."""
        if self.tile and self.tile < 32:
            raise UserError(f"data.tile={self.tile} must be at least 32, such as 512.")
        if self.tile and self.canvas and self.tile > min(self.canvas):
            raise UserError(f"data.tile={self.tile} does not fit data.canvas={list(self.canvas)}.")
        if self.canvas and any(side <= 0 or side % 32 for side in self.canvas):
            raise UserError("data.canvas must be [height,width] in multiples of 32.")
        if self.canvas and self.canvas[0] * self.canvas[1] > _MAX_CANVAS_PIXELS:
            raise UserError(
                f"data.canvas={list(self.canvas)} is past the limit of {_MAX_CANVAS_PIXELS:,} "
                "pixels. Choose a smaller one, such as [800,1344]."
            )

    @property
    def long_side(self) -> int:
        """The limit on an image's long side: `max_size`, or else its default."""
        return self.max_size or round(self.min_size * 1333 / 800)


def preprocessing_of(data: Mapping[str, Any]) -> Preprocessing:
    """The rules of a `data` section. With tiles, the model takes nothing larger than one."""
    rules = Preprocessing(**{k.name: data[k.name] for k in fields(Preprocessing) if k.name in data})
    canvas = (rules.canvas[0], rules.canvas[1]) if rules.canvas else None  # JSON has a list
    if not (tile := rules.tile):
        return replace(rules, max_size=rules.long_side, canvas=canvas)
    return replace(rules, min_size=tile, max_size=tile, canvas=canvas or round_up((tile, tile)))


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
