"""Masks that only their pixels give away, as `a.png` beside `a.jpg`, or `targets/a.png`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from anydet.datasets.formats.masks.pairing import similar_names
from anydet.datasets.formats.masks.pixels import read_pixels
from anydet.datasets.formats.parsing.image_finder import image_size
from anydet.datasets.tree import stem_of
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.file_kinds import file_stamp, suffix_of

LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".gif")

_SAMPLE = 5
_WORD = re.compile(r"[^\W\d_]+")


def _series(names: list[str]) -> Iterator[list[str]]:
    """A folder's images by their suffix, and by the words that many of their names share."""
    words = [set(_WORD.findall(stem_of(name))) for name in names]
    counts = Counter(word for own in words for word in own)
    common = {word for word, count in counts.items() if count * 8 >= len(names)}
    series = defaultdict(list)
    for name, own in zip(names, words, strict=True):
        series[suffix_of(name), frozenset(own & common)].append(name)
    yield from series.values()


def _sides(path: Path) -> list[int]:
    """In either order, since only a photo has an EXIF rotation."""
    return sorted(image_size(path))


@lru_cache(maxsize=4096)  # each command looks for masks several times
def _levels(stamp: tuple[str, int, int, int]) -> int:
    """How many values a file has, if it looks like a mask: flat areas on black, or low numbers."""
    path = Path(stamp[0])
    if (suffix := suffix_of(path.name)) not in LOSSLESS:
        return 0
    if suffix == ".png" and stamp[1] > 2000 + np.prod(_sides(path)) / 4:  # a mask packs far better
        return 0
    with suppress(UserError):
        pixels = read_pixels(path)
        values = pixels.values
        if values.shape[1] > 1 and (values[:, 1:] == values[:, :-1]).mean() > 0.8:
            present = np.unique(values).tolist()
            has_black = pixels.colour(int(present[0])) == 0
            is_numbered = not pixels.palette and present[-1] < 64
            return len(present) if len(present) < 64 and (has_black or is_numbered) else 0
    return 0


def look_like_masks(paths: list[Path]) -> bool:
    """Whether a sample of these files leaves no doubt, which is more than `is_flat` asks."""
    most = 0
    for path in paths[:: len(paths) // _SAMPLE + 1]:
        if not (levels := _levels(file_stamp(str(path)))):
            return False
        most = max(most, levels)
    return most > 1


def unnamed_masks(images: dict[Path, list[str]]) -> set[Path]:
    """The series of `images` that look like masks, and have photos of their names and sizes."""
    if not any(name.lower().endswith(LOSSLESS) for names in images.values() for name in names):
        return set()
    series = [[f / name for name in own] for f, names in images.items() for own in _series(names)]
    flat, photos = [], defaultdict(list)
    for paths in series if len(series) > 1 else ():
        if look_like_masks(paths):
            flat.append(paths)
        else:
            for path in paths:
                photos[stem_of(path.name)].append(path)
    stems = {stem_of(path.name) for paths in flat for path in paths}
    similar = similar_names(stems, photos) if stems - photos.keys() else {}

    def has_photo(mask: Path) -> bool:
        stem = stem_of(mask.name)
        namesakes = photos.get(similar.get(stem, stem), ())
        return any(_sides(photo) == _sides(mask) for photo in namesakes)

    def are_paired(masks: list[Path]) -> bool:
        sample = masks[:: len(masks) // _SAMPLE + 1]
        return 2 * sum(map(has_photo, sample)) > len(sample)

    return {path for paths in filter(are_paired, flat) for path in paths}
