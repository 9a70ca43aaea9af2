"""Grouping the scored images that are no separate evidence, such as the frames of one scene."""

import numpy as np

from anydet.data.splits.kinship import Kinship, first_rows
from anydet.data.splits.near_duplicates import _look_alike, merged, unite_near_duplicates

_MOST_SCENES = 50  # that are told apart in one chain of near-duplicates; it bounds the time


def _first_lookalikes(thumbnails: np.ndarray) -> np.ndarray:
    """[N] the row of the first image of each image's scene.

    In a video each frame resembles the next, although its ends have nothing in common. So a scene
    has only the images that resemble its first one.
    """
    firsts = np.arange(len(thumbnails))
    chains, left = unite_near_duplicates(thumbnails, firsts), firsts.copy()
    for _ in range(_MOST_SCENES):
        _, places, chain = np.unique(chains[left], return_index=True, return_inverse=True)
        leaders = left[places][chain]
        left, leaders = left[left != leaders], leaders[left != leaders]
        if not len(left):
            break
        alike = _look_alike(thumbnails[left], thumbnails[leaders])
        firsts[left[alike]] = leaders[alike]
        left = left[~alike]
    return firsts


def related_groups(images: Kinship) -> np.ndarray:
    """[N] group numbers from 0. Copies, near-duplicates and a group of `group_by` share one."""
    rows = np.arange(len(images.index))
    ties = [_first_lookalikes(images.index.thumbnails)]
    for keys in (images.contents, images.photos(images.augmented), images.groups):
        firsts = first_rows(keys, keys)
        ties.append(np.where(firsts < 0, rows, firsts))
    return merged(rows, np.concatenate([np.stack((rows, tied)) for tied in ties], 1))
