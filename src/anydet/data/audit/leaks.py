"""Images that would make a score look better than the model is."""

from collections.abc import Iterator

import numpy as np

from anydet.data.audit.findings import Findings, Problem
from anydet.data.splits.kinship import Kinship, first_rows
from anydet.data.splits.near_duplicates import near_duplicates_among


def _twins(scored: Kinship, train: Kinship) -> Iterator[tuple[Problem, np.ndarray]]:
    """For each kind of tie, the training row that each scored image is tied to, or -1."""
    ours, theirs, augmented = scored.index, train.index, scored.augmented | train.augmented
    yield Problem.LEAKED_IMAGE, first_rows(ours.digests, theirs.digests)
    yield Problem.LEAKED_COPY, first_rows(scored.photos(augmented), train.photos(augmented))
    yield Problem.LEAKED_GROUP, first_rows(scored.groups, train.groups)
    yield Problem.LEAKED_NEAR_DUPLICATE, near_duplicates_among(ours.thumbnails, theirs.thumbnails)


def note_leaks(scored: Kinship, train: Kinship, findings: Findings) -> None:
    """Note the images of a split that have relatives in training, each under its closest tie."""
    noted = np.zeros(len(scored.index), bool)
    for problem, twins in _twins(scored, train):

        def both(row: int, twins: np.ndarray = twins) -> str:
            return f"{scored.index.file(row)} (as {train.index.file(twins[row])})"

        findings.note_where(problem, (twins >= 0) & ~noted, both)
        noted |= twins >= 0
