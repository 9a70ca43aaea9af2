"""The images that an export is checked on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from anydet.batches.transforms.tiles import typical_input
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings, SyntheticSettings
from anydet.datasets.sources.synthetic import synthetic_index

BLANK = "blank"
_FURTHER_IMAGES = 4
_GRAIN = 16  # of 255, to either side


def _with_sides(image: Image.Image, width: int, height: int) -> Image.Image:
    """The largest central part that has these proportions."""
    unit = max(1, min(image.width // width, image.height // height))
    return ImageOps.fit(image, (width * unit, height * unit))


def check_images(index: Index | None, data: DataSettings) -> dict[str, Image.Image]:
    """Return named images, cut from those of `index`, or from drawn shapes without one."""
    if index is None:
        many = SyntheticSettings(val_images=8, max_objects=16)
        index = synthetic_index(replace(data, synthetic=many), "val", classify=False)
    rules = data.preprocessing
    crowded_first = np.argsort(-np.diff(index.object_offsets), kind="stable")
    spread = np.linspace(0, len(index) - 1, 3 + _FURTHER_IMAGES).astype(int)
    busy, first, second, *further = (
        typical_input(index, row, rules) for row in crowded_first[spread]
    )
    return {
        BLANK: Image.new("RGB", (640, 480)),
        "busy": busy,
        "portrait": _with_sides(first, 2, 3),
        "landscape": _with_sides(second, 3, 2),
        **{f"sample {n}": image for n, image in enumerate(further[: len(index) - 1], 1)},
    }


def with_grain(images: Mapping[str, Image.Image], seed: int) -> dict[str, Image.Image]:
    """The images with faint noise, so that no two places look the same. The blank stays blank."""
    random, changed = np.random.default_rng(seed), dict(images)
    for name, image in images.items():
        if name != BLANK:
            pixels = np.asarray(image)
            noisy = pixels + random.integers(-_GRAIN, _GRAIN + 1, pixels.shape, dtype=np.int16)
            changed[name] = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
    return changed
