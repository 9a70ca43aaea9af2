"""The bins that D-FINE's decoder is taught to put each edge in."""

import pytest
import torch
from support.batches import detection_batch
from support.detr_family import load, publish
from support.host_traffic import host_traffic
from torch.testing import assert_close

from anydet.models.detr_family.dfine_losses import DFineLosses, bin_offsets, edge_targets
from anydet.ops.set_losses import corners


@pytest.mark.parametrize(("scale", "up"), [(4.0, 0.5), (8.0, 0.3)])
def test_the_edges_targets_are_transformers_without_a_wait_for_the_host(scale, up):
    from transformers.loss.loss_d_fine import bbox2distance

    torch.manual_seed(0)
    references = torch.rand(200, 4) * 0.5 + 0.05  # many edges lie outside the bins
    boxes = (references + torch.randn(200, 4) * torch.rand(200, 1)).abs()
    up, tensor = torch.tensor([up]), torch.tensor([scale])
    with host_traffic() as counts:
        bins, right = edge_targets(references, boxes, bin_offsets(32, up, tensor), tensor)
    expected, share, _ = bbox2distance(references, corners(boxes), 32, scale, up)
    assert_close(bins + right, expected.floor() + share, atol=1e-3, rtol=0)
    assert not counts and {0, 32} <= set((bins + right).tolist())


def test_the_losses_take_the_scale_of_the_bins_from_the_weights(tmp_path):
    """D-FINE-X's weights have 8, beside a config that can say 4."""
    network, losses = publish("d_fine", tmp_path), []
    network.model.decoder.reg_scale.data.fill_(8)
    network.save_pretrained(tmp_path)
    for said in (4.0, 8.0):
        model = load("d_fine", tmp_path, f"+model.config.reg_scale={said}")[0].train()
        torch.manual_seed(0)
        losses.append(model(detection_batch()))
    assert_close(*losses)
    assert DFineLosses(model.network.config, None, model.network.model.decoder).scale == 8
