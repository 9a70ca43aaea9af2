"""What a run stores of its split, so that later commands know what its model has seen."""

import base64
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anydet.data.settings import DataSettings
from anydet.data.splits.kinship import Kinship, first_rows
from anydet.data.splits.near_duplicates import signatures
from anydet.structures import LabelMap

_MAX_FLIPPED_BITS = 4  # of a perceptual hash, for a file that has been saved anew under its name


def identities(images: Kinship) -> np.ndarray:
    """[N, 3] int64: the hashes of each image's bytes, of its name, and of its look."""
    return np.stack((images.contents, images.stems, signatures(images.index.thumbnails)), 1)


def _same_bytes(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.isin(images[:, 0], known[:, 0])


def _same_name_and_look(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[N] bool. Namesakes are few, as in class folders, so each is tried in turn."""
    found, known = np.zeros(len(images), bool), known[known[:, 2] != 0]
    known = known[np.argsort(known[:, 1], kind="stable")]
    places = first_rows(images[:, 1], known[:, 1])
    rows = np.flatnonzero((places >= 0) & (images[:, 2] != 0))
    while len(rows):
        flipped = np.bitwise_count(images[rows, 2] ^ known[places[rows], 2])
        found[rows] = flipped <= _MAX_FLIPPED_BITS
        places[rows] += 1
        rows = rows[~found[rows] & (places[rows] < len(known))]
        rows = rows[known[places[rows], 1] == images[rows, 1]]
    return found


@dataclass(frozen=True, eq=False)
class SplitRecord:
    """The `identities` of the images that a model has trained on, and of those kept from it.

    It holds hashes alone, so it names no file and outlasts moving or renaming them.
    """

    trained: np.ndarray
    held_out: np.ndarray

    @classmethod
    def empty(cls) -> "SplitRecord":
        """The record of a model that has seen no image."""
        return cls(np.zeros((0, 3), np.int64), np.zeros((0, 3), np.int64))

    @classmethod
    def of_training(cls, images: Kinship) -> "SplitRecord":
        """The record of a model that has trained on these images."""
        return cls(identities(images), cls.empty().held_out)

    @classmethod
    def from_text(cls, text: str) -> "SplitRecord":
        """The inverse of `to_text`. Raises ValueError for a damaged text."""
        trained, held_out = (
            np.frombuffer(base64.b64decode(part, validate=True), "<i8").reshape(-1, 3)
            for part in text.split(",")
        )
        return cls(trained, held_out)

    def to_text(self) -> str:
        """The form in which files carry the record."""
        sides = self.trained, self.held_out
        return ",".join(base64.b64encode(side.astype("<i8").tobytes()).decode() for side in sides)

    def sides(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two of [N] bool, for `identities`: which were trained on, and which were held out."""
        trained = _same_bytes(images, self.trained)
        held = _same_bytes(images, self.held_out) & ~trained
        changed = ~trained & ~held
        trained[changed] = _same_name_and_look(images[changed], self.trained)
        held[changed] = _same_name_and_look(images[changed], self.held_out)
        return trained, held & ~trained

    def has_seen(self, images: Kinship) -> np.ndarray:
        """[N] bool: the model has trained on the image, or on a copy or a relative of it."""
        return self.sides(identities(images))[0]

    def extended(self, trained: np.ndarray, held_out: np.ndarray) -> "SplitRecord":
        """This record with a further run's `identities`. What was trained on stays so."""

        def union(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate((old[~_same_bytes(old, new)], new))

        trained, held_out = union(self.trained, trained), union(self.held_out, held_out)
        return SplitRecord(trained, held_out[~_same_bytes(held_out, trained)])


@dataclass(frozen=True)
class EarlierRun:
    """The training of a model that is now scored, exported or trained further.

    Attributes:
        path: the file that tells of it
        record: None if the file comes from the first release, which stored no split
        fingerprint: of its training split, where there is no record and it is known
    """

    path: Path
    data: DataSettings
    classes: LabelMap
    record: SplitRecord | None
    fingerprint: str | None = None
