"""Holding out a validation set."""

import numpy as np

from anydet.data.index import Index
from anydet.errors import UserError


def hold_out(index: Index, share: float, seed: int) -> tuple[Index, Index]:
    """Return (train, val). Each class gives its share, and keeps an image to train on.

    An image with several classes counts as one of its rarest.
    """
    if len(index) < 2:
        raise UserError("One image cannot be split. Add images, or set data.val.annotations.")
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
    return index.select_images(np.flatnonzero(~held)), index.select_images(np.flatnonzero(held))
