"""The operators of the DETR family, and masks that span the whole image."""

from itertools import permutations

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from anydet.batches.arrays import as_found
from anydet.ops.hungarian import hungarian_matches
from anydet.ops.stretching import stretch
from anydet.structures import Detections
from anydet_runtime.predict.prediction import Prediction
from anydet_runtime.structures import LabelMap


def test_each_group_gets_its_cheapest_assignment():
    costs = torch.rand(2, 2, 8, 4, generator=torch.Generator().manual_seed(0))
    valid = torch.tensor([[False] * 4, [True, False, True, True]])
    for layer, pairs in zip(costs, hungarian_matches(costs, valid, groups=2), strict=True):
        assert pairs.counts == [0, 6] and set(pairs.objects.tolist()) == {0, 2, 3}
        choices = [list(rows) for rows in permutations(range(4), 3)]
        best = [
            min(group[rows, [0, 2, 3]].sum() for rows in choices) for group in layer[1].split(4)
        ]
        assert_close(layer[pairs.images, pairs.queries, pairs.objects].sum(), sum(best))


def test_stretching_is_a_bilinear_resize_of_each_image_alone():
    pixels, sizes = torch.rand(2, 3, 32, 64), [(32, 50), (9, 64)]
    stretched = stretch(pixels, torch.tensor(sizes), (24, 36))
    for image, actual, (height, width) in zip(pixels, stretched, sizes, strict=True):
        own = image[None, :, :height, :width]
        expected = functional.interpolate(own, (24, 36), mode="bilinear")
        assert_close(actual, expected[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(97, 61), (5, 7), (1, 200)])
def test_a_whole_image_mask_is_its_resized_logits(size):
    logits = torch.randn(40, 12, 15, generator=torch.Generator().manual_seed(0))
    logits -= torch.linspace(-4, 4, 40)[:, None, None]  # from full, through specks, to empty
    slots = torch.ones(40)
    found = Detections(torch.zeros(40, 4), slots, slots.long() - 1, slots.bool(), None, logits)
    expected = functional.interpolate(logits[None], size, mode="bilinear")[0] > 0
    assert np.array_equal(Prediction(as_found(found), size, LabelMap(("a",), (1,))).masks, expected)
