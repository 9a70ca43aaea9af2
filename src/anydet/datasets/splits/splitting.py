"""Holding out a validation set.

Related images form a group, and a hash of the group decides its side. So no image's side depends
on which others there are, except where chance leaves a class too little on one side.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import Index
from anydet.datasets.splits.kinship import Kinship, first_rows, text_keys
from anydet.datasets.splits.near_duplicates import merged, unite_near_duplicates
from anydet_runtime.errors import UserError

_FEW_GROUPS = 32  # up to here chance is too coarse, so each class gives exactly its share


def _check_size(index: Index) -> None:
    if len(index) < 2:
        raise UserError("One image cannot be split. Add images, or set data.val.annotations.")


def _united(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[N] group numbers, after uniting the groups of images that share a key."""
    firsts = first_rows(keys, keys)
    rows = np.flatnonzero(firsts >= 0)
    return merged(groups, np.stack((rows, firsts[rows])))


class _Shares(NamedTuple):
    """An entry for each class and each group that shows it, sorted by label."""

    labels: np.ndarray  # images without objects count as one more class
    members: np.ndarray  # the group
    images: np.ndarray  # its images of that class

    def above(self, share: float) -> np.ndarray:
        """Which entries hold more than `share` of their class's images."""
        return self.images > share * np.bincount(self.labels, self.images)[self.labels]


def _class_shares(index: Index, groups: np.ndarray) -> _Shares:
    count, empty = len(index), np.flatnonzero(np.diff(index.object_offsets) == 0)
    parts = index.labels * count + index.image_of_object, len(index.classes) * count + empty
    codes = np.sort(np.concatenate(parts))  # `np.unique` would hash them, which is slower
    labels, rows = np.divmod(codes[np.diff(codes, prepend=-1) > 0], count)
    pairs, images = np.unique(labels * count + groups[rows], return_counts=True)
    return _Shares(pairs // count, pairs % count, images)


def _swallowed(index: Index, groups: np.ndarray, share: float) -> np.ndarray:
    """[N] bool: the images of groups that are so large that the classes cannot be split."""
    _, members, images = shares = _class_shares(index, groups)
    giant = shares.above(1 - share / 2) & (images > 1)
    # A rare class in one group just stays in training. This is about most of the data.
    if 2 * images[giant].sum() <= images.sum():
        return np.zeros(len(index), bool)
    return np.isin(groups, members[giant])


def _grouped(images: Kinship, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's group number, the key that its group is drawn by, and whether it is loose.

    Where one kind of tie would leave nothing to hold out, the images that it swallows are loose:
    they go without that tie.
    """
    index, photos = images.index, images.photos
    groups = _united(np.arange(len(index)), images.groups)
    if not groups.any():
        raise UserError(
            f"data.group_by={images.group_by} puts all images in one group, so none can be held "
            "out. Change it, or set data.val.annotations."
        )
    keys, loose = images.contents, np.zeros(len(index), bool)
    for ties in (images.contents, photos, None):
        if ties is None:
            wider = unite_near_duplicates(index.thumbnails, groups)
        else:
            wider = _united(groups, ties)
        grown = np.bincount(wider)[wider] > np.bincount(groups)[groups]
        untied = grown & _swallowed(index, wider, share) if grown.any() else grown
        groups = np.unique(np.where(untied, -1 - groups, wider), return_inverse=True)[1]
        loose |= untied
        if ties is images.contents and untied.any():
            keys = np.where(untied, text_keys(images.paths), keys)
        elif ties is photos:
            photos = np.where(untied, 0, photos)
    # A name that the members share comes first, since it stays when they come and go.
    named = np.where(images.groups, images.groups, photos)
    keys = np.where(named, named, keys)
    order = np.lexsort((keys, named == 0, images.groups == 0, groups))
    return groups, keys[order[np.unique(groups[order], return_index=True)[1]]][groups], loose


def _draws(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number from 0 to 1 for each key, by SplitMix64's mixing function."""
    mixed = (keys ^ text_keys([str(seed)])).view(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return (mixed ^ mixed >> np.uint64(31)) / 2.0**64


def _draws_in_order(images: Kinship, seed: int) -> np.ndarray:
    """[N] numbers from 0 to 1 that rise with the paths, within each class of a classifier.

    A run of a video's frames is then held out, and only its ends have neighbours in training.
    """
    index, paths = images.index, images.paths
    order = np.lexsort((paths, list(map(len, paths))))  # so that frame10 follows frame9
    classes = np.zeros(len(index), int) if index.has_boxes else index.labels
    draws, start = np.zeros(len(index)), _draws(np.zeros(1, np.int64), seed)
    for label in np.unique(classes):
        rows = order[classes[order] == label]
        draws[rows] = (np.arange(len(rows)) - np.floor(start * len(rows)) + 0.5) / len(rows) % 1
    return draws


class _Stratum(NamedTuple):
    """The groups of one class or of the whole, and the fewest and most images to hold out."""

    members: np.ndarray
    images: np.ndarray  # of each member
    fewest: int
    most: int


def _strata(shares: _Shares, groups: np.ndarray, share: float) -> list[_Stratum]:
    """One for each class, the rarest first, and then one for the whole."""
    labels, members, images = shares
    exact = groups.max() < _FEW_GROUPS

    def stratum(members: np.ndarray, images: np.ndarray, least_share: float) -> _Stratum:
        count = int(images.sum())
        fewest, most = int(count * least_share), int(count * (1 + share) / 2)
        if exact:
            fewest = most = round(count * share)
        return _Stratum(members, images, max(1, fewest), max(1, min(most, count - 1)))

    ends = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    spans = sorted(pairwise(ends), key=lambda span: span[1] - span[0])
    classes = [stratum(members[start:end], images[start:end], 0) for start, end in spans]
    return [*classes, stratum(np.arange(groups.max() + 1), np.bincount(groups), share / 2)]


def _balance(strata: list[_Stratum], draws: np.ndarray, held: np.ndarray, free: np.ndarray) -> None:
    """Move `free` groups, those nearest to the other side first, until each stratum is in bounds.

    `draws`, `held` and `free` are per group.
    """
    for members, images, fewest, _ in strata:
        count = images[held[members]].sum()
        for n in np.argsort(draws[members]) if count < fewest and len(members) > 1 else ():
            if count < fewest and free[members[n]] and not held[members[n]]:
                held[members[n]], count = True, count + images[n]
    for members, images, fewest, most in strata:
        count, total = images[held[members]].sum(), images.sum()
        for n in np.argsort(-draws[members]) if count > most else ():
            spare = count - images[n] >= fewest or count == total
            if count > most and spare and free[members[n]] and held[members[n]]:
                held[members[n]], count = False, count - images[n]


def choose_held_out(
    images: Kinship,
    share: float,
    seed: int,
    findings: Findings,
    earlier: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """[N] bool: the images to validate on, about `share` of each class.

    Args:
        earlier: which images a model has trained on, and which were held out from it. They keep
            their sides, and new images follow their relatives, unless that leaves a side empty.
    """
    index = images.index
    _check_size(index)
    groups, keys, loose = _grouped(images, share)
    findings.note_where(Problem.ALL_ALIKE, loose, index.file)
    nowhere = np.zeros(len(index), bool)

    def any_member(rows: np.ndarray) -> np.ndarray:
        return np.bincount(groups, rows) > 0

    shares = _class_shares(index, groups)
    draws, strata = np.zeros(groups.max() + 1), _strata(shares, groups, share)
    draws[groups] = _draws(keys, seed)
    if len(rows := np.flatnonzero(loose & (images.groups == 0))):
        draws[groups[rows]] = _draws_in_order(images.select(rows), seed)
    # Training needs a group that holds most of a class.
    most = shares.above((1 + share) / 2) & (shares.labels < len(index.classes))
    needed = np.isin(np.arange(len(draws)), shares.members[most])
    for trained, kept in (earlier or (nowhere, nowhere), (nowhere, nowhere)):
        unknown = ~any_member(trained | kept)
        free = unknown & ~needed
        held = (free & (draws < share)) | (any_member(kept) & ~any_member(trained))
        _balance(strata, draws, held, free)
        if not held.any() and not kept.any() and unknown.any():
            held[np.where(unknown, draws, 2).argmin()] = True
        rows = held[groups] | kept
        if rows.any() and not rows.all():
            break
    return rows


def held_out_without_record(index: Index, share: float, seed: int) -> np.ndarray:
    """[N] bool: the images that were held out from a model whose file stores no split.

    Each class gives its share. An image with several classes counts as one of its rarest.
    """
    _check_size(index)
    classes = len(index.classes)
    rarity = np.argsort(np.argsort(np.bincount(index.labels, minlength=classes), kind="stable"))
    strata = np.full(len(index), classes)
    np.minimum.at(strata, index.image_of_object, rarity[index.labels])
    rng = np.random.default_rng(seed)
    held = np.zeros(len(index), bool)
    for stratum in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == stratum))
        held[rows[: min(max(1, round(len(rows) * share)), len(rows) - 1)]] = True
    if not held.any():
        held[rng.integers(len(index))] = True
    return held
