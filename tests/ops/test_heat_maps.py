"""Keypoints' targets and decoding, against torchvision's."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints, keypointrcnn_loss

from anydet.ops.heat_maps import doubled, heat_map_losses, point_scores, points_in_rois
from anydet.ops.peaks import peaks


def boxes_up_to(longest, count):
    starts = torch.rand(count, 2) * 100
    return torch.cat((starts, starts + 0.5 * (2 * longest) ** torch.rand(count, 2)), 1)


def gaussians(shares, deviation, side=56):
    """Logits [R, J, side, side] around `shares` [R, J, 2]."""
    apart = ((torch.arange(side) + 0.5) / side - shares[..., None]) / deviation
    return -(apart[:, :, 0, None] ** 2 + apart[:, :, 1, :, None] ** 2) / 2


def test_doubling_is_bilinear():
    maps = torch.randn(3, 2, 28, 28)
    assert_close(doubled(maps), functional.interpolate(maps, scale_factor=2, mode="bilinear"))


@pytest.mark.parametrize("kind", ["noise", "one peak"])
def test_peaks_are_those_of_the_resized_maps(kind):
    torch.manual_seed(0)
    boxes = torch.cat((boxes_up_to(300, 60), torch.tensor([[3.0, 5, 1300, 790], [0, 0, 56, 56]])))
    maps = doubled(torch.randn(len(boxes), 5, 28, 28))
    if kind == "one peak":
        maps = 0.1 * maps + 10 * gaussians(torch.rand(len(boxes), 5, 2), 0.05).exp()
    assert_close(peaks(maps, boxes), heatmaps_to_keypoints(maps, boxes)[0][..., :2])


def test_the_loss_counts_hidden_points_and_none_outside_the_roi():
    torch.manual_seed(0)
    objects = boxes_up_to(200, 40) + torch.tensor([0, 0, 8, 8])
    rois = torch.cat((objects[:10], objects[10:] + 4 * torch.rand(30, 4) - 2))
    keypoints = torch.cat((torch.rand(40, 6, 2) * 1.2 - 0.1, torch.randint(3, (40, 6, 1))), -1)
    keypoints[:, 0, :2], keypoints[:, 1, :2] = 0, 1  # the corners
    pixels = keypoints.clone()
    pixels[..., :2] = torch.lerp(objects[:, None, :2], objects[:, None, 2:], keypoints[..., :2])
    logits = torch.randn(40, 6, 56, 56)
    shares, counted = points_in_rois(keypoints, objects, rois)
    assert counted[keypoints[..., 2] == 1].any() and not counted[keypoints[..., 2] == 2].all()
    expected = keypointrcnn_loss(logits, [rois], [pixels], [torch.arange(40)])
    assert_close(heat_map_losses(logits, shares, 0)[counted].mean(), expected)


def test_a_blurred_target_is_a_gaussian_around_the_point():
    torch.manual_seed(0)
    logits, shares = torch.randn(4, 3, 56, 56), torch.rand(4, 3, 2)
    truth = gaussians(shares, 1.5 / 56).view(12, -1).softmax(1)
    expected = functional.cross_entropy(logits.view(12, -1), truth, reduction="none")
    assert_close(heat_map_losses(logits, shares, 1.5).flatten(), expected)


@pytest.mark.parametrize(("deviation", "score"), [(0.01, 0.99), (0.1, 0.5), (100, 0.063)])
def test_a_score_is_the_similarity_that_the_heat_map_expects(deviation, score):
    logits = gaussians(torch.full((1, 1, 2), 0.5), deviation)
    found = point_scores(logits, torch.tensor([[[60.0, 70]]]), torch.tensor([[10.0, 20, 110, 120]]))
    assert float(found) == pytest.approx(score, abs=0.003)
