"""The choice of a kernel, XLA's kernels, and the kernels of layers that a user has changed."""

import pytest
import torch
from support.batches import narrow_model
from torch import nn
from torch.testing import assert_close

from anydet.models.heads.dense_head import DenseHead
from anydet.models.registry import MODELS, build_model
from anydet.models.retinanet import RetinaNet
from anydet.ops.bins import weighted_rows
from anydet.ops.dispatch import Op
from anydet.ops.heads import by_anchor, outputs_at, upsampled_logits
from anydet.ops.layers import FastConv, FastLinear, enlarge


def test_a_function_takes_the_kernel_of_its_first_tensors_target(monkeypatch):
    target = Op(lambda tensors: "plain")
    assert target(torch.ones(1)) == "plain"
    target.kernel("cpu")(lambda tensors: "cpu")
    target.kernel("export")(lambda tensors: "export")
    assert target(torch.ones(1, device="meta")) == "plain"
    target.kernel("triton", lambda device: device.type == "meta")(lambda tensors: "triton")
    assert [target([torch.ones(1, device=name)]) for name in ("cpu", "meta")] == ["cpu", "triton"]
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert [target(torch.ones(1, device=name)) for name in ("cpu", "meta")] == ["plain", "triton"]
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    assert target(torch.ones(1)) == "export"


@Op
def negated(x):
    return -x


def test_a_compiled_function_takes_no_exports_kernel(monkeypatch):
    """In torch 2.8 and 2.9, `is_exporting` is true in whatever Dynamo traces."""
    monkeypatch.setattr(torch.compiler, "is_exporting", torch.compiler.is_dynamo_compiling)
    negated.kernel("export")(lambda x: x)
    compiled = torch.compile(lambda x: negated(x), backend="eager", fullgraph=True)
    assert compiled(torch.ones(())) == -1


def assert_same_values_and_gradients(actual, expected, inputs):
    assert_close(actual, expected)
    slopes = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, inputs, slopes) for y in (actual, expected)))


@pytest.mark.parametrize("size", [(6, 10), (5, 9)])
def test_xlas_enlargement_is_the_plain_one(size):
    maps = torch.randn(2, 4, 3, 5, requires_grad=True)
    results = enlarge.kernels["xla"](maps, size), enlarge.plain(maps, size)
    assert_same_values_and_gradients(*results, maps)


def test_xlas_weighted_rows_are_the_plain_ones():
    table = torch.randn(30, 5, dtype=torch.float64, requires_grad=True)
    inputs = table, torch.randint(30, (50, 16)), torch.rand(50, 16, dtype=torch.float64)
    results = weighted_rows.kernels["xla"](*inputs), weighted_rows.plain(*inputs)
    assert_same_values_and_gradients(*results, table)


class Squashed(DenseHead):
    def forward(self, level):
        return super().forward(level).tanh()


@pytest.mark.parametrize(
    "change",
    [
        lambda head: setattr(head, "__class__", Squashed),
        lambda head: setattr(head, "output", nn.Conv2d(4, 8, 3, padding=2, dilation=2)),
        lambda head: setattr(head, "tower", nn.Conv2d(4, 4, 3, padding=1)),
        lambda head: setattr(head.tower[0], "norm", nn.GroupNorm(1, 4)),
        lambda head: head.tower[0].register_forward_hook(lambda *call: 2 * call[2]),
        lambda head: head.register_forward_hook(lambda *call: 2 * call[2]),
    ],
)
def test_a_changed_dense_head_keeps_its_own_results(change):
    head, levels = DenseHead(4, 8, 1.0, None, 2), [torch.randn(1, 4, 20, 20)]
    wanted = torch.arange(800)[None] == 45
    assert outputs_at(levels, head, wanted, False)[0, -1].eq(0).all()  # so far it skips cells
    change(head)
    assert torch.equal(outputs_at(levels, head, wanted, False), by_anchor(head(levels[0]), 4))


@pytest.mark.parametrize(
    "upsample",
    [
        nn.ConvTranspose2d(4, 6, 2, stride=2),
        nn.ConvTranspose2d(4, 6, 2, stride=2, bias=False),
        nn.ConvTranspose2d(4, 6, 4, stride=2, padding=1),
        nn.Sequential(nn.Upsample(scale_factor=3), nn.Conv2d(4, 6, 1)),
    ],
)
def test_mask_logits_suit_any_upsampling_and_size(upsample):
    maps, labels = torch.randn(20, 4, 5, 3, requires_grad=True), torch.randint(3, (20,))
    weights = torch.randn(3, 6)
    expected = torch.einsum("rchw,rc->rhw", upsample(maps).relu(), weights[labels])
    actual = upsampled_logits(maps, upsample, weights, labels)
    assert_same_values_and_gradients(actual, expected, maps)


def test_the_layers_that_a_subclass_adds_get_the_kernels(monkeypatch):
    class Extended(RetinaNet):
        def __init__(self, settings, context):
            super().__init__(settings, context)
            self.added = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Linear(4, 4))

    settings = narrow_model("retinanet").settings
    monkeypatch.setattr(MODELS, "find", lambda name: Extended)
    assert [type(layer) for layer in build_model(settings, 2).added] == [FastConv, FastLinear]
