import re
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.batches import detection_batch, gradients, narrow_model, random_boxes, relative_error
from torch import nn
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from anydet.models.heads.regions import Regions
from anydet.ops.cpu import (
    convolution,
    kernels,
    products,
    unfolded_gradient,
    winograd,
    winograd_tiles,
)
from anydet.ops.cpu.sparse_tower import sparse_tower
from anydet.ops.feature_table import feature_table
from anydet.ops.install import bake_convs, install_kernels


def with_tiles(side, gapless, x, weight, bias):
    tiling = winograd_tiles.Tiling(side, gapless, x.dtype)
    with mock.patch.object(winograd, "tiling_for", return_value=tiling):
        return winograd.winograd_conv(x, weight, bias)


@pytest.mark.parametrize("gapless", [False, True])
@pytest.mark.parametrize("side", [4, 5, 6, 7])
@settings(max_examples=25, deadline=None)
@given(st.integers(1, 5), st.integers(1, 23), st.integers(1, 23), st.sampled_from([3, 9, 256]))
@example(67, 14, 14, 256)  # RoIs, in bands of unequal size
@example(1, 1, 1, 256)
def test_winograd_gives_torchs_values_and_gradients(side, gapless, batch, height, width, at_once):
    torch.manual_seed(0)
    shapes = (batch, 3, height, width), (5, 3, 3, 3), (5,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    expected = torch.conv2d(*inputs, padding=1)
    weights = torch.randn_like(expected)
    piece = at_once * 1000  # bytes, for fewer tiles than a band has
    with mock.patch.multiple(winograd_tiles, _TILES_AT_ONCE=at_once, _PIECE_BYTES=piece):
        actual = with_tiles(side, gapless, *inputs)
        assert_close(actual, expected)
        assert_close(torch.no_grad()(winograd.winograd_conv)(*inputs), expected)
        assert_close(*(torch.autograd.grad(y, inputs, weights) for y in (actual, expected)))


@pytest.mark.parametrize(("side", "error"), [(4, 2e-6), (5, 3e-6), (6, 6e-6), (7, 1.2e-5)])
def test_each_tile_rounds_as_little_as_is_documented(side, error):
    torch.manual_seed(0)
    x, weight = torch.randn(1, 256, 28, 30).relu(), torch.randn(64, 256, 3, 3)
    exact = torch.conv2d(x.double(), weight.double(), padding=1)
    assert relative_error(with_tiles(side, False, x, weight, None), exact) < error


@pytest.mark.parametrize(
    ("shape", "in_training", "in_prediction"),
    [((2, 128, 168), 5, 6), ((2, 16, 21), 4, 4), ((100, 14, 14), 5, 7), ((2, 14, 14), 4, 4)],
)
def test_large_maps_get_large_tiles_and_narrow_layers_learn_without_the_largest(
    shape, in_training, in_prediction
):
    x = torch.empty(shape)[:, None]
    assert winograd_tiles.tiling_for(x, learning=True).side == in_training
    assert winograd_tiles.tiling_for(x, learning=False).side == in_prediction


@pytest.mark.parametrize("amx", [False, True])
def test_without_amx_a_wide_head_leaves_bf16_for_winograd(monkeypatch, amx):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: amx)
    monkeypatch.setattr(convolution, "_MIN_CELLS_IN_16_BITS", 1)
    torch.manual_seed(0)
    layer, x = nn.Conv2d(512, 512, 3, padding=1), torch.rand(1, 512, 14, 14)
    expected = layer(x).detach()
    install_kernels(layer)
    with torch.autocast("cpu", torch.bfloat16), FlopCounterMode(display=False) as counter:
        found = layer(x.bfloat16()).detach()
    assert found.dtype == torch.bfloat16 and relative_error(found, expected) < 1e-2
    assert (torch.ops.aten.bmm in counter.get_flop_counts()["Global"]) != amx
    assert winograd_tiles.tiling_for(x.expand(100, -1, -1, -1), learning=True).side == 7


def test_winograd_learns_with_the_tiles_that_a_validation_has_cut():
    x, weight = torch.randn(1, 2, 9, 5), torch.randn(3, 2, 3, 3, requires_grad=True)
    with torch.inference_mode():
        winograd.winograd_conv(x, weight, None)
    outputs = winograd.winograd_conv(x, weight, None), torch.conv2d(x, weight, padding=1)
    assert_close(*(torch.autograd.grad(y.sum(), weight) for y in outputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("frozen", ["input", "weight"])
def test_winograd_with_a_part_frozen(frozen):
    x = torch.randn(1, 2, 6, 7, dtype=torch.float64, requires_grad=frozen != "input")
    weight = torch.randn(3, 2, 3, 3, dtype=torch.float64, requires_grad=frozen != "weight")
    assert torch.autograd.gradcheck(winograd.winograd_conv, (x, weight, None))


@pytest.mark.parametrize(("batch", "side"), [(1, 40), (32, 14)])
def test_wide_layers_need_under_half_the_work_and_keep_their_values(batch, side):
    torch.manual_seed(0)
    layer, x = nn.Conv2d(128, 128, 3, padding=1), torch.rand(batch, 128, side, side)
    outputs, work = [], []
    for change in (install_kernels, bake_convs):
        change(layer)
        with FlopCounterMode(display=False) as counter:
            outputs.append(layer(x).detach())
        work.append(counter.get_total_flops())
    assert work[0] < work[1] / 2 and relative_error(*outputs) < 5e-6


@pytest.mark.parametrize("learns", [False, True])
def test_with_intels_avx512_a_small_layer_takes_winograd_only_to_learn(monkeypatch, learns):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: False)
    torch.manual_seed(0)
    layer, x = nn.Conv2d(64, 64, 3, padding=1).requires_grad_(learns), torch.rand(2, 64, 16, 21)
    expected = layer(x).detach()
    install_kernels(layer)
    with FlopCounterMode(display=False) as counter:
        assert relative_error(layer(x).detach(), expected) < 5e-6
    assert (torch.ops.aten.bmm in counter.get_flop_counts()["Global"]) == learns


@pytest.mark.parametrize("learns", [False, True])
def test_with_avx2_a_wide_layer_on_a_small_map_takes_winograd_only_to_predict(monkeypatch, learns):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    layer, x = nn.Conv2d(512, 512, 3, padding=1).requires_grad_(learns), torch.rand(2, 512, 16, 21)
    install_kernels(layer)
    with FlopCounterMode(display=False) as counter:
        layer(x)
    assert (torch.ops.aten.bmm in counter.get_flop_counts()["Global"]) != learns


@pytest.mark.parametrize("count", [16, 101])
def test_the_larger_tiles_of_prediction_keep_a_mask_to_four_decimals(count):
    torch.manual_seed(0)
    head = narrow_model("maskrcnn", "model.channels=128").mask_head
    nn.init.normal_(head.classes.weight, std=0.5)  # logits as wide as a trained head's
    table = feature_table([torch.randn(1, 128, 64 >> n, 64 >> n) for n in range(4)])
    zeros = torch.zeros(count, dtype=torch.int64)
    inputs = Regions(table, random_boxes(count), zeros == 0, zeros, zeros, False), zeros
    with torch.no_grad():
        fast = head(*inputs).sigmoid()
        bake_convs(head)
        plain = head(*inputs).sigmoid()
    assert plain.std() > 0.1 and 0 < (fast - plain).abs().max() < 1e-4


@given(
    st.tuples(st.integers(1, 5), st.integers(7, 20), st.integers(7, 20)),
    st.sampled_from([1, 3, 7, (1, 3)]),
    st.sampled_from([1, 2, (2, 1)]),
    st.sampled_from([0, 1, (0, 3)]),
    st.sampled_from([1, 300, 2**20]),
)
def test_the_unfolded_gradient_is_torchs(sizes, kernel, stride, padding, values_at_once):
    torch.manual_seed(0)
    conv = nn.Conv2d(3, 4, kernel, stride, padding).double()
    x = torch.randn(sizes[0], 3, *sizes[1:], dtype=torch.float64, requires_grad=True)
    inputs, expected = (x, conv.weight, conv.bias), conv(x)
    weights = torch.randn_like(expected)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unfolded_gradient, "_VALUES_AT_ONCE", values_at_once)
        actual = unfolded_gradient.conv_with_unfolded_gradient(*inputs, conv)
        assert_close(actual, expected)
        assert_close(*(torch.autograd.grad(y, inputs, weights) for y in (actual, expected)))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("architecture", ["maskrcnn", "retinanet"])
def test_every_processors_routes_give_one_step(monkeypatch, architecture):
    monkeypatch.setattr(convolution, "_MIN_CHANNELS", 8)
    monkeypatch.setattr(convolution, "_MIN_CELLS", 50)
    monkeypatch.setattr("anydet.ops.cpu.sparse_tower._LARGEST_SHARE", 1)
    results = []
    for other_routes in (False, True):
        monkeypatch.setattr(products, "_mkl_is_slow", lambda chosen=other_routes: chosen)
        monkeypatch.setattr(convolution, "weight_gradient_is_slow", products._mkl_is_slow)
        with FlopCounterMode(display=False) as counter:
            losses = (model := narrow_model(architecture))(detection_batch())
            sum(losses.values()).backward()
        flat = torch.cat([each.flatten() for each in gradients(model).values()])
        results.append((losses, flat, counter.get_total_flops()))
    (losses, flat, counted), (other_losses, other_flat, other_counted) = results
    assert other_counted < counted  # the counter does not know oneDNN's operator
    assert_close(other_losses, losses)
    assert relative_error(other_flat, flat) < 1e-4


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("architecture", ["maskrcnn", "retinanet"])
def test_no_product_falls_to_onednns_reference_kernel(monkeypatch, capfd, architecture):
    """It gives the right values, and makes a step take minutes."""
    monkeypatch.setattr(convolution, "_MIN_CHANNELS", 8)
    monkeypatch.setattr(convolution, "_MIN_CELLS", 50)
    monkeypatch.setattr("anydet.ops.cpu.sparse_tower._LARGEST_SHARE", 1)
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: True)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        sum(narrow_model(architecture)(detection_batch()).values()).backward()
    kernels = set(re.findall(r",exec,cpu,(?:inner_product|matmul),(\w+)", capfd.readouterr().out))
    assert kernels and "ref" not in kernels


@pytest.mark.skipif(not hasattr(torch.backends.mkldnn, "matmul"), reason="needs torch 2.9")
def test_onednns_products_keep_float32_and_leave_torchs_setting_as_it_was(monkeypatch):
    monkeypatch.setattr(products, "_mkl_is_slow", lambda: True)
    torch.manual_seed(0)
    before = torch.backends.mkldnn.matmul.fp32_precision
    x, weight = (torch.randn(shape) for shape in ((2, 128, 40, 40), (128, 128, 3, 3)))
    results = []
    for dtype in (torch.float32, torch.float64):
        inputs = [each.to(dtype).requires_grad_() for each in (x.clone(), weight.clone())]
        out = winograd.winograd_conv(*inputs, None)
        results.append((out.detach(), *torch.autograd.grad(out.square().sum(), inputs)))
    assert all(relative_error(*pair) < 1e-5 for pair in zip(*results, strict=True))
    with pytest.raises(RuntimeError), products.fast_products(x):
        x.bmm(x)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_a_sparse_tower_gives_the_dense_values_at_corners_and_edges():
    torch.manual_seed(0)
    convs = [nn.Conv2d(4, width, 3, padding=1).double() for width in (4, 4, 6)]
    sizes = (20, 31), (5, 4), (1, 1)
    levels = [torch.randn(2, 4, *size, dtype=torch.float64, requires_grad=True) for size in sizes]
    wanted = [torch.zeros(2, height * width, dtype=torch.bool) for height, width in sizes]
    wanted[0][0, [0, 30, 31, 300, -1]] = wanted[1][1, 3] = wanted[2][1] = True
    dense = nn.Sequential(convs[0], nn.ReLU(), convs[1], nn.ReLU(), convs[2])
    sides = sparse_tower(levels, wanted, convs), [dense(x).flatten(2).mT for x in levels]
    values = [torch.cat([y[cells] for y, cells in zip(s, wanted, strict=True)]) for s in sides]
    assert_close(*values)
    inputs = [*levels, *dense.parameters()]
    assert_close(*(torch.autograd.grad(side.square().sum(), inputs) for side in values))
    assert sparse_tower(levels, [~cells for cells in wanted], convs) is None


def test_retinanet_learns_the_same_through_its_sparse_tower(monkeypatch):
    results = []
    monkeypatch.setattr("anydet.ops.cpu.sparse_tower._LARGEST_SHARE", 1)
    for tower in (sparse_tower, lambda *_: None):
        monkeypatch.setattr(kernels, "sparse_tower", tower)
        losses = (model := narrow_model("retinanet"))(detection_batch())
        losses["box"].backward()
        results.append((losses, gradients(model)))
    assert_close(*results, atol=1e-6, rtol=1e-4)
