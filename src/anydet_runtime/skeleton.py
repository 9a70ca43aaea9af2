"""The named points that objects have."""

from collections.abc import Sequence
from dataclasses import dataclass

UNLABELLED, HIDDEN, VISIBLE = 0, 1, 2  # COCO's flags of a point
SURE_SCORE = 0.5  # a predicted point with a lower score is doubtful


@dataclass(frozen=True)
class Skeleton:
    """J points, which are numbered from 0 in the order of their names."""

    names: tuple[str, ...]
    flips: tuple[int, ...] | None = None  # each point's counterpart in a mirror; None if unknown
    edges: tuple[tuple[int, int], ...] = ()  # the pairs of points that pictures join
    # Where classes differ: the name of each class that has points, and which points it has.
    class_points: tuple[tuple[str, tuple[int, ...]], ...] | None = None

    def __post_init__(self) -> None:
        points = range(len(self.names))
        if not points or len(set(self.names)) < len(points):
            raise ValueError("a skeleton needs points, each with a name of its own")
        if self.flips is not None and not are_pairs(self.flips, len(points)):
            raise ValueError("a skeleton's flips must swap pairs of its points")
        groups = *self.edges, *(own for _, own in self.class_points or ())
        if not all(point in points for group in groups for point in group):
            raise ValueError("a skeleton refers to a point that it lacks")

    def __len__(self) -> int:
        return len(self.names)

    def points_of(self, class_name: str) -> tuple[int, ...]:
        """The points that objects of this class have. There may be none."""
        if self.class_points is None:
            return tuple(range(len(self)))
        return dict(self.class_points).get(class_name, ())

    def mask_for(self, class_names: Sequence[str]) -> list[list[bool]]:
        """[C, J] bool: this class has this point."""
        owned = (set(self.points_of(name)) for name in class_names)
        return [[point in own for point in range(len(self))] for own in owned]


def are_pairs(flips: Sequence[int], count: int) -> bool:
    """Whether `flips` is a permutation of `count` points that undoes itself."""
    return sorted(flips) == list(range(count)) and all(flips[k] == j for j, k in enumerate(flips))


# The person of the COCO dataset.
COCO_PERSON = Skeleton(
    names=(
        "nose",
        *(
            f"{side}_{part}"
            for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
            for side in ("left", "right")
        ),
    ),
    flips=(0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15),
    edges=(
        *((15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7)),
        *((6, 8), (7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)),
    ),
)
