"""Tiles: crops in training, and finding each object once at test time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage
from support.datasets import load, write_json
from support.scenes import index_of

from anydet.batches.loading import image_cache
from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.plans import batches_per_epoch, repeats_per_epoch
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.tasks import MASKS
from anydet_runtime.arrays import Found
from anydet_runtime.masks import mask_windows
from anydet_runtime.predict.by_tiles import TiledDetector
from anydet_runtime.predict.tiles import tiles_of


def rules(**keys):
    return DataSettings(**keys).preprocessing


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(64, 700), st.floats(0.3, 2))
def test_tiles_cover_the_image_and_overlap_as_asked(height, width, side, scale):
    tiles = tiles_of((height, width), rules(tile=side, tile_scale=scale))
    windows = np.array([tile.window for tile in tiles])
    assert max(max(tile.size) for tile in tiles) <= side
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(windows[:, axis]), np.unique(windows[:, axis + 2])
        assert starts[0] == 0 and ends[-1] == pytest.approx(length)
        assert (ends[:-1] - starts[1:] >= 0.2 * (ends[0] - starts[0]) - 1.01 / scale).all()


def blobs(inputs, whole_image_masks=False):
    """A perfect detector of whatever is bright. Each object's `marks` repeats its score."""
    slots = len(inputs["images"]), 64
    boxes, scores = np.zeros((*slots, 4), np.float32), np.zeros(slots, np.float32)
    shape = inputs["sizes"][0] if whole_image_masks else (28, 28)
    masks = np.zeros((*slots, *shape), np.float32)
    for n, (image, (height, width)) in enumerate(
        zip(inputs["images"], inputs["sizes"], strict=True)
    ):
        numbered = ndimage.label(image[:height, :width, 0] > 127)[0]
        for slot, (rows, columns) in enumerate(ndimage.find_objects(numbered)):
            own = numbered == slot + 1
            patch = Image.fromarray(own[rows, columns].astype(np.float32)).resize((28, 28), 2)
            boxes[n, slot], scores[n, slot] = (
                (columns.start, rows.start, columns.stop, rows.stop),
                0.9,
            )
            masks[n, slot] = own * 20.0 - 10 if whole_image_masks else np.array(patch)
    found = Found(boxes=boxes, scores=scores, labels=np.zeros(slots, int), valid=scores > 0)
    return found.replace(marks=scores, **{"image_masks" if whole_image_masks else "masks": masks})


def ellipses(rng, size, cell):
    """An image with one ellipse in each cell, and their boxes (x1, y1, x2, y2)."""
    image, boxes = Image.new("RGB", size[::-1]), []
    for top in range(0, size[0] - cell + 1, cell):
        for left in range(0, size[1] - cell + 1, cell):
            start = np.add((left, top), rng.integers(2, cell // 3, 2))
            boxes.append(
                [*start.tolist(), *(start + rng.integers(cell // 4, 2 * cell // 3 - 2, 2)).tolist()]
            )
            ImageDraw.Draw(image).ellipse(np.subtract(boxes[-1], (0, 0, 1, 1)).tolist(), "white")
    return image, np.array(boxes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("cell", "scale", "overview", "image_masks"),
    [
        (40, 1, False, False),
        (40, 1.5, True, False),
        (100, 1, False, True),
        (200, 1, False, False),
        (200, 1, True, False),
    ],
)
def test_each_object_is_found_once_and_whole(seed, cell, scale, overview, image_masks):
    """The larger ones fit no tile, so they are stitched, or taken from the whole image."""
    image, boxes = ellipses(np.random.default_rng(seed), size := (200, 400), cell)
    own = rules(tile=96, tile_scale=scale, tile_whole_image=overview)
    found = TiledDetector(lambda batch: blobs(batch, image_masks), own, 3, 100).in_image(
        image, size
    )
    assert found.marks.tolist() == [np.float32(0.9)] * len(boxes)  # any field comes along
    assert np.abs(boxes[:, None] - found.boxes).max(2).min(1).max() <= (5 if overview else 1.5)
    drawn, truth = np.zeros(size, bool), np.array(image)[..., 0] > 127
    for window, top, left in mask_windows(found, size):
        drawn[top : top + len(window), left : left + window.shape[1]] |= window
    assert (drawn & truth).sum() / (drawn | truth).sum() > 0.85


def test_a_small_object_in_front_of_a_large_one_stays():
    """Both lie in the strip that two tiles share."""

    def detect(batch):
        boxes = np.array([[[260.0, 10, 310, 60], [270, 20, 280, 30]]] * 2)
        boxes[1, :, ::2] -= 250
        ones = np.ones((2, 2), int)
        return Found(boxes=boxes, scores=ones / 2, labels=ones, valid=ones > 0)

    found = TiledDetector(detect, rules(tile=320), 2, 100).in_image(
        Image.new("RGB", (570, 99)), (99, 570)
    )
    assert found.boxes.tolist() == [[260, 10, 310, 60], [270, 20, 280, 30]]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two images of over a megapixel, with ellipses in their upper halves."""
    root, rng = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "spot"}]}
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = (1 + np.stack((np.cos(angles), np.sin(angles)), 1)) / 2
    for number in (1, 2):
        half, boxes = ellipses(rng, (480, 1200), 60)
        half.crop((0, 0, 1200, 960)).save(root / f"{number}.png")
        content["images"].append(
            {"id": number, "file_name": f"{number}.png", "width": 1200, "height": 960}
        )
        for start, end in boxes.reshape(-1, 2, 2):
            shape = {"bbox": [*start.tolist(), *(end - start).tolist()]}
            shape["segmentation"] = [(start + circle * (end - start)).ravel().tolist()]
            content["annotations"].append(
                {"id": len(content["annotations"]), "image_id": number, "category_id": 1} | shape
            )
    write_json(root / "train.json", content)
    return load(root, ("train",), "masks").splits["train"]


def samples(index, augment, count=20, **keys):
    loaders = Loaders(DataSettings(batch_size=2, num_workers=0, **keys), MASKS)
    length = batches_per_epoch(index, loaders.settings.preprocessing, 2)
    return list(
        loaders.training(index, augment, 0, range(count), length, lambda batch: batch / count)
    )


@pytest.mark.parametrize("keys", [{"tile": 128, "tile_scale": 1.5}, {"min_size": 480}])
def test_labels_stay_on_their_objects_through_crops_turns_and_mosaics(large, keys):
    augment = AugmentSettings(vflip=0.5, rot90=0.5, mosaic=0.5, scale_jitter=(0.8, 1.3))
    common = either = 0
    for batch in samples(large, augment, 6, **keys):
        for image, boxes, patches, valid in zip(
            batch.images, batch.targets.boxes, batch.targets.masks, batch.targets.valid, strict=True
        ):
            drawn, bright = np.zeros(image.shape[1:], bool), image[0].numpy() > 127
            for box, patch in zip(boxes[valid].round().int().tolist(), patches[valid], strict=True):
                window = drawn[box[1] : box[3], box[0] : box[2]]
                if window.size:
                    window |= (
                        np.array(Image.fromarray(patch.numpy()).resize(window.shape[::-1])) > 127
                    )
            common, either = common + (drawn & bright).sum(), either + (drawn | bright).sum()
    assert common / either > 0.85


def test_a_large_image_is_decoded_once_and_some_crops_are_background(large, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYDET_CACHE", str(tmp_path))
    decoded, read = [], image_cache.read_image
    monkeypatch.setattr(image_cache, "read_image", lambda *a: decoded.append(a[1]) or read(*a))
    batches = samples(large, AugmentSettings(), 40, tile=128)
    assert sorted(decoded) == [0, 1] and batches[0].images.shape == (2, 3, 128, 128)
    empty = torch.cat([~batch.targets.valid.any(1) for batch in batches]).float().mean()
    assert 0.02 < empty < 0.3
    assert repeats_per_epoch(large, rules(tile=128), 0).tolist() == [70, 70]


def test_mosaics_stop_near_the_end(large):
    with_mosaics, without = (
        samples(large, AugmentSettings(mosaic=p, mosaic_until=0.5), 4, tile=128) for p in (1, 0)
    )
    same = [torch.equal(a.images, b.images) for a, b in zip(with_mosaics, without, strict=True)]
    assert same == [False, False, True, True]


def test_images_with_a_rare_class_are_repeated(tmp_path):
    box = (10, 10, 50, 50)
    index = index_of(tmp_path, [[(0, box, False)]] * 99 + [[(0, box, False), (1, box, False)]])
    assert repeats_per_epoch(index, rules(), 0.16).tolist() == [1] * 99 + [4]
