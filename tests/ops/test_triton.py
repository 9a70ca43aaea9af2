"""The Triton kernels: their results in the interpreter, their builds, and their first use."""

import os
import subprocess
import sys

import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batches import random_boxes
from support.cli import REPOSITORY
from support.kernels import use_kernels_on_cpu
from torch.testing import assert_close
from torchvision.models.detection._utils import Matcher

from anydet.ops.feature_table import feature_table
from anydet.ops.matching import match_boxes
from anydet.ops.nms import best_detections, nms
from anydet.ops.roi_align import pyramid_slot, roi_align
from anydet.ops.triton import checks, operators
from anydet.ops.triton.kernels import has_matching_kernel, has_nms_kernel, has_pooling_kernel
from anydet.structures import Detections

CPU = torch.device("cpu")
SEEDS = st.integers(0, 10_000)
CHECKS = has_nms_kernel, has_matching_kernel, has_pooling_kernel


@pytest.fixture(scope="module", autouse=True)
def kernels():
    """Small blocks, so that few boxes fill several."""
    with pytest.MonkeyPatch.context() as patch:
        use_kernels_on_cpu(patch.setattr)
        assert all(check(CPU) for check in CHECKS)
        for name, size in (("_NMS_BLOCK", 16), ("_MATCH_BLOCK", 32), ("_BINS_AT_ONCE", 128)):
            patch.setattr(operators, name, size)
        patch.setattr(operators, "_MOST_CHANNELS_AT_ONCE", 4)
        yield


def tied_boxes(*shape):
    """On a coarse grid, partly off the image, and some of no size."""
    return (random_boxes(*shape) / 16).round() * 16 - 16


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 50), st.sampled_from([0.25, 0.5, 0.75]))
def test_proposals_are_suppressed_as_torchvision_does(seed, count, threshold):
    torch.manual_seed(seed)
    boxes, valid = tied_boxes(3, count), torch.rand(3, count) < 0.8
    valid[1, 10:36], valid[2] = False, False
    kept = nms(boxes.masked_fill(~valid[..., None], torch.nan), valid, threshold, False)
    for row in range(3):
        slots = valid[row].nonzero()[:, 0]
        expected = slots[torchvision.ops.nms(boxes[row, slots], -slots.float(), threshold)]
        assert torch.equal(kept[row].nonzero()[:, 0], expected)


def test_a_chain_of_boxes_is_followed_across_blocks():
    left = torch.arange(41.0) * 3
    boxes = torch.stack((left, left * 0, left + 10, left * 0 + 10), 1)[None]
    kept = nms(boxes, torch.ones(1, 41, dtype=torch.bool), 0.5, False)
    assert kept[0].tolist() == [n % 2 == 0 for n in range(41)]


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 60), st.integers(1, 40))
def test_detections_are_suppressed_by_class_and_ties_go_to_the_first(seed, count, limit):
    torch.manual_seed(seed)
    scores = torch.randint(8, (2, count)) / 8
    valid = (scores > 0.2) & torch.tensor([[True], [seed % 3 > 0]])
    candidates = Detections(tied_boxes(2, count), scores, torch.randint(3, (2, count)), valid)
    found = best_detections(candidates, 0.5, limit, False)
    for n in range(2):
        boxes, own, labels = (field[n, valid[n]] for field in candidates[:3])
        untied = own - torch.arange(len(own)) / 1000
        kept = torchvision.ops.batched_nms(boxes + 16, untied, labels, 0.5)[:limit]
        assert found.valid[n].tolist() == [slot < len(kept) for slot in range(limit)]
        for actual, field in zip(found[:3], (boxes, own, labels), strict=True):
            assert torch.equal(actual[n, : len(kept)], field[kept])
            assert not actual[n, len(kept) :].any()


@settings(max_examples=12)
@given(SEEDS, st.integers(1, 80), st.booleans(), st.sampled_from([1, 2]))
def test_matches_are_torchvisions(seed, count, keep_best, candidate_rows):
    torch.manual_seed(seed)
    grown = torch.tensor([0, 0, 16, 16])
    candidates, objects = tied_boxes(candidate_rows, count) + grown, tied_boxes(2, 6) + grown
    candidates[:, 0] = torch.tensor([-20, -20, 120, 120])  # torchvision's needs each to overlap one
    valid = torch.tensor([[True, False, True, True, True, False], [False] * 6])
    found = match_boxes(objects, valid, candidates, 0.25, 0.5, keep_best)
    iou = torchvision.ops.box_iou(objects[0, valid[0]], candidates[0])
    expected = Matcher(0.5, 0.25, keep_best)(iou)
    assert torch.equal(found.positive[0], expected >= 0)
    assert torch.equal(found.negative[0], expected == Matcher.BELOW_LOW_THRESHOLD)
    slots = valid[0].nonzero()[:, 0][expected[expected >= 0]]
    assert torch.equal(found.objects[0, found.positive[0]], slots)
    assert found.negative[1].all() and not found.positive[1].any()


@settings(max_examples=8)
@given(SEEDS, st.booleans(), st.sampled_from([2, 7]), st.sampled_from([3, 6]))
def test_roi_align_and_its_gradient_are_torchvisions(seed, aligned, side, channels):
    torch.manual_seed(seed)
    levels = [torch.randn(2, channels, 96 >> n, 128 >> n, requires_grad=True) for n in range(4)]
    boxes = random_boxes(5, extent=700) - 100
    boxes[0], images = 0, torch.randint(2, (5,))
    rois, slots = torch.cat((images[:, None], boxes), 1), pyramid_slot(boxes)
    by_level = [
        torchvision.ops.roi_align(level, rois, side, 2.0 ** -(n + 2), 2, aligned)
        for n, level in enumerate(levels)
    ]
    expected = torch.stack(by_level)[slots, torch.arange(5)]
    actual = roi_align(feature_table(levels), boxes, images, side, aligned)
    assert "pool_bins" in actual.grad_fn.next_functions[0][0].next_functions[0][0].name()
    weights = torch.randn_like(expected) * torch.tensor([1, 0, 1, 1, 1]).view(-1, 1, 1, 1)
    results = ((x, torch.autograd.grad(x, levels, weights)) for x in (actual, expected))
    assert_close(*results, atol=2e-4, rtol=1e-4)


def pooled_ones(dtype, copies):
    levels = [torch.ones(1, 4, 8 >> n, 8 >> n, dtype=dtype, requires_grad=True) for n in range(4)]
    boxes = torch.tensor([[4.0, 4, 6, 6]]).repeat(copies, 1)
    return roi_align(feature_table(levels), boxes, torch.zeros(copies).long(), 1, True), levels[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_table_keeps_its_16_bits_and_its_gradients_add_up_in_32(dtype):
    pooled, level = pooled_ones(dtype, 3000)
    assert pooled.dtype == dtype and (pooled == 1).all()
    pooled.sum().backward()
    assert level.grad.float().sum() == pytest.approx(4 * 3000, rel=0.01)


def test_a_deterministic_run_adds_nothing_atomically(monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    monkeypatch.setattr(operators, "_launch", None)
    pooled, level = pooled_ones(torch.bfloat16, 2)
    pooled.sum().backward()
    assert pooled.dtype == torch.float32 and level.grad.sum() == 8


def test_the_operators_meet_torchs_rules_for_fakes_and_gradients():
    boxes, valid = tied_boxes(2, 5), torch.ones(2, 5, dtype=torch.bool)
    taps = [torch.randint(3, (2, 2, 4)), torch.rand(2, 2, 4)] * 2
    tests = "test_schema", "test_faketensor", "test_autograd_registration"
    for operator, arguments in (
        (operators.suppress, (boxes, valid.long(), 0.5, 3)),
        (operators.best_overlaps, (boxes, valid, boxes[:1], True)),
        (operators.pool_bins, (torch.rand(6, 3, requires_grad=True), taps)),
        (operators.spread_bins, (torch.rand(8, 3), taps, 6)),
    ):
        assert set(torch.library.opcheck(operator, arguments, test_utils=tests).values()) == {
            "SUCCESS"
        }


def fail(*arguments, **options):
    raise RuntimeError("PTX assembly aborted")


@pytest.mark.parametrize(
    ("name", "fault", "note", "notes"),
    [
        ("anydet.ops.triton.checks.find_spec", lambda name: None, "has no Triton", 1),
        ("anydet.ops.triton.operators._launch", fail, "failed (PTX assembly aborted)", 3),
        ("anydet.ops.triton.operators._launch", lambda *a, **k: None, "differs from the plain", 3),
    ],
)
def test_a_kernel_that_is_missing_fails_or_differs_is_named_once_and_left_out(
    monkeypatch, caplog, name, fault, note, notes
):
    monkeypatch.setattr(name, fault)
    for cached in ("_has_triton", "_passes"):
        monkeypatch.setattr(checks, cached, checks.cache(getattr(checks, cached).__wrapped__))
    boxes, valid = torch.tensor([[[0.0, 0, 9, 9], [0, 0, 9, 10]]]), torch.tensor([[True, True]])
    for _ in range(2):
        assert nms(boxes, valid, 0.5, False).tolist() == [[True, False]]
        assert match_boxes(boxes, valid, boxes, 0.3, 0.7, True).objects.tolist() == [[0, 1]]
        assert (pooled_ones(torch.float32, 1)[0] == 1).all()
    assert caplog.text.count(note) == len(caplog.records) == notes


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda 90 32", "hip gfx942 64", "hip gfx1201 32"])
def test_each_kernel_compiles_ahead_of_time_without_float64(target, tmp_path):
    variables = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = REPOSITORY / "tests/support/compile_kernels.py"
    command = [sys.executable, script, *target.split()]
    built = subprocess.check_output(command, env=os.environ | variables, encoding="utf-8").split()
    assert built == ["suppress", "match", "mark_peaks", *["pool"] * 6]
