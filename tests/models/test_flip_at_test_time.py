"""`model.test_flip`: predicting on an image and on its mirror."""

import pytest
import torch
from support.batches import CLASSES, SKELETON, detection_batch, model_settings, narrow_model
from support.host_traffic import host_traffic
from support.oracles import image_list, lively_oracle, oracle_overrides
from torch.testing import assert_close
from torchvision.ops import batched_nms

from anydet.models.registry import build_model
from anydet.ops.mirroring import with_mirror_images
from anydet.weights.torchvision_weights import convert_state
from anydet.weights.transfer import transfer_weights
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import Skeleton

FLIP = "model.test_flip=true"


def mirrored(batch):
    images = batch.images.clone()
    for n, width in enumerate(batch.sizes[:, 1]):
        images[n, :, :, :width] = batch.images[n, :, :, :width].flip(-1)
    return batch._replace(images=images)


def mirrored_boxes(boxes, width):
    return boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]) + width * torch.tensor([1, 0] * 2)


def test_each_image_is_mirrored_within_its_own_width():
    batch = detection_batch()
    both = with_mirror_images(batch)
    assert torch.equal(both.images, torch.cat((batch.images, mirrored(batch).images)))
    assert both.images.is_contiguous(memory_format=torch.channels_last)


@torch.no_grad()
@pytest.mark.parametrize("name", ["fasterrcnn", "retinanet"])
def test_the_boxes_are_torchvisions_of_both_views_after_one_nms(name):
    settings = model_settings(name, *oracle_overrides(name), FLIP)
    oracle, ours = lively_oracle(name, CLASSES).eval(), build_model(settings, CLASSES)
    transfer_weights(ours, "abcd", convert_state(oracle.state_dict())[0], "abcd")
    last_stage = getattr(oracle, "roi_heads", oracle)
    last_stage.nms_thresh, last_stage.detections_per_img = 1.0, 10**6
    batch = detection_batch()
    found = ours.eval().predict(batch)
    views = zip(oracle(image_list(batch)), oracle(image_list(mirrored(batch))), strict=True)
    for n, (own, other) in enumerate(views):
        other["boxes"] = mirrored_boxes(other["boxes"], batch.sizes[n, 1])
        boxes, scores, labels = (
            torch.cat((own[k], other[k])) for k in ("boxes", "scores", "labels")
        )
        kept = batched_nms(boxes, scores, labels, settings.nms_iou)[: settings.max_detections]
        assert kept.min() < len(own["boxes"]) <= kept.max()
        assert_close(found.scores[n, found.valid[n]], scores[kept], atol=1e-4, rtol=0)
        assert (boxes[kept, None] - found.boxes[n]).abs().amax(2).amin(1).max() < 0.05


def test_a_mirrored_image_gives_mirrored_boxes_and_masks():
    model, batch = narrow_model("maskrcnn", FLIP).eval(), detection_batch()
    torch.nn.init.normal_(model.mask_head.classes.weight)
    found, other = model.predict(batch), model.predict(mirrored(batch))
    assert found.valid.all() and (found.masks - found.masks.flip(-1)).abs().max() > 0.01
    assert_close(other.scores, found.scores)
    assert_close(other.masks.flip(-1), found.masks, atol=1e-4, rtol=0)
    for n, width in enumerate(batch.sizes[:, 1]):
        assert_close(mirrored_boxes(other.boxes[n], width), found.boxes[n], atol=1e-3, rtol=0)


def test_a_mirrored_image_gives_mirrored_keypoints_with_left_and_right_swapped():
    model, batch = narrow_model("keypointrcnn_small", FLIP).eval(), detection_batch()
    found, other = model.predict(batch), model.predict(mirrored(batch))
    x, y = other.keypoints[:, :, SKELETON.flips].unbind(-1)
    back = torch.stack((batch.sizes[:, 1, None, None] - x, y), -1)
    assert found.valid.all() and (found.keypoints[:, :, 1] - found.keypoints[:, :, 2]).std() > 1
    assert_close(back, found.keypoints, atol=1e-2, rtol=0)
    assert_close(other.keypoint_scores[:, :, SKELETON.flips], found.keypoint_scores)


def test_keypoints_whose_pairs_are_unknown_are_not_mirrored():
    with pytest.raises(UserError, match="which keypoints swap"):
        narrow_model("keypointrcnn", FLIP, skeleton=Skeleton(("a", "b")))


@pytest.mark.parametrize("name", ["maskrcnn", "keypointrcnn_small", "retinanet"])
def test_fixed_shapes_give_the_same_detections_without_the_host(name):
    keys = FLIP, "model.box_voting=true", "model.soft_nms=true"
    fixed, loose = (narrow_model(name, *keys, fixed_shapes=flag) for flag in (True, False))
    batch = detection_batch()
    with host_traffic() as counts:
        found = fixed.eval().predict(batch)
    assert found.valid.any() and not counts
    assert_close(found, loose.eval().predict(batch), atol=1e-4, rtol=1e-4)
