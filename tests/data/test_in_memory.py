"""Decoded images and drawn masks are kept within a bound, and no batch depends on them."""

import multiprocessing
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support.datasets import load, write_class_folders, write_coco

from anydet.batches.loading import image_cache, in_memory, loaders
from anydet.batches.loading.image_cache import CachedImages, ImageSource
from anydet.batches.loading.loaders import Loaders
from anydet.batches.transforms import patches
from anydet.datasets.settings import AugmentSettings
from anydet.storage import shared_arrays
from anydet.tasks import task_named
from anydet_runtime.errors import UserError

VARIED = AugmentSettings(
    vflip=0.5, color_jitter=0.3, scales=(0.8, 1.0), scale_jitter=(0.7, 1.2), rot90=0.5, mosaic=0.6
)
IMAGE_BYTES, PATCH_BYTES = 6 * 48 * 64 * 3, 12 * 112 * 112  # of `write_coco`'s training split


def noisy(root, size=(64, 48)):
    """JPEGs of noise, in which any other way of decoding or resizing would show."""
    rng = np.random.default_rng(0)
    for path in [*root.rglob("*.png"), *root.rglob("*.JPG")]:
        Image.fromarray(rng.integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(path, "JPEG")
    return root


def loader_of(dataset, task="masks", first=0, augment=VARIED, **keys):
    settings, index = replace(dataset.settings, batch_size=2, **keys), dataset.splits["train"]
    return Loaders(settings, task_named(task), cores=2).training(
        index, augment, 1, range(first, 9), 2
    )


def assert_same(batches, expected):
    torch.testing.assert_close(list(batches), expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("masks", {"min_size": 32}),
        ("masks", {"min_size": 96}),
        ("masks", {"tile": 32}),
        ("classes", {"image_size": 16}),
        ("classes", {"image_size": 16, "resize": "crop"}),
    ],
)
def test_batches_are_the_same_cold_warm_resumed_and_without_room(tmp_path, monkeypatch, task, keys):
    write_coco(tmp_path) if task == "masks" else write_class_folders(tmp_path, {"a": 4, "b": 4})
    dataset = load(noisy(tmp_path), task=task, num_workers=0, **keys)
    with monkeypatch.context() as patch:
        patch.setattr(loaders, "room_to_keep", lambda _: 0)
        expected = list(loader_of(dataset, task))
    assert_same(loader_of(dataset, task, first=5), expected[5:])
    assert_same(loader := loader_of(dataset, task), expected)
    monkeypatch.setattr(image_cache, "read_image", None)
    assert_same(loader, expected)


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_give_the_same_batches_and_share_what_they_keep(tmp_path, monkeypatch, start):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    dataset = load(noisy(write_coco(tmp_path)), min_size=32)
    plain = AugmentSettings(color_jitter=0.3)
    expected = list(loader_of(dataset, augment=plain, num_workers=0))
    loader = loader_of(dataset, augment=plain, num_workers=2 if start == "fork" else 1)
    loader.multiprocessing_context = start
    assert_same(batches := list(loader), expected)
    assert batches[0].images.untyped_storage() is batches[0].targets.boxes.untyped_storage()
    monkeypatch.setattr(image_cache, "read_image", None)
    monkeypatch.setattr(patches, "draw_patch", lambda *_: pytest.fail("drawn again"))
    assert_same((loader.dataset[plan] for plan in loader.sampler), expected)


@pytest.mark.parametrize("scarce", ["memory", "disk"])
@pytest.mark.parametrize(
    ("share", "kept"),
    [(IMAGE_BYTES - 1, 0), (IMAGE_BYTES + PATCH_BYTES - 1, 1), (IMAGE_BYTES + PATCH_BYTES, 2)],
)
def test_the_ranks_of_a_node_keep_a_quarter_of_what_is_free(
    tmp_path, monkeypatch, scarce, share, kept
):
    dataset = load(write_coco(tmp_path), min_size=96, num_workers=0)
    free = {"memory": 10**12, "disk": 10**12, scarce: 4 * 3 * share}
    memory, disk = SimpleNamespace(available=free["memory"]), SimpleNamespace(free=free["disk"])
    monkeypatch.setattr(in_memory.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(in_memory.shutil, "disk_usage", lambda _: disk)
    own = Loaders(dataset.settings, task_named("masks"), ranks_on_node=3)
    loader = own.training(dataset.splits["train"], VARIED, 0, range(1), 1)
    source = loader.dataset.images
    assert [bool(source.kept_images), bool(source.kept_fields)] == [kept > 0, kept > 1]
    assert ("data.cache_images=true" in loader.cure_for_waiting) == (kept == 0)


def test_no_file_is_left_and_a_full_disk_only_costs_time(tmp_path, monkeypatch):
    dataset = load(write_coco(tmp_path / "data"), min_size=32, num_workers=0)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    expected = list(loader := loader_of(dataset))
    assert loader.dataset.images.kept_images and not list(scratch.iterdir())

    def no_room(*arguments):
        raise OSError("No space left on device")

    for owner, name in ((shared_arrays.SharedArrays, "_write"), (shared_arrays, "_shared_bytes")):
        monkeypatch.setattr(owner, name, no_room)
        assert_same(loader_of(dataset), expected)


def test_a_file_that_is_larger_than_its_labels_frame_keeps_its_detail(tmp_path):
    dataset = load(noisy(write_coco(tmp_path), (256, 192)), min_size=192, num_workers=0)
    index = dataset.splits["train"]
    kept = loader_of(dataset, augment=AugmentSettings(scales=(1.0,))).dataset.images
    for source in (kept, kept, ImageSource(index), CachedImages(index)):
        assert np.array_equal(source.for_training(0, (192, 256)), Image.open(index.file(0)))


def test_a_lack_of_shared_memory_is_named(tmp_path, monkeypatch):
    if multiprocessing.get_start_method() != "fork":
        pytest.skip("only a forked worker inherits the fault")

    def no_room(size):
        raise RuntimeError("unable to allocate shared memory")

    monkeypatch.setattr(torch.UntypedStorage, "_new_shared", no_room)
    with pytest.raises(UserError, match=r"^Shared memory has no room.*--shm-size"):
        list(loader_of(load(write_coco(tmp_path), min_size=32), num_workers=1))
