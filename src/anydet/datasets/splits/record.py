"""What a run stores of its split, so that later commands know what its model has seen."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anydet.datasets.findings import Problem
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits import likeness
from anydet.datasets.splits.kinship import Kinship, first_rows
from anydet.datasets.splits.near_duplicates import signatures
from anydet.datasets.stored_settings import unmarked
from anydet_runtime.structures import LabelMap

_MAX_FLIPPED_BITS = 4  # of a signature, for a file that has been saved anew under its name
_HASHES = [("content", "<i8"), ("stem", "<i8"), ("signature", "<i8")]  # older files have only these
_IDENTITY = np.dtype(
    [
        *_HASHES,
        ("group", "<i8"),
        ("photo", "<i8"),
        ("augmented", "?"),
        ("look", "<f2", likeness.LOOK_SIZE),
        ("layout", "i1", likeness.LAYOUT_SIZE),
    ]
)
_WITH_LOOKS = "looks:"  # starts a text that has all of `_IDENTITY`


def _identities(images: Kinship) -> np.ndarray:
    """[N] of `_IDENTITY`."""
    rows, thumbnails = np.zeros(len(images.index), _IDENTITY), images.index.thumbnails
    rows["content"], rows["stem"], rows["group"] = images.contents, images.stems, images.groups
    rows["photo"], rows["augmented"] = images.photo_names, images.augmented
    rows["signature"], rows["look"] = signatures(thumbnails), likeness.looks(thumbnails)
    rows["layout"] = likeness.layouts(images.index)
    return rows


def _same_name_and_signature(images: Kinship, known: np.ndarray) -> np.ndarray:
    """[N] bool. Namesakes are few, as in class folders, so each is tried in turn."""
    own, known = signatures(images.index.thumbnails), known[known["signature"] != 0]
    found, known = np.zeros(len(own), bool), known[np.argsort(known["stem"], kind="stable")]
    places = first_rows(images.stems, known["stem"])
    rows = np.flatnonzero((places >= 0) & (own != 0))
    while len(rows):
        flipped = np.bitwise_count(own[rows] ^ known["signature"][places[rows]])
        found[rows] = flipped <= _MAX_FLIPPED_BITS
        places[rows] += 1
        rows = rows[~found[rows] & (places[rows] < len(known))]
        rows = rows[known["stem"][places[rows]] == images.stems[rows]]
    return found


def _twins_by_appearance(images: Kinship, known: np.ndarray) -> np.ndarray:
    """[N] the row in `known` of each image's copy or near-duplicate, or else -1."""
    twins = likeness.twins_by_look(images.index, known["look"], known["layout"])
    without_look = np.where(known["look"].any(1), 0, known["signature"])
    older = likeness.twins_by_signature(signatures(images.index.thumbnails), without_look)
    return np.where(twins >= 0, twins, older)


def _union(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Identical files come once, since a match must stand out from the others."""
    both = np.concatenate((new, old))
    return both[np.unique(both["content"], return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class SplitRecord:
    """What recognises the images that a model has trained on, and those kept from it.

    It holds no name and no picture, and outlasts moving, renaming or saving the files again.
    """

    trained: np.ndarray
    held_out: np.ndarray

    @classmethod
    def empty(cls) -> "SplitRecord":
        """The record of a model that has seen no image."""
        return cls(np.zeros(0, _IDENTITY), np.zeros(0, _IDENTITY))

    @classmethod
    def of_training(cls, images: Kinship) -> "SplitRecord":
        """The record of a model that has trained on these images."""
        return cls.empty().with_trained(images)

    @classmethod
    def from_text(cls, text: str) -> "SplitRecord":
        """The inverse of `to_text`. Raises ValueError for a damaged text."""
        stored_as = _IDENTITY if text.startswith(_WITH_LOOKS) else np.dtype(_HASHES)

        def side(part: str) -> np.ndarray:
            stored = np.frombuffer(base64.b64decode(part, validate=True), stored_as)
            rows = np.zeros(len(stored), _IDENTITY)
            rows[list(stored_as.names or ())] = stored
            if not np.isfinite(rows["look"]).all():
                raise ValueError("a look is not finite")
            return rows

        trained, held_out = map(side, text.removeprefix(_WITH_LOOKS).split(","))
        return cls(trained, held_out)

    def to_text(self) -> str:
        """The form in which files carry the record."""
        sides = (base64.b64encode(x.tobytes()).decode() for x in (self.trained, self.held_out))
        return _WITH_LOOKS + ",".join(sides)

    def with_trained(self, images: Kinship) -> "SplitRecord":
        """This record after training on `images` too."""
        trained = _union(self.trained, _identities(images))
        return SplitRecord(trained, _without(self.held_out, trained))

    def with_held_out(self, images: Kinship) -> "SplitRecord":
        """This record with `images` kept from training. What was trained on stays so."""
        held_out = _union(self.held_out, _identities(images))
        return SplitRecord(self.trained, _without(held_out, self.trained))

    def ties(self, images: Kinship) -> Iterator[tuple[Problem, np.ndarray]]:
        """For each kind of tie, the closest first: each image's row in `trained`, or else -1."""
        known = self.trained
        yield Problem.LEAKED_IMAGE, first_rows(images.contents, known["content"])
        any_namesake = first_rows(images.photo_names, known["photo"])
        augmented_one = first_rows(images.photo_names, known["photo"] * known["augmented"])
        yield Problem.LEAKED_COPY, np.where(images.augmented, any_namesake, augmented_one)
        yield Problem.LEAKED_GROUP, first_rows(images.groups, known["group"])
        yield Problem.LEAKED_NEAR_DUPLICATE, _twins_by_appearance(images, known)

    def has_seen(self, images: Kinship) -> np.ndarray:
        """[N] bool: the model has trained on the image, or on a copy or a relative of it."""
        return np.stack([twins for _, twins in self.ties(images)]).max(0) >= 0

    def sides(self, images: Kinship) -> tuple[np.ndarray, np.ndarray]:
        """Two of [N] bool: which of these very images were trained on, and which were held out."""
        trained = np.isin(images.contents, self.trained["content"])
        held = np.isin(images.contents, self.held_out["content"]) & ~trained
        for side, known in ((trained, self.trained), (held, self.held_out)):
            rows = np.flatnonzero(~trained & ~held)
            changed = images.select(rows)
            side[rows] = _same_name_and_signature(changed, known)
            side[rows] |= _twins_by_appearance(changed, known) >= 0
        return trained, held


def _without(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return rows[~np.isin(rows["content"], others["content"])]


@dataclass(frozen=True)
class EarlierRun:
    """The training of a model that is now scored, exported or trained further.

    Attributes:
        path: the file that tells of it
        record: None for an older file, which stores no split
        fingerprint: of its training split, where there is no record and it is known
    """

    path: Path
    data: DataSettings
    classes: LabelMap
    record: SplitRecord | None
    fingerprint: str | None = None

    def trained_at(self, data: DataSettings) -> bool:
        """Whether `data` names the place of this run's training labels."""
        then, now = (unmarked(each.root or "") for each in (self.data, data))
        return (then, self.data.train) == (now, data.train)
