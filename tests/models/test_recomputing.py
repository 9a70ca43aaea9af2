import weakref

import torch
from support.batches import CLASSES, gradients, narrow_model, random_boxes
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.testing import assert_close

from anydet.models.heads.regions import Regions
from anydet.models.layers.norms import FrozenNorm, fold
from anydet.ops.cpu import kernels
from anydet.ops.feature_table import feature_table


def test_a_folded_convolution_lets_go_of_its_scaled_weights():
    torch.manual_seed(0)
    pair = nn.Sequential(nn.Conv2d(3, 4, 3), FrozenNorm(4)).double()
    pair[1].weight.uniform_(0.5, 2)
    x = torch.randn(2, 3, 6, 6, dtype=torch.float64, requires_grad=True)
    expected = torch.autograd.grad(pair(x).square().sum(), [x, *pair.parameters()])
    fold(*pair)
    storages, convolve = [], pair[0]._conv_forward

    def watched(x, weight, bias):
        storages.append(weakref.ref(weight.untyped_storage()))
        return convolve(x, weight, bias)

    pair[0]._conv_forward = watched
    loss = pair(x).square().sum()
    assert [storage() for storage in storages] == [None]
    assert_close(torch.autograd.grad(loss, [x, *pair.parameters()]), expected)


def test_the_mask_head_learns_the_same_without_keeping_its_enlarged_maps(monkeypatch):
    results, kept = [], []
    for _ in ("recomputed", "kept"):
        head, shapes = narrow_model("maskrcnn").mask_head.double(), []
        table = feature_table([torch.randn(1, 16, 64 >> n, 64 >> n) for n in range(4)])
        table = table._replace(rows=table.rows.double())
        rois, labels = random_boxes(40).double(), torch.randint(CLASSES, (40,))
        with saved_tensors_hooks(
            lambda x, seen=shapes: seen.append(x.shape[-2:]) or x.detach(), lambda x: x
        ):
            logits = head(Regions(table, rois, labels >= 0, labels * 0, labels * 0, False), labels)
        logits.square().sum().backward()
        results.append(gradients(head))
        kept.append((14 * 14 * 16, 4 * 16) in shapes)  # the 2 x 2 pixels of each cell of 16 RoIs
        monkeypatch.setattr(kernels, "checkpoint", lambda run, *inputs, **_: run(*inputs))
    assert kept == [False, True]
    assert_close(*results)
