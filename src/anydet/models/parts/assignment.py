"""Which anchors and RoIs learn which object: the matcher decides, and the sampler draws some."""

from torch import Tensor

from anydet.models.parts.registry import Part, PartSettings, check_shape, register_part
from anydet.ops.matching import Matches, match_boxes
from anydet.ops.ranking import stable_top
from anydet.ops.sampling import Samples, sample_balanced
from anydet.ops.slots import take
from anydet.structures import Targets


@register_part("matcher", "iou")
def by_iou(
    candidates: Tensor, targets: Targets, negative_iou: float, positive_iou: float, keep_best: bool
) -> Matches:
    """Each candidate goes to the object that it overlaps most, if it does so enough."""
    thresholds = negative_iou, positive_iou
    return match_boxes(targets.boxes, targets.valid, candidates, *thresholds, keep_best)


@register_part("sampler", "balanced")
def balanced(
    matches: Matches, targets: Targets, count: int, max_positive: int
) -> tuple[Tensor, Tensor]:
    """Up to `max_positive` random positives, and random negatives up to `count`."""
    drawn = sample_balanced(matches.positive, matches.negative, targets.seeds, count, max_positive)
    return drawn.indices, drawn.valid


class Matcher:
    """Applies `model.matcher`."""

    def __init__(self, settings: PartSettings) -> None:
        self._part = Part("matcher", settings)

    def __call__(self, candidates: Tensor, targets: Targets, **offered: float) -> Matches:
        """Match `candidates` [B or 1, N, 4]. No positive is negative too, or matches padding."""
        if self._part.is_built_in:
            return self._part(candidates, targets, **offered)
        candidates = candidates.expand(len(targets.valid), -1, -1)
        objects, positive, negative = matches = self._part(candidates, targets, **offered)
        for name, field in zip(Matches._fields, matches, strict=True):
            check_shape("matcher", name, field, candidates.shape[:2])
        is_real = take(targets.valid, objects)
        return Matches(objects, positive & is_real, (negative & ~positive) | (positive & ~is_real))


class Sampler:
    """Applies `model.sampler`."""

    def __init__(self, settings: PartSettings) -> None:
        self._part = Part("sampler", settings)

    def __call__(self, matches: Matches, targets: Targets, **offered: Tensor | int) -> Samples:
        """Draw from the positives and negatives of `matches` [B, N]. Positives come first."""
        indices, valid = self._part(matches, targets, **offered)
        check_shape("sampler", "valid", valid, indices.shape)
        positive = take(matches.positive, indices) & valid
        if self._part.is_built_in:
            return Samples(indices, positive, valid)
        valid = positive | (take(matches.negative, indices) & valid)
        _, order = stable_top(positive.float() + valid, indices.shape[1])
        return Samples(*(take(field, order) for field in (indices, positive, valid)))
