"""Crops, turns and colours of a training image, against plain references."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional

from anydet.batches.transforms.colours import jitter_colours, recoloured
from anydet.batches.transforms.placement import random_placement
from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Findings
from anydet.datasets.settings import AugmentSettings


@given(st.integers(0, 10_000), st.sampled_from([1, 2]), st.integers(24, 200), st.integers(24, 200))
def test_a_box_keeps_to_its_pixels_within_a_fraction_of_one(seed, shrunk, height, width):
    """The pixels may be a shrunk copy, whose grid a crop's edges are rounded to."""
    image = np.zeros((80 // shrunk, 120 // shrunk, 3), np.uint8)
    image[20 // shrunk : 56 // shrunk, 30 // shrunk : 100 // shrunk] = 255
    builder = IndexBuilder(Findings("train"))
    builder.add_image(0, "0", 80, 120)
    builder.add_object(0, builder.add_class("thing"), 0, box=(30, 20, 70, 36))
    augment = AugmentSettings(vflip=0.5, rot90=0.5, scale_jitter=(0.7, 2.5))
    rng = np.random.default_rng(seed)
    placement = random_placement((80, 120), (80, 120), augment, (height, width), rng)
    placement = placement._replace(grid=image.shape[:2])
    bright = placement.pixels(image)[0].numpy() / 255
    assert bright.shape[0] <= height and bright.shape[1] <= width
    for (x1, y1, x2, y2), _, _ in placement.objects(builder.build(), 0, (), {}):
        for profile, low, high in ((bright.max(0), x1, x2), (bright.max(1), y1, y2)):
            if min(x2 - x1, y2 - y1) > 8:  # the blurred edge of a sliver never gets white
                centre = profile @ (np.arange(len(profile)) + 0.5) / profile.sum()
                assert (centre, profile.sum()) == pytest.approx(
                    ((low + high) / 2, high - low), abs=0.25
                )


@pytest.fixture
def photo():
    """Muted colours, which no change pushes out of range."""
    return torch.randint(80, 160, (3, 256, 256), generator=torch.manual_seed(0), dtype=torch.uint8)


@pytest.mark.parametrize("sign", [-1, 1])
def test_colours_change_as_in_torchvision(photo, sign):
    brightness, contrast, saturation, hue = 1 + 0.3 * sign, 1 - 0.2 * sign, 1 + 0.25 * sign, 0.03
    expected = functional.adjust_brightness(photo / 255, brightness)
    expected = functional.adjust_contrast(expected, contrast)
    expected = functional.adjust_saturation(expected, saturation)
    found = recoloured(photo, brightness, contrast, saturation, 0)
    assert (found - 255 * expected).abs().max() < 1
    # HSV turns a hue along a hexagon, and keeps the largest channel instead of the mean.
    theirs = 255 * functional.adjust_hue(photo / 255, sign * hue) - photo
    ours = recoloured(photo, 1, 1, 1, sign * hue).float() - photo
    theirs = theirs - theirs.mean(0)
    assert (ours - theirs).abs().mean() < 0.4 * theirs.abs().mean()


def test_a_third_of_a_turn_makes_red_green_and_jitter_spans_its_strength(photo):
    assert torch.equal(recoloured(photo, 1, 1, 1, 1 / 3), photo.roll(1, 0))
    grey, rng = torch.full((3, 4, 4), 100, dtype=torch.uint8), np.random.default_rng(0)
    results = torch.stack([jitter_colours(grey, 0.3, rng) for _ in range(200)])
    assert 70 <= results.min() < 73 and 127 < results.max() <= 130
    assert (results == results[:, :1]).all()
