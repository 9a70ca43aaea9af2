"""With the same weights, our detectors give what torchvision's give."""

import copy

import numpy as np
import pytest
import torch
from pycocotools import mask as mask_codec
from support.batches import (
    CLASSES,
    SKELETON,
    detection_batch,
    gradients,
    label_map,
    model_settings,
    relative_error,
)
from support.oracles import image_list, lively_oracle, oracle_overrides
from torch.testing import assert_close
from torchvision.models.detection import roi_heads

from anydet.batches.arrays import as_found
from anydet.models.registry import build_model
from anydet.ops.mask_targets import crop_mask_targets
from anydet.ops.sampling import sample_balanced
from anydet.weights.torchvision_weights import convert_layouts, convert_state
from anydet.weights.transfer import transfer_weights
from anydet_runtime.outputs.coco_results import image_results

LOSS_NAMES = {
    "loss_objectness": "rpn_objectness",
    "loss_rpn_box_reg": "rpn_box",
    "loss_classifier": "class",
    "loss_box_reg": "box",
    "loss_mask": "mask",
    "loss_keypoint": "keypoint",
    "classification": "class",
    "bbox_regression": "box",
}


# Mask R-CNN runs all of Faster R-CNN's code, so the quick tests can do without the latter.
# Keypoint R-CNN's head is slow, and test_heat_maps.py compares its targets and its decoding.
FURTHER = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("fasterrcnn", "fasterrcnn_v2", "keypointrcnn")
]


@pytest.fixture(
    scope="module", params=["maskrcnn", "maskrcnn_v2", "retinanet", "retinanet_v2", *FURTHER]
)
def pair(request):
    name = request.param
    overrides = oracle_overrides(name)
    if name.endswith("v2"):  # torchvision trains every norm of these
        overrides += ["model.backbone.norm=batch"] + ["model.head_norm=batch"] * ("rcnn" in name)
    oracle, ours = (
        lively_oracle(name, CLASSES),
        build_model(model_settings(name, *overrides), label_map(name)),
    )
    state, classes = convert_state(oracle.state_dict())
    report = transfer_weights(ours, "abcd", state, "abcd", (), SKELETON.names, SKELETON.names)
    assert (classes, report.not_loaded, report.unused) == (CLASSES, [], [])
    return oracle, ours


@torch.no_grad()
def test_detections_match(pair):
    oracle, ours = pair
    batch = detection_batch()
    found = ours.eval().predict(batch)
    for n, expected in enumerate(oracle.eval()(image_list(batch))):
        assert int(found.valid[n].sum()) == len(expected["boxes"]) >= 10
        assert_close(found.scores[n, found.valid[n]], expected["scores"], atol=1e-5, rtol=0)
        # Two scores within rounding of each other may swap places.
        order = torch.cdist(expected["boxes"], found.boxes[n]) + 1e3 * (
            expected["labels"][:, None] != found.labels[n] + 1
        )
        order = order.argmin(1)
        assert len(order.unique()) == len(order)
        assert_close(found.boxes[n, order], expected["boxes"], atol=5e-3, rtol=0)
        assert_close(found.scores[n, order], expected["scores"], atol=1e-5, rtol=0)
        assert torch.equal(found.labels[n, order] + 1, expected["labels"])
        if found.keypoints is not None:
            assert_close(
                found.keypoints[n, order], expected["keypoints"][..., :2], atol=5e-3, rtol=0
            )
        if found.masks is not None:
            size = tuple(batch.sizes[n].tolist())
            pasted = roi_heads.paste_masks_in_image(
                found.masks[n, order, None], expected["boxes"], size
            )
            assert_close(pasted, expected["masks"], atol=1e-3, rtol=0)
            results = image_results(as_found(found)[n, order.numpy()], size)
            ours_drawn = np.stack([mask_codec.decode(item["segmentation"]) for item in results])
            theirs_drawn = (expected["masks"][:, 0] > 0.5).numpy()
            assert (ours_drawn != theirs_drawn).sum() < 1e-3 * theirs_drawn.sum()


def our_sampler(targets, count, max_positive, proposals=None):
    """Stands in for torchvision's random draw. Our RoI list has padding before the objects."""

    def sample(labels_per_image):
        positives, negatives = [], []
        for n, labels in enumerate(labels_per_image):
            slots = torch.arange(len(labels))
            if proposals:
                slots = torch.cat((proposals[1][n], targets.valid[n])).nonzero()[:, 0]
            padded = (
                torch.full((1, slots[-1] + 1), -1.0)
                .float()
                .index_copy(1, slots, labels[None].float())
            )
            drawn = sample_balanced(
                padded >= 1, padded == 0, targets.seeds[n, None], count, max_positive
            )
            positives.append(torch.isin(slots, drawn.indices[drawn.positive]))
            negatives.append(torch.isin(slots, drawn.indices[drawn.valid & ~drawn.positive]))
        return positives, negatives

    return sample


def share_samples_and_mask_targets(oracle, ours, targets, monkeypatch):
    proposals, propose, sample = [], ours.rpn.forward, oracle.roi_heads.select_training_samples
    images = iter(range(len(targets.boxes)))

    def record(*arguments):
        proposals.extend(propose(*arguments))
        return proposals

    def sample_in_our_order(theirs, their_targets):
        mine = [boxes[valid] for boxes, valid in zip(*proposals, strict=True)]
        for first, second in zip(mine, theirs, strict=True):
            assert first.shape == second.shape
            assert (first[:, None] - second).abs().amax(2).amin(1).max() < 2e-2
        return sample(mine, their_targets)

    def crop(_, rois, objects, bins):
        n = next(images)
        return crop_mask_targets(targets.masks[n, objects], targets.boxes[n, objects], rois, bins)

    ours.rpn.forward = record
    oracle.roi_heads.select_training_samples = sample_in_our_order
    oracle.rpn.fg_bg_sampler = our_sampler(targets, 256, 128)
    oracle.roi_heads.fg_bg_sampler = lambda labels: our_sampler(targets, 24, 6, proposals)(labels)
    monkeypatch.setattr(roi_heads, "project_masks_on_boxes", crop)


def step_both(pair, monkeypatch, dtype):
    """Check the losses, and return each gradient's relative error."""
    oracle, ours = (copy.deepcopy(model).to(dtype).train() for model in pair)
    batch = detection_batch(counts=(5, 1))
    targets = batch.targets._replace(boxes=batch.targets.boxes.to(dtype))
    if hasattr(ours, "rpn"):
        share_samples_and_mask_targets(oracle, ours, targets, monkeypatch)
    their_targets = [
        {"boxes": boxes[valid], "labels": labels[valid] + 1, "masks": torch.ones(valid.sum(), 8, 8)}
        for boxes, labels, valid in zip(*targets[:3], strict=True)
    ]
    for theirs, points, valid in zip(their_targets, targets.keypoints, targets.valid, strict=True):
        corners, points = theirs["boxes"][:, None], points[valid].to(dtype)
        places = corners[..., :2] + points[..., :2] * (corners[..., 2:] - corners[..., :2])
        theirs["keypoints"] = torch.cat((places, points[..., 2:]), -1).to(torch.float32)
    actual = ours(batch._replace(targets=targets))
    expected = oracle(image_list(batch._replace(images=batch.images.to(dtype))), their_targets)
    expected = {LOSS_NAMES[name]: loss for name, loss in expected.items()}
    assert_close(actual, expected, atol=0, rtol=1e-4, check_dtype=False)
    assert all(loss > 0 for loss in actual.values())
    statistics = {k: v for k, v in convert_layouts(oracle.state_dict()).items() if "running" in k}
    assert_close({k: ours.state_dict()[k] for k in statistics}, statistics, atol=1e-4, rtol=1e-4)
    sum(actual.values()).backward()
    sum(expected.values()).backward()
    ours_by_name, theirs_by_name = gradients(ours), convert_layouts(gradients(oracle))
    assert ours_by_name.keys() == theirs_by_name.keys()
    # A softmax ignores this bias, so its gradient is rounding alone.
    assert ours_by_name.pop("keypoint_head.points.bias", torch.zeros(1)).abs().max() < 1e-5
    errors = sorted(relative_error(g, theirs_by_name[name]) for name, g in ours_by_name.items())
    print(f"gradient errors: median {errors[len(errors) // 2]:.1e}, largest {errors[-1]:.1e}")
    return errors


def test_losses_and_gradients_match_in_float32(pair, monkeypatch):
    errors = step_both(pair, monkeypatch, torch.float32)
    # Rounding flips a few ReLUs. Batch statistics spread each flip over all earlier layers, so
    # the gradients of models that use them are compared in float64, below.
    if pair[1].settings.backbone_norm == "frozen":
        assert errors[-1] < 1e-2


def test_losses_and_gradients_match_in_float64(pair, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)
    normalizer = pair[1].backbone.normalizer
    exact = {key: getattr(pair[0].transform, f"image_{key}") for key in ("mean", "std")}
    for key, values in exact.items():
        monkeypatch.setattr(normalizer, key, torch.tensor(values, dtype=torch.float64))
    assert step_both(pair, monkeypatch, torch.float64)[-1] < 1e-6
