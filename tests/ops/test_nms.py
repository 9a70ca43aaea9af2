import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support.batches import random_boxes

from anydet.ops.mirroring import from_both_views, in_both_views
from anydet.ops.nms import best_detections, nms, survivors
from anydet.ops.slots import select, with_slots
from anydet.ops.soft_nms import with_decayed_scores
from anydet.ops.voting import with_voted_boxes
from anydet.structures import Detections, Targets

ROUTES = {
    "kernel": lambda *arguments: nms(*arguments, fixed_shapes=False),
    "one kernel call": lambda *arguments: survivors.plain(*arguments, fixed_shapes=False),
    "export": lambda *arguments: survivors.kernels["export"](*arguments, fixed_shapes=False),
    "tiles": lambda *arguments: nms(*arguments, fixed_shapes=True),
}


@pytest.mark.parametrize("route", ROUTES)
@given(st.integers(0, 10_000), st.integers(1, 400), st.sampled_from([0.25, 0.5, 0.75]))
def test_suppression_equals_torchvisions(route, seed, count, threshold):
    torch.manual_seed(seed)
    boxes, valid = random_boxes(3, count).round(), torch.rand(3, count) < 0.9
    valid[2] = False
    kept = ROUTES[route](boxes, valid, threshold)
    for row in range(3):
        slots = valid[row].nonzero()[:, 0]
        expected = slots[torchvision.ops.nms(boxes[row, slots], -slots.float(), threshold)]
        assert torch.equal(kept[row].nonzero()[:, 0], expected)


@pytest.mark.parametrize("route", ROUTES)
def test_a_chain_in_which_each_box_frees_the_next_but_one(route):
    left = torch.arange(301.0) * 3
    boxes = torch.stack((left, left * 0, left + 10, left * 0 + 10), 1)[None]
    kept = ROUTES[route](boxes, torch.ones(1, 301, dtype=torch.bool), 0.5)
    assert kept[0].tolist() == [n % 2 == 0 for n in range(301)]


@pytest.mark.parametrize("fixed_shapes", [False, True])
@given(st.integers(0, 10_000), st.integers(1, 200))
def test_detections_equal_per_class_suppression(fixed_shapes, seed, count):
    torch.manual_seed(seed)
    scores = torch.rand(2, count)
    candidates = Detections(
        random_boxes(2, count), scores, torch.randint(3, (2, count)), scores > 0.3
    )
    found = best_detections(candidates, 0.5, 25, fixed_shapes)
    for n in range(2):
        fields = [field[n, candidates.valid[n]] for field in candidates[:3]]
        kept = torchvision.ops.batched_nms(*fields, 0.5)[:25]
        assert found.valid[n].tolist() == [slot < len(kept) for slot in range(25)]
        for actual, field in zip(found[:3], fields, strict=True):
            assert torch.equal(actual[n, : len(kept)], field[kept])
            assert not actual[n, len(kept) :].any()


def candidates_with_masks(count):
    """Each mask is filled with a number that can also be read from its label."""
    scores, labels = torch.rand(2, count), torch.randint(3, (2, count))
    masks = (labels + 1.0)[..., None, None].expand(-1, -1, 3, 3)
    return Detections(random_boxes(2, count), scores, labels, scores > 0.3, masks, 2 * masks)


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_every_field_stays_with_its_detection(fixed_shapes):
    candidates = candidates_with_masks(30)
    best = best_detections(candidates, 0.5, 40, fixed_shapes)
    for found in (best, with_voted_boxes(best, candidates), with_decayed_scores(best, 0.3, 30)):
        expected = ((found.labels + 1.0) * found.valid)[..., None, None].expand(-1, -1, 3, 3)
        assert found.valid.any()
        assert torch.equal(found.masks, expected)
        assert torch.equal(found.image_masks, 2 * expected)


def test_the_masks_of_a_mirrored_view_are_turned_back_with_its_boxes():
    own = candidates_with_masks(5)._replace(masks=torch.rand(2, 5, 3, 3), image_masks=None)
    sizes = torch.full((4, 2), 512)
    joined = from_both_views(in_both_views(own, sizes), sizes)
    assert torch.equal(joined.masks, own.masks.repeat(1, 2, 1, 1))
    torch.testing.assert_close(joined.boxes, own.boxes.repeat(1, 2, 1))
    assert torch.equal(in_both_views(own, sizes).masks[2:], own.masks.flip(-1))


def test_a_selection_of_targets_keeps_the_seeds_of_their_images():
    labels, valid = torch.tensor([[4, 5, 6]]), torch.ones(1, 3, dtype=torch.bool)
    patches = labels.byte()[..., None, None]
    targets = Targets(random_boxes(1, 3), labels, valid, torch.tensor([9]), patches, valid)
    chosen = select(with_slots(targets, 4), torch.tensor([[2, 0]]), torch.tensor([[True, False]]))
    assert chosen.labels.tolist() == chosen.masks.flatten(1).tolist() == [[6, 0]]
    assert chosen.has_mask.tolist() == [[True, False]]
    assert chosen.seeds.tolist() == [9]


def test_voting_moves_a_box_towards_the_candidates_of_its_class_that_agree_with_it():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 12.5], [0, 0, 10, 11], [0, 0, 10, 20]]])
    labels, valid = torch.tensor([[0, 0, 1, 0]]), torch.ones(1, 4, dtype=torch.bool)
    candidates = Detections(boxes, torch.tensor([[0.8, 0.4, 0.9, 0.7]]), labels, valid)
    found = with_voted_boxes(candidates.map(lambda field: field[:, :1]), candidates)
    assert found.boxes[0, 0].tolist() == pytest.approx([0, 0, 10, 10.5])  # votes of 0.32 and 0.08


@given(st.integers(0, 10_000), st.integers(1, 60))
def test_soft_nms_lowers_each_score_by_its_worst_rival_and_sorts_again(seed, count):
    torch.manual_seed(seed)
    scores = torch.rand(2, count)
    candidates = Detections(
        random_boxes(2, count), scores, torch.randint(2, (2, count)), scores > 0.2
    )
    found = best_detections(candidates, 0.7, 40, fixed_shapes=False)
    decayed = with_decayed_scores(found, 0.2, count)
    for n in range(2):
        boxes, own, labels = (field[n, found.valid[n]] for field in found[:3])
        iou, expected = torchvision.ops.box_iou(boxes, boxes), []
        for slot in range(len(boxes)):
            worst = max((iou[k, slot] for k in range(slot) if labels[k] == labels[slot]), default=0)
            expected.append((float(own[slot]) * math.exp(-2 * worst**2), slot))
        expected = sorted((pair for pair in expected if pair[0] > 0.2), reverse=True)
        slots = [slot for _, slot in expected]
        assert decayed.valid[n].tolist() == [slot < len(slots) for slot in range(40)]
        assert decayed.scores[n, : len(slots)].tolist() == pytest.approx([s for s, _ in expected])
        assert torch.equal(decayed.boxes[n, : len(slots)], boxes[slots])
        assert torch.equal(decayed.labels[n, : len(slots)], labels[slots])
        assert not any(field[n, len(slots) :].any() for field in decayed[:3])
