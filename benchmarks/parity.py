"""Whether our detectors give torchvision's detections, losses and gradients on a device."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

from anydet.models.heads.rpn import RpnSettings
from anydet.models.registry import model_class
from anydet.peers.comparison import Comparison, relative_error
from anydet.peers.pairs import TEST_CANVAS, Inputs, Pair, make_pair, random_inputs
from anydet.weights.torchvision_weights import convert_layouts

NAMES = {"maskrcnn": "Mask R-CNN", "keypointrcnn": "Keypoint R-CNN", "retinanet": "RetinaNet"}
# The sides draw their samples differently, so both get room for every anchor and every proposal.
_ANCHORS, _PROPOSALS = 2**14, 100


def _share_unmatched(pair: Pair, inputs: Inputs) -> float:
    """The share of torchvision's detections that ours lack, or have with any other field."""
    with torch.no_grad():
        theirs, ours = pair.theirs.eval()(inputs.images), pair.ours.eval().predict(inputs.batch)
    matched = []
    for n, on_device in enumerate(theirs):
        expected = {name: values.cpu() for name, values in on_device.items()}
        found = ours.of_image(n).map(torch.Tensor.cpu)
        boxes, scores, labels = found.boxes, found.scores, found.labels
        apart = (expected["boxes"][:, None] - boxes).abs().amax(2)
        apart, nearest = apart.masked_fill(expected["labels"][:, None] != labels + 1, 1e9).min(1)
        alike = (apart < 0.05) & ((scores[nearest] - expected["scores"]).abs() < 1e-3)
        if found.masks is not None:
            masks = paste_masks_in_image(found.masks[nearest, None], expected["boxes"], TEST_CANVAS)
            alike &= (masks - expected["masks"]).abs().amax((1, 2, 3)) < 1e-2
        if found.keypoints is not None:
            apart = (found.keypoints[nearest] - expected["keypoints"][..., :2]).abs()
            alike &= apart.amax((1, 2)) < 0.05
        matched.append(alike)
    return 1 - float(torch.cat(matched).float().mean())


def _step(model: torch.nn.Module, *arguments: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and its gradients, without the mask's term: each side crops its own targets."""
    model.train().zero_grad()
    losses = model(*arguments)
    loss = torch.stack([value for name, value in losses.items() if "mask" not in name]).sum()
    loss.backward()
    return loss, {name: p.grad.cpu() for name, p in model.named_parameters() if p.grad is not None}


def _compare(name: str, pair: Pair, inputs: Inputs) -> Iterator[Comparison]:
    # Rounding may tip a few boxes over a threshold, and flip a few ReLUs.
    yield Comparison(f"{name}: detections", _share_unmatched(pair, inputs), 0.05)
    loss, gradients = _step(pair.ours, inputs.batch)
    their_loss, their_gradients = _step(pair.theirs, inputs.images, inputs.targets)
    yield Comparison(f"{name}: loss", relative_error(loss, their_loss), 1e-2)
    converted = convert_layouts(their_gradients)
    flat = (
        torch.cat([side[key].flatten() for key in converted]) for side in (gradients, converted)
    )
    yield Comparison(f"{name}: gradients", relative_error(*flat), 5e-2)


def _pair(architecture: str, device: Any) -> Pair:
    settings = model_class(architecture).settings_class()
    if architecture == "retinanet":
        return make_pair(settings, device)
    rpn = RpnSettings(samples=_ANCHORS, train_proposals=_PROPOSALS, test_proposals=_PROPOSALS)
    return make_pair(
        replace(settings, rpn=rpn, max_detections=20),
        device,
        rpn_batch_size_per_image=_ANCHORS,
        rpn_post_nms_top_n_train=_PROPOSALS,
        rpn_post_nms_top_n_test=_PROPOSALS,
        box_detections_per_img=20,
    )


def compare_with_torchvision(device: Any, architectures: Iterable[str]) -> Iterator[Comparison]:
    """In float32, on two small images. TF32 must be off."""
    inputs = random_inputs(2, TEST_CANVAS, 4, device)
    for architecture in architectures:
        yield from _compare(NAMES[architecture], _pair(architecture, device), inputs)
