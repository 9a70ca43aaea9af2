"""Plain values that describe a model and its images."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from .skeleton import Skeleton

Size = tuple[int, int]  # height, width


def as_tuples(value: Any) -> Any:
    """JSON's lists as tuples, at any depth."""
    if isinstance(value, dict):
        return {key: as_tuples(each) for key, each in value.items()}
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class LabelMap:
    """The name and the dataset's own category id of each label."""

    names: tuple[str, ...]
    ids: tuple[int | str, ...]
    skeleton: Skeleton | None = None  # the points that the objects have

    def __len__(self) -> int:
        return len(self.names)

    @property
    def point_names(self) -> tuple[str, ...]:
        """The names of the keypoints, if there are any."""
        return self.skeleton.names if self.skeleton else ()

    def as_dict(self) -> dict[str, Any]:
        """The plain values that files store."""
        return {key: value for key, value in asdict(self).items() if value is not None}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "LabelMap":
        """The inverse of `as_dict`, after JSON too."""
        values = as_tuples(values)
        if values.get("skeleton"):
            values["skeleton"] = Skeleton(**values["skeleton"])
        return cls(**values)

    def extended(self, other: "LabelMap") -> "LabelMap":
        """Keep these labels, append the classes that only `other` has, and take `other`'s ids."""
        ids = dict(zip(other.names, other.ids, strict=True))
        taken = set(other.ids)
        spare = max((i for i in self.ids + other.ids if isinstance(i, int)), default=0)
        for name, own_id in zip(self.names, self.ids, strict=True):
            if name not in ids:
                spare += 1
                ids[name] = spare if own_id in taken else own_id
        names = tuple(dict.fromkeys(self.names + other.names))
        return replace(self, names=names, ids=tuple(ids[name] for name in names))


class Limits(NamedTuple):
    """The lowest score and the most detections that are reported for an image."""

    score_threshold: float | None = None
    max_detections: int | None = None
