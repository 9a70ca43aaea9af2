"""Suppression, which leaves one detection of the many candidates for an object."""

from anydet.models.parts.registry import Part, PartSettings, register_part
from anydet.ops.nms import best_detections
from anydet.ops.ranking import stable_top
from anydet.ops.slots import select, take, with_slots
from anydet.structures import Detections


@register_part("suppression", "nms")
def greedy(
    candidates: Detections, nms_iou: float, max_detections: int, fixed_shapes: bool
) -> Detections:
    """Non-maximum suppression within each class."""
    return best_detections(candidates, nms_iou, max_detections, fixed_shapes)


class Suppression:
    """Applies `model.suppression`."""

    def __init__(self, settings: PartSettings) -> None:
        self._part = Part("suppression", settings)

    def __call__(
        self, candidates: Detections, score_threshold: float, max_detections: int, **offered: float
    ) -> Detections:
        """Unsorted `candidates` [B, N] -> [B, `max_detections`], best first.

        A part need only change `valid`, the scores or the boxes.
        """
        limits = {"score_threshold": score_threshold, "max_detections": max_detections}
        found = self._part(candidates, **limits, **offered)
        if self._part.is_built_in:
            return found
        valid = found.valid & (found.scores > score_threshold)
        count = min(max_detections, valid.shape[1])
        _, best = stable_top(found.scores.masked_fill(~valid, -1), count)
        return with_slots(select(found, best, take(valid, best)), max_detections)
