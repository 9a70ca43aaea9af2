"""The box head's second pass, and soft-NMS after it."""

import math

import torch
from support.batches import CLASSES, detection_batch, model_settings, narrow_model
from support.host_traffic import host_traffic
from support.oracles import image_list, lively_oracle, oracle_overrides
from torch.testing import assert_close

from anydet.models.registry import build_model
from anydet.weights.torchvision_weights import convert_state
from anydet.weights.transfer import transfer_weights

BOTH = "model.box_head.second_pass=true", "model.soft_nms=true"


@torch.no_grad()
def test_a_second_pass_equals_torchvisions_heads_run_on_their_own_boxes(monkeypatch):
    settings = model_settings("fasterrcnn", *oracle_overrides("fasterrcnn"), BOTH[0])
    oracle, ours = lively_oracle("fasterrcnn", CLASSES).eval(), build_model(settings, CLASSES)
    transfer_weights(ours, "abcd", convert_state(oracle.state_dict())[0], "abcd")
    heads, once = oracle.roi_heads, oracle.roi_heads.forward

    def twice(features, proposals, sizes, targets):
        with monkeypatch.context() as first:
            first.setattr(heads, "nms_thresh", settings.rpn.nms_iou)
            first.setattr(heads, "detections_per_img", math.ceil(settings.rpn.test_proposals / 2))
            refined = [each["boxes"] for each in once(features, proposals, sizes)[0]]
        return once(features, refined, sizes)

    monkeypatch.setattr(heads, "forward", twice)
    batch = detection_batch()
    found = ours.eval().predict(batch)
    for n, expected in enumerate(oracle(image_list(batch))):
        assert int(found.valid[n].sum()) == len(expected["boxes"]) >= 10
        assert_close(found.scores[n, found.valid[n]], expected["scores"], atol=1e-4, rtol=0)
        gaps = (expected["boxes"][:, None] - found.boxes[n]).abs().amax(2)
        assert gaps.amin(1).max() < 0.05


def test_fixed_shapes_give_the_same_detections_without_the_host():
    fixed, loose = (narrow_model("maskrcnn", *BOTH, fixed_shapes=flag) for flag in (True, False))
    batch = detection_batch()
    with host_traffic() as counts:
        found = fixed.eval().predict(batch)
    assert found.valid.any() and not counts
    assert_close(found, loose.eval().predict(batch), atol=1e-4, rtol=1e-4)


def test_a_higher_threshold_only_drops_detections():
    batch = detection_batch()
    low = narrow_model("fasterrcnn", *BOTH).eval().predict(batch)
    threshold = float(low.scores[0, 4:6].mean())
    model = narrow_model("fasterrcnn", *BOTH, f"model.score_threshold={threshold}")
    high = model.eval().predict(batch)
    assert_close(high.boxes[high.valid], low.boxes[low.scores > threshold])
