"""Masks as pictures: per image a map of objects, a map of classes or both; or a file per object."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS, LabelFormat, Reading, all_formats, register_format
from anydet.datasets.formats.masks.class_maps import SAMPLE, class_maps
from anydet.datasets.formats.masks.files import (
    MaskFile,
    Role,
    describe,
    masks_in,
    may_hold_masks,
    sort_files,
    split_of_masks,
)
from anydet.datasets.formats.masks.pixels import find_background, is_flat, object_ids, separated
from anydet.datasets.formats.parsing.image_finder import ImageFinder
from anydet.datasets.formats.parsing.split_lists import listed_sources
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.tree import Source, Tree, grouped_sources
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.run_lengths import runs_by_value


def _folder_of_masks(tree: Tree) -> dict[Path, MaskFile]:
    """The masks of a folder that a key names, and that only its own name shows to be such."""
    if not may_hold_masks(tree):
        return {}
    files = sort_files(tree, with_root=True)
    if any(files.photos.values()) or not any(map(is_flat, files.sample)):
        return {}
    others = (each for each in all_formats() if each.name not in ("masks", "folders"))
    if any(other.discover(tree) for other in others):  # then they are its images
        return {}
    return describe(files.masks, files)


def discover(tree: Tree) -> list[Source]:
    """The mask files of a dataset, by split."""
    masks = masks_in(tree) or _folder_of_masks(tree)
    splits = {folder: split_of_masks(folder, tree) for folder in {path.parent for path in masks}}
    sources = grouped_sources(masks, lambda path: splits[path.parent])
    return listed_sources(tree, sources, lambda path: masks[path].photo)


def _sample(masks: list[MaskFile]) -> list[MaskFile]:
    return masks[:: len(masks) // SAMPLE + 1]


def _check_meaning(maps: list[MaskFile], background: int) -> None:
    """Maps of one value in several parts could show one object, or all objects of a class."""
    several = None
    for mask in _sample(maps):
        values = object_ids(mask.path, background)
        if len(np.unique(values[values != 0])) > 1:
            return
        with located_errors(mask.path):
            several = several or (mask.path if separated(values).max() > 1 else None)
    if several:
        raise UserError(
            f"The masks have one value each, and {several} shows several separate shapes. Set "
            "data.separate_masks=true if each is an object, or false if they are parts of one."
        )


def _add_objects(
    builder: IndexBuilder, row: int, path: Path, ids: np.ndarray, labels: np.ndarray | int
) -> None:
    """Add an object per value of `ids`. `labels` is their label, or a map of labels plus 1."""
    if isinstance(labels, np.ndarray):
        if labels.shape != ids.shape:
            raise ValueError("its size differs from that of its class map")
        both = (ids != 0) & (labels != 0)
        pairs, counts = np.unique(
            ids[both].astype(np.int64) << 20 | labels[both], return_counts=True
        )
        commonest = {p >> 20: p % 2**20 - 1 for p in pairs[np.argsort(counts)].tolist()}
    for value, runs in runs_by_value(ids):
        label = commonest.get(value) if isinstance(labels, np.ndarray) else labels
        if label is None:
            builder.findings.note(Problem.NOT_AN_OBJECT, f"{path} (value {value}, of no class)")
        else:
            builder.add_object(row, label, f"{value} in {path.name}", runs=(runs, ids.shape))


def _by_photo(masks: list[MaskFile], finder: ImageFinder) -> dict[str, list[MaskFile]]:
    names = [f"{mask.path.parent.as_posix()}/{mask.photo}.jpg" for mask in masks]
    groups = defaultdict(list)
    for mask, photo in zip(masks, finder.find(names), strict=True):
        groups[photo].append(mask)
    return groups


def _may_hold_classes(mask: MaskFile) -> bool:
    return mask.is_id_map and mask.role is not Role.OBJECTS and not mask.class_name


def read(source: Source, reading: Reading) -> None:
    """Add each photo that has mask files, with their objects."""
    assert reading.images.tree
    builder, separate = reading.builder, reading.settings.separate_masks
    depths = sort_files(reading.tree, with_root=True).masks
    all_masks = sort_files(reading.tree, with_root=False).masks
    described = describe(
        {path: depths.get(path, 0) for path in source.files} | all_masks,
        sort_files(reading.images.tree, with_root=False),
    )
    masks = [described[path] for path in source.files]
    finder = ImageFinder(reading.images.tree, source.path, reading.images.split, set(described))

    candidates = list(filter(_may_hold_classes, masks))
    background = find_background(
        [mask.path for mask in _sample([m for m in masks if m.role is not Role.OBJECTS] or masks)]
    )
    if background:
        builder.findings.note(Problem.MASK_BACKGROUND, str(masks[0].path), count=len(masks))
    everywhere = sorted(path for path, mask in described.items() if _may_hold_classes(mask))
    classes = class_maps(_sample(candidates), everywhere, reading, background)

    image_ids: set[str] = set()
    plain_maps = []
    for photo, own in _by_photo(masks, finder).items():
        stem = Path(photo).stem
        image_ids.add(image_id := source.name_of(own[0].path) if stem in image_ids else stem)
        row, labels = builder.add_image(image_id, photo), None
        if classes and (of_classes := list(filter(_may_hold_classes, own))):
            # An export may hold the same class map twice, as indices and in colour.
            path, own = of_classes[0].path, [mask for mask in own if mask not in of_classes]
            labels = classes.labels(path)
            if not own:
                builder.findings.note(Problem.CLASS_MAPS, str(path))
                with located_errors(path, "its pixels"):
                    ids = labels if separate is False else separated(labels)
                    _add_objects(builder, row, path, ids, labels)
        for mask in own:
            with located_errors(mask.path, "its pixels"):
                ids = object_ids(mask.path, background)
                if not mask.is_id_map:
                    ids = ids != 0
                elif separate:
                    ids = separated(ids)
                if labels is not None and not mask.class_name:
                    _add_objects(builder, row, mask.path, ids, labels)
                    continue
                if mask.group:
                    builder.findings.note(Problem.FOLDER_CLASSES, str(mask.path))
                label = builder.add_class(mask.class_name or mask.group or ONLY_CLASS)
                _add_objects(builder, row, mask.path, ids, label)
                if mask.is_id_map:
                    plain_maps.append(mask)
    if source.path.is_dir():  # or else the photos beside these are another list's
        finder.note_unlabelled(builder)
    if separate is None:
        _check_meaning(plain_maps, background)


register_format(LabelFormat("masks", discover, read))
