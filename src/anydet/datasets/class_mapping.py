"""Renaming, merging and choosing classes, and keeping their ids from one run to the next."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from anydet.datasets.index import Index
from anydet.datasets.keypoints.merging import renamed_skeleton
from anydet_runtime.structures import LabelMap


def mapped_classes(classes: LabelMap, class_map: Mapping[str, str]) -> tuple[LabelMap, np.ndarray]:
    """The classes under their new names, and the new label of each old one.

    Merged classes take the id of the one that had the new name already, or else of the first.
    """
    new_names = [class_map.get(name, name) for name in classes.names]
    ids: dict[str, int | str] = {}
    for old, new, category in zip(classes.names, new_names, classes.ids, strict=True):
        if new not in ids or old == new:
            ids[new] = category
    labels = {name: label for label, name in enumerate(ids)}
    table = np.array([labels[name] for name in new_names], np.int64)
    skeleton = renamed_skeleton(classes, dict(zip(classes.names, new_names, strict=True)))
    return LabelMap(tuple(ids), tuple(ids.values()), skeleton), table


def with_classes_mapped(index: Index, class_map: Mapping[str, str]) -> Index:
    """The index with `data.class_map` applied."""
    classes, table = mapped_classes(index.classes, class_map)
    return replace(
        index.with_skeleton(classes.skeleton), classes=classes, labels=table[index.labels]
    )


def with_classes_chosen(index: Index, wanted: Collection[str]) -> Index:
    """The index with the objects of `data.classes` alone."""
    pairs = zip(index.classes.names, index.classes.ids, strict=True)
    ids = {name: category for name, category in pairs if name in wanted}
    skeleton = renamed_skeleton(index.classes, {name: name for name in ids})
    index = index.relabelled(LabelMap(tuple(ids), tuple(ids.values()), skeleton))
    if index.has_boxes:  # the other images are background; a classifier has no use for them
        return index
    return index.select_images(np.flatnonzero(np.diff(index.object_offsets)))


def map_for_model(
    class_map: Mapping[str, str] | None,
    trained_with: Mapping[str, str] | None,
    model: LabelMap,
    data: Collection[str],
) -> dict[str, str]:
    """The part of `class_map` that renames a trained model's classes, as well as the `data`'s.

    A model needs none of the map that it was `trained_with`. Nor does it need any if the mapped
    data has all of its names, as when the map swaps two names that the labels had confused.
    """
    applied = trained_with or {}
    own = {
        old: new
        for old, new in (class_map or {}).items()
        if old in model.names and applied.get(old) != new
    }
    return own if any(old not in data for old in own) else {}


def with_ids_of(classes: LabelMap, earlier: LabelMap) -> LabelMap:
    """`classes` with the ids that `earlier` gave their names. New ones get the next numbers."""
    ids = dict(zip(earlier.names, earlier.ids, strict=True))
    spare = max((i for i in earlier.ids if isinstance(i, int)), default=0) + 1
    new = [name for name in classes.names if name not in ids]
    ids |= {name: spare + n for n, name in enumerate(new)}
    return replace(classes, ids=tuple(ids[name] for name in classes.names))
