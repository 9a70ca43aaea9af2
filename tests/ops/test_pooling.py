import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as mask_codec
from torch.testing import assert_close
from torchvision.ops.poolers import LevelMapper

from anydet.batches.transforms.placement import Placement
from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import DataSettings
from anydet.ops.export.packed_levels import pack_levels, pool_packed
from anydet.ops.feature_table import feature_table, neighbourhoods
from anydet.ops.mask_targets import crop_mask_targets
from anydet.ops.roi_align import roi_align
from anydet.tasks import MASKS
from anydet_runtime.preprocessing import resized


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([7, 14]))
def test_roi_align_equals_torchvisions_with_gradients(seed, aligned, bins):
    torch.manual_seed(seed)
    levels = [torch.randn(2, 3, 256 // s, 320 // s, requires_grad=True) for s in (4, 8, 16, 32)]
    # From a fraction of a pixel to twice the image, and partly outside it.
    start, sides = torch.rand(40, 2) * 340 - 30, 2 ** (torch.rand(40, 1) * 10.5 - 1)
    boxes, images = (
        torch.cat((start, start + sides * (0.5 + torch.rand(40, 2))), 1),
        torch.randint(2, (40,)),
    )
    rois = torch.cat((images[:, None], boxes), 1)
    everywhere = [
        torchvision.ops.roi_align(level, rois, bins, 2.0 ** -(n + 2), 2, aligned)
        for n, level in enumerate(levels)
    ]
    expected = torch.stack(everywhere)[LevelMapper(2, 5)([boxes]), torch.arange(40)]
    actual = roi_align(feature_table(levels), boxes, images, bins, aligned)
    assert_close(actual, expected, atol=1e-4, rtol=0)
    probe = torch.randn_like(expected)
    both = [torch.autograd.grad(result, levels, probe) for result in (actual, expected)]
    assert_close(*both, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize("radius", [1, 2])
def test_neighbourhoods_equal_unfolded_levels(radius):
    levels = [torch.randn(2, 3, height, width) for height, width in ((6, 5), (3, 3), (1, 2))]
    side = 2 * radius + 1
    unfolded = [torch.nn.functional.unfold(level, side, padding=radius) for level in levels]
    expected = torch.cat(unfolded, 2).mT.reshape(-1, 3, side, side)
    patches, inside = neighbourhoods(feature_table(levels), torch.arange(41).repeat(2, 1), radius)
    assert torch.equal(patches, expected)
    assert torch.equal(inside, expected[:, :1] != 0)


@given(st.integers(0, 10_000))
def test_a_mask_target_is_the_mean_of_the_pixels_under_each_bin(seed):
    torch.manual_seed(seed)
    patch = torch.randint(256, (16, 16), dtype=torch.uint8)
    image = torch.zeros(80, 80)
    image[20:52, 10:58] = patch.repeat_interleave(2, 0).repeat_interleave(3, 1) / 255
    (x, y), (width, height) = torch.randint(30, (2,)).tolist(), torch.randint(1, 7, (2,)).tolist()
    window = image[None, y : y + 7 * height, x : x + 7 * width]
    box, roi = torch.tensor([[10.0, 20, 58, 52], [x, y, x + 7 * width, y + 7 * height]])[:, None]
    with torch.autocast("cpu", torch.bfloat16):
        actual = crop_mask_targets(patch[None], box, roi, 7)
    assert_close(actual, torch.nn.functional.avg_pool2d(window, (height, width)), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_patch_targets_agree_with_full_image_targets(real_data):
    """The reference is drawn by pycocotools at the training size, and pooled by torchvision."""
    settings = DataSettings(root=str(real_data / "coco"))
    torch.manual_seed(0)
    overlaps, shapes = [], []
    for index in load_dataset(settings, MASKS, ("train", "val")).splits.values():
        for row in range(len(index)):
            size = resized(index.size(row), settings.preprocessing)
            placement = Placement(index.size(row), size, size)
            factor = np.divide(placement.resized, placement.original)[::-1]
            items = [item for item in index.objects(row) if not index.crowd[item]]
            for item, placed in zip(
                items, placement.objects(index, row, MASKS.fields(index), {}), strict=True
            ):
                parts = [(part * factor).ravel() for part in index.polygons(item)]
                runs = mask_codec.merge(mask_codec.frPyObjects(parts, *placement.resized))
                bitmap = torch.from_numpy(mask_codec.decode(runs)).float()[None, None]
                box = torch.from_numpy(placed.box).float().expand(4, 4)
                sides = box[:, 2:] - box[:, :2]
                rois = box + (torch.rand(4, 4) - 0.5) * 0.3 * sides.repeat(1, 2)
                full = torchvision.ops.roi_align(bitmap, [rois], 28, aligned=True)[:, 0] > 0.5
                patches = torch.from_numpy(placed.fields["masks"].copy()).expand(4, -1, -1)
                ours = crop_mask_targets(patches, box, rois, 28) > 0.5
                overlaps.append(float((ours & full).sum() / (ours | full).sum().clamp(min=1)))
                fill = mask_codec.area(runs) / float(sides[0].prod())
                thin = sides[0].max() > 4 * sides[0].min() or fill < 0.25
                shapes.append((bool(thin), bool(sides[0].prod() > 400**2)))
    overlaps, (thin, large) = np.array(overlaps), np.array(shapes).T
    means = {"all": overlaps, "thin": overlaps[thin], "large": overlaps[large]}
    print({name: (len(values), round(values.mean(), 4)) for name, values in means.items()})
    assert min(thin.sum(), large.sum()) > 20
    assert overlaps.mean() >= 0.97
    assert overlaps[large].mean() >= 0.97
    assert overlaps[thin].mean() >= 0.97


@given(st.integers(0, 10_000), st.booleans(), st.sampled_from([7, 14]))
def test_an_exports_mosaic_pools_as_the_table_does(seed, aligned, bins):
    torch.manual_seed(seed)
    levels = [torch.randn(2, 3, 512 // s, 640 // s) for s in (4, 8, 16, 32)]
    # Slivers at every edge, and boxes for every level.
    start, sides = torch.rand(80, 2) * 700 - 30, 2 ** (torch.rand(80, 2) * 12 - 1)
    start[:20], sides[20:30] = torch.tensor([640, 512]) - torch.rand(20, 2) * 6, 700
    boxes = torch.cat((start, start + sides), 1).clamp(min=0).minimum(torch.tensor([640, 512] * 2))
    rois = boxes, torch.randint(2, (80,)), bins, aligned
    expected = roi_align(feature_table(levels), *rois)
    assert_close(pool_packed(pack_levels(levels), *rois), expected, atol=2e-4, rtol=0)
