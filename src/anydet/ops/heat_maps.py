"""Keypoints as heat maps, which span a box and have a logit for each of M x M cells."""

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.precision import without_autocast

_NEAR = 0.1  # of a box's side; the falloff of COCO's keypoint similarity at a sigma of 0.05


def doubled(maps: Tensor) -> Tensor:
    """[..., m, m] -> float32 [..., 2m, 2m], bilinearly.

    Unlike that of `interpolate`, the gradient of a product is repeatable and stays on any device.
    """
    cells = torch.arange(maps.shape[-1], device=maps.device)
    places = torch.arange(2 * len(cells), device=maps.device).float() / 2 - 0.25
    weights = (1 - (places.clamp(0, len(cells) - 1) - cells[:, None]).abs()).clamp(min=0)
    with without_autocast(maps.device):
        return weights.T @ (maps.float().contiguous() @ weights)


def points_in_rois(keypoints: Tensor, objects: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    """Measure `keypoints` [..., J, 3] against `rois` [..., 4], and not their `objects` [..., 4].

    Returns x and y as shares [..., J, 2], and which points [..., J] are labelled and inside. The
    others have shares of 0.
    """
    objects, rois = objects[..., None, :], rois[..., None, :]
    points = torch.lerp(objects[..., :2], objects[..., 2:], keypoints[..., :2].to(objects.dtype))
    shares = (points - rois[..., :2]) / (rois[..., 2:] - rois[..., :2])
    inside = ((shares >= 0) & (shares <= 1)).all(-1) & (keypoints[..., 2] > 0)
    return shares.masked_fill(~inside[..., None], 0), inside


def heat_map_losses(logits: Tensor, shares: Tensor, blur: float) -> Tensor:
    """The cross-entropy [R, J] of `logits` [R, J, M, M], for points at `shares` [R, J, 2].

    The target is the point's cell or, with `blur`, a Gaussian that is that many cells wide.
    """
    side = logits.shape[-1]
    surprises = -functional.log_softmax(logits.flatten(2), -1)
    if not blur:
        x, y = (shares * side).long().clamp(max=side - 1).unbind(-1)
        return surprises.gather(2, (y * side + x)[..., None])[..., 0]
    centres = torch.arange(side, device=logits.device) + 0.5
    across, down = (
        (-((centres - shares[..., None] * side) / blur).square() / 2).softmax(-1).unbind(2)
    )
    return ((surprises.view_as(logits) * across[:, :, None]).sum(3) * down).sum(2)


def point_scores(logits: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
    """How near the truth `points` [R, J, 2] should be, by `logits` [R, J, M, M] in `boxes` [R, 4].

    A score [R, J] is the keypoint similarity that the heat map expects: 1 if all its probability
    is at the point, and about 0.06 if that is spread over the box.
    """
    side = logits.shape[-1]
    starts, sides = boxes[:, :2, None], (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)[..., None]
    centres = starts + (torch.arange(side, device=boxes.device) + 0.5) / side * sides
    spread = 2 * _NEAR**2 * sides[:, :1] * sides[:, 1:]
    nearness = (-(centres[:, None] - points[..., None]).square() / spread[:, None]).exp()
    chances = logits.flatten(2).softmax(-1).view_as(logits)
    return ((chances * nearness[:, :, None, 0]).sum(3) * nearness[:, :, 1]).sum(2).clamp(max=1)
