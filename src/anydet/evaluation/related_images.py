"""Grouping the scored images that are no separate evidence, such as the frames of one scene."""

import numpy as np

from anydet.datasets.splits.kinship import Kinship, first_rows
from anydet.datasets.splits.near_duplicates import merged, scenes


def related_groups(images: Kinship) -> np.ndarray:
    """[N] group numbers from 0. Copies, near-duplicates and a group of `group_by` share one."""
    rows = np.arange(len(images.index))
    ties = [scenes(images.index.thumbnails)]
    for keys in (images.contents, images.photos, images.groups):
        firsts = first_rows(keys, keys)
        ties.append(np.where(firsts < 0, rows, firsts))
    return merged(rows, np.concatenate([np.stack((rows, tied)) for tied in ties], 1))
