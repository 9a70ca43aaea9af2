"""Masks as pictures: an id map per image, or a file per object."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from anydet.data.discovery.image_finder import ImageFinder
from anydet.data.discovery.tree import Source, Tree
from anydet.data.formats import LabelFormat, Reading, register_format
from anydet.data.formats.mask_files import MaskFile, describe, may_hold_masks, sort_files
from anydet.data.formats.text_files import located_errors
from anydet.data.images import DECODE_ERRORS, why_unreadable
from anydet.data.limits import MAX_OBJECTS, check_pixels
from anydet.data.run_lengths import runs_by_value
from anydet.errors import UserError

_ONLY_CLASS = "object"


def _is_flat(path: Path) -> bool:
    """Photos of people with and without masks also lie in folders of that name."""
    with suppress(*DECODE_ERRORS), Image.open(path) as image:
        check_pixels(image.height, image.width)
        values = np.asarray(image)
        return bool((values[:, 1:] == values[:, :-1]).mean() > 0.6) if image.width > 1 else True
    return False


def discover(tree: Tree) -> list[Source]:
    """The mask files of a dataset, by split."""
    if not may_hold_masks(tree):
        return []
    masks, photos = sort_files(tree, with_root=False)
    if not masks:  # a folder of masks that a key names
        masks, photos = sort_files(tree, with_root=True)
        if photos:
            return []
    sample = masks[:: len(masks) // 5 + 1]
    paired = not photos or any(describe(*mask, photos).photo in photos for mask in sample)
    found = paired and any(_is_flat(path) for path, _ in sample)
    return tree.sources(path for path, _ in masks) if found else []


def _values(path: Path) -> np.ndarray:
    """[height, width] integers, 0 for the background."""
    try:
        with Image.open(path) as image:
            check_pixels(image.height, image.width)
            mode = image.mode
            values = np.asarray(image.convert("RGBA") if mode in ("LA", "CMYK") else image)
    except DECODE_ERRORS as error:
        raise UserError(f"{path} cannot be read: {why_unreadable(error)}. Restore it.") from error
    if values.ndim == 3:
        red, green, blue = np.moveaxis(values[..., :3].astype(np.int32), 2, 0)
        grey = (red == green).all() and (red == blue).all()
        colours = red if grey else red << 16 | green << 8 | blue
        clear = values[..., 3] < 128 if values.shape[2] == 4 else np.array(False)
        values = np.where(clear, 0, colours + 1) if clear.any() else colours
    if mode == "P" and ((values > 0) & (values < 255)).any():
        values = np.where(values == 255, 0, values)  # Pascal's outline around each object
    marked = values[values != 0]
    if marked.max(initial=0) == 255 and (marked == 255).mean() > 0.5 and len(np.unique(marked)) > 8:
        return values > 127  # one shape, with smoothed edges
    return values


def _separated(values: np.ndarray) -> np.ndarray:
    """Number the connected parts of an id map."""
    from scipy import ndimage

    parts, count = np.zeros(values.shape, np.int32), 0
    for value in np.unique(values[values != 0]).tolist():
        numbered, found = ndimage.label(values == value, np.ones((3, 3)))
        parts[numbered > 0] = numbered[numbered > 0] + count
        if (count := count + found) > MAX_OBJECTS:
            raise ValueError(f"it has more than the limit of {MAX_OBJECTS:,} objects")
    return parts


def _check_meaning(maps: list[MaskFile]) -> None:
    """Maps of one value in several parts could show one object, or all objects of a class."""
    several = None
    for mask in maps[:: len(maps) // 50 + 1]:
        values = _values(mask.path)
        if len(np.unique(values[values != 0])) > 1:
            return
        with located_errors(mask.path):
            several = several or (mask.path if _separated(values).max() > 1 else None)
    if several:
        raise UserError(
            f"The masks have one value each, and {several} shows several separate shapes. Set "
            "data.separate_masks=true if each is an object, or false if they are parts of one."
        )


def _by_photo(source: Source, reading: Reading) -> Iterator[tuple[str, list[MaskFile]]]:
    assert reading.images.tree
    own = set(source.files)
    depths = dict(sort_files(reading.tree, with_root=True)[0])
    photos = sort_files(reading.images.tree, with_root=False)[1]
    finder = ImageFinder(
        reading.images.tree,
        source.path,
        reading.images.split,
        own | set(dict(sort_files(reading.tree, False)[0])),
    )
    masks = [describe(path, depths.get(path, 0), photos) for path in source.files]
    names = [f"{mask.path.parent.as_posix()}/{mask.photo}.jpg" for mask in masks]
    groups = defaultdict(list)
    for mask, photo in zip(masks, finder.find(names), strict=True):
        groups[photo].append(mask)
    yield from groups.items()
    finder.note_unlabelled(reading.builder)


def read(source: Source, reading: Reading) -> None:
    """Add each photo that has mask files, with their objects."""
    builder, separate = reading.builder, reading.settings.separate_masks
    ids: set[str] = set()
    maps = []
    for photo, masks in _by_photo(source, reading):
        image_id = (
            Path(photo).stem if Path(photo).stem not in ids else source.name_of(masks[0].path)
        )
        ids.add(image_id)
        row = builder.add_image(image_id, photo)
        for mask in masks:
            label, values = builder.add_class(mask.class_name or _ONLY_CLASS), _values(mask.path)
            maps += [mask] * mask.is_id_map
            with located_errors(mask.path) as place:
                place.now = "its pixels"
                if not mask.is_id_map:
                    values = values != 0
                elif separate:
                    values = _separated(values)
                for value, runs in runs_by_value(values):
                    name = f"{value} in {mask.path.name}"
                    builder.add_object(row, label, name, runs=(runs, values.shape))
    if separate is None:
        _check_meaning(maps)


MASKS = register_format(LabelFormat("masks", discover, read))
