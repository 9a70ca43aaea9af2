import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support.batches import random_boxes
from torch.testing import assert_close
from torchvision.models.detection._utils import BoxCoder, Matcher
from torchvision.models.detection.faster_rcnn import _default_anchorgen as rpn_anchors
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.retinanet import _default_anchorgen as retinanet_anchors

from anydet.ops import matching
from anydet.ops.anchors import AnchorSettings, anchors_for
from anydet.ops.boxes import clip_boxes, decode_boxes, encode_boxes, pairwise_iou
from anydet.ops.sampling import sample_balanced
from anydet.ops.slots import occupied_slots

seeds = st.integers(0, 10_000)


@given(seeds)
def test_iou_and_clipping_equal_torchvisions(seed):
    torch.manual_seed(seed)
    first, second = random_boxes(2, 5) - 10, random_boxes(2, 9)
    clipped = clip_boxes(first, torch.tensor([[40, 60], [70, 30]]))
    for n, size in enumerate([(40, 60), (70, 30)]):
        assert_close(pairwise_iou(first, second)[n], torchvision.ops.box_iou(first[n], second[n]))
        assert_close(clipped[n], torchvision.ops.clip_boxes_to_image(first[n], size))


@given(seeds)
def test_box_coding_equals_torchvisions_and_round_trips(seed):
    torch.manual_seed(seed)
    boxes, references, weights = random_boxes(7), random_boxes(7), (10.0, 10.0, 5.0, 5.0)
    deltas = encode_boxes(boxes, references, weights)
    assert_close(deltas, BoxCoder(weights).encode_single(boxes, references))
    assert_close(decode_boxes(deltas, references, weights), boxes, atol=1e-3, rtol=0)
    huge = deltas * 100
    assert_close(
        decode_boxes(huge, references, weights), BoxCoder(weights).decode_single(huge, references)
    )


def test_decoding_half_precision_deltas_keeps_far_boxes_exact():
    references = torch.tensor([[1201.0, 1003.0, 1234.0, 1030.0]])
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(decode_boxes(torch.zeros(1, 4).bfloat16(), references), references)


@pytest.mark.parametrize(
    ("reference", "settings", "finest"),
    [(rpn_anchors, AnchorSettings(), 2), (retinanet_anchors, AnchorSettings(32, 3), 3)],
)
def test_anchors_equal_torchvisions_and_are_cached(reference, settings, finest):
    canvas = (160, 224)
    grids = [[-(-side // 2**level) for side in canvas] for level in range(finest, finest + 5)]
    levels = [torch.zeros(1, 1, *grid) for grid in grids]
    (expected,) = reference()(ImageList(torch.zeros(1, 3, *canvas), [canvas]), levels)
    anchors = anchors_for(settings, canvas, [level.bfloat16() for level in levels])
    assert_close(anchors, expected, atol=0, rtol=0)
    assert anchors_for(settings, canvas, levels) is anchors


@given(seeds, st.booleans(), st.sampled_from([1, 2000, 2**22]))
def test_matching_equals_torchvisions_in_any_chunks(seed, keep_best, chunk):
    torch.manual_seed(seed)
    objects, candidates = random_boxes(2, 8).round(), random_boxes(1, 300).round()
    valid = torch.rand(2, 8) < 0.6
    valid[:, 3] = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_CHUNK_ELEMENTS", chunk)
        matches = matching.match_boxes(objects, valid, candidates, 0.3, 0.6, keep_best)
    for n in range(2):
        iou = torchvision.ops.box_iou(objects[n, valid[n]], candidates[0])
        expected = Matcher(0.6, 0.3, keep_best)(iou)
        assert torch.equal(matches.positive[n], expected >= 0)
        assert torch.equal(matches.negative[n], expected == Matcher.BELOW_LOW_THRESHOLD)
        slots = valid[n].nonzero()[:, 0]
        assert torch.equal(matches.objects[n, expected >= 0], slots[expected[expected >= 0]])


def test_an_object_that_touches_nothing_makes_no_positives():
    far = torch.tensor([[[900.0, 900.0, 901.0, 901.0]]])
    matches = matching.match_boxes(far, torch.tensor([[True]]), random_boxes(1, 20), 0.3, 0.7, True)
    assert matches.negative.all()


@given(seeds, st.floats(0, 1), st.floats(0, 1))
def test_sampling_fills_its_quota_whatever_the_padding(seed, positives, negatives):
    torch.manual_seed(seed)
    positive = torch.rand(2, 60) < positives
    negative = (torch.rand(2, 60) < negatives) & ~positive
    image_seeds = torch.tensor([seed, 2**32 - 1])
    samples = sample_balanced(positive, negative, image_seeds, 16, 4)
    for n in range(2):
        wanted = min(4, int(positive[n].sum()))
        chosen = samples.indices[n, samples.valid[n]]
        assert len(chosen.unique()) == wanted + min(16 - wanted, int(negative[n].sum()))
        assert positive[n, chosen[:wanted]].all() and negative[n, chosen[wanted:]].all()
        assert samples.positive[n].tolist() == [slot < wanted for slot in range(16)]
        padded = [
            torch.nn.functional.pad(mask[n : n + 1], (0, 30)) for mask in (positive, negative)
        ]
        alone = sample_balanced(*padded, image_seeds[n : n + 1], 16, 4)
        assert torch.equal(alone.indices[alone.valid], chosen)


def test_sampling_is_uniform():
    everything = torch.ones(4000, 50, dtype=torch.bool)
    samples = sample_balanced(~everything, everything, torch.arange(4000), 10, 5)
    counts = samples.indices.flatten().bincount()
    assert (counts - 800).abs().max() < 4 * (4000 * 0.2 * 0.8) ** 0.5


@given(st.integers(0, 256))
def test_occupied_slots_cover_the_valid_ones_with_little_waste(count):
    valid = (torch.randperm(256) < count).view(2, 128)
    slots = occupied_slots(valid, fixed_shapes=False)
    assert torch.equal(slots[:count], valid.flatten().nonzero()[:, 0])
    assert max(count, 1) <= len(slots) <= max(count + 4, count * 1.125)
    assert len(occupied_slots(valid, fixed_shapes=True)) == 256
