import errno
import multiprocessing
import os
import tempfile
from dataclasses import replace
from multiprocessing.util import get_temp_dir
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import rocal_stand_in
from support.cli import tiny
from support.datasets import load, write_class_folders, write_coco, write_image, write_json

from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.rocal import loader as rocal_loader
from anydet.batches.loading.rocal.files import jpeg_files
from anydet.batches.loading.rocal.loader import RocalLoaders, why_rocal_missing
from anydet.batches.loading.rocal.pipeline import decoded
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings, SyntheticSettings
from anydet.datasets.sources.synthetic import synthetic_index
from anydet.tasks import BOXES, MASKS
from anydet.workflows.doctor import examine as doctor
from anydet.workflows.doctor import rocal_check
from anydet_runtime.errors import UserError

FLIPS = replace(NO_AUGMENTATION, hflip=0.5, vflip=0.5)


@pytest.fixture
def rocal(monkeypatch):
    return rocal_stand_in.install(monkeypatch)


@pytest.fixture(params=["stand-in"] if why_rocal_missing() else ["stand-in", "real"])
def each_rocal(request, monkeypatch):
    """The stand-in, and then the real library where it can be imported."""
    if request.param == "stand-in":
        rocal_stand_in.install(monkeypatch)
    return request.param


def mixed_dataset(root, **keys):
    """Seven images: PNGs, a plain JPEG, a turned one, two portraits and one without objects."""

    def edit(content):
        del content["annotations"][:2]
        for image in content["images"][5:]:
            image["height"] = 96

    write_coco(root, images=7, edit=edit)
    exif, paths = Image.Exif(), sorted((root / "train").iterdir())
    exif[0x0112] = 6
    Image.open(paths[3]).transpose(Image.Transpose.ROTATE_90).save(paths[3], "JPEG", exif=exif)
    Image.open(paths[4]).save(paths[4], "JPEG")
    for path in [*paths[5:], *sorted((root / "val").iterdir())[5:]]:
        Image.open(path).crop((0, 0, 64, 96)).save(path)
    return load(root, min_size=96, batch_size=2, **keys)


def photographs(root, **keys):
    """Class folders of plain JPEGs."""
    return load(write_class_folders(root, {"a": 4, "b": 4}), ("train",), "classes", **keys)


def assert_same_batches(dataset, batches, gpu=None, **ranks):
    index = dataset.splits["train"]
    ours = Loaders(dataset.settings, MASKS, **ranks).training(index, FLIPS, 3, batches, 2)
    loaders = RocalLoaders(dataset.settings, MASKS, gpu=gpu, **ranks)
    stream = loaders.training(index, FLIPS, 3, batches, 2)
    theirs = list(stream)  # all are kept, as a prefetcher would
    assert len(theirs) == len(stream) == len(batches)
    for own, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(other.rows, own.rows)
        torch.testing.assert_close(other.targets, own.targets)
        assert other.images.shape == own.images.shape
        assert (other.images.float() - own.images).abs().mean((1, 2, 3)).max() < rocal_check.LIMIT


@pytest.mark.parametrize("rank", [0, 1])
def test_a_resumed_rank_gets_the_batches_of_our_own_loader(each_rocal, tmp_path, rank):
    assert_same_batches(mixed_dataset(tmp_path), range(1, 6), rank=rank, ranks=2)


def test_a_classifier_gets_them_too(each_rocal, tmp_path):
    assert_same_batches(photographs(tmp_path, image_size=32, batch_size=4), range(3))


@pytest.mark.slow
def test_real_photographs_match(each_rocal, real_data):
    # With the cache our loader decodes in full, like rocAL. A half-size decode is sharper.
    keys = {"min_size": 320, "batch_size": 4, "cache_images": True}
    dataset = load(real_data / "potholes", ("train",), "masks", **keys)
    assert_same_batches(dataset, range(4))


def test_workers_keep_the_order_from_one_pipeline_to_the_next(each_rocal, tmp_path, monkeypatch):
    monkeypatch.setattr(rocal_loader, "_IMAGES_PER_PIPELINE", 4)
    assert_same_batches(mixed_dataset(tmp_path, num_workers=2), range(7))


def test_workers_make_the_batches_and_end_with_the_stream(rocal, tmp_path, monkeypatch):
    dataset, others = mixed_dataset(tmp_path, num_workers=2), multiprocessing.active_children()
    get_temp_dir()  # settles the folder of the workers' sockets, for which tmp_path may be too long
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    loaders, state = RocalLoaders(dataset.settings, MASKS), torch.get_rng_state()
    stream = iter(loaders.training(dataset.splits["train"], FLIPS, 0, range(99), 4))
    next(stream), next(stream)
    assert len(list(tmp_path.glob("anydet-rocal-*"))) == 1
    stream.close()
    processes = {pipeline["process"] for pipeline in rocal_stand_in.released()}
    assert len(processes - {os.getpid()}) == 2
    assert set(multiprocessing.active_children()) <= set(others)
    assert not list(tmp_path.glob("anydet-rocal-*"))
    assert torch.equal(torch.get_rng_state(), state)


def test_the_death_of_a_worker_is_an_error(each_rocal, tmp_path):
    dataset = photographs(tmp_path, image_size=32, batch_size=2, num_workers=1)
    loaders = RocalLoaders(dataset.settings, BOXES)
    stream = loaders.training(dataset.splits["train"], FLIPS, 0, range(1), 1)
    for path in tmp_path.rglob("*.JPG"):
        path.write_bytes(b"text")  # rocAL aborts when it can decode no image of a batch
    with pytest.raises(UserError, match=r"has ended.*data.loader=torch"):
        list(stream)


def test_plain_jpegs_are_neither_copied_nor_touched(each_rocal, tmp_path):
    def stamps():
        return {path: (path.stat().st_nlink, path.stat().st_ctime_ns) for path in root.rglob("*")}

    root = tmp_path / "my photographs"
    dataset = photographs(root, image_size=32, batch_size=4)
    before = stamps()
    assert_same_batches(dataset, range(2))
    assert stamps() == before
    assert not list(jpeg_files(dataset.splits["train"], 32, False).folder.glob("*.jpg"))


@pytest.mark.parametrize(
    ("content", "cause", "workers"), [(None, "not found", 0), (b"text", "not an image", 1)]
)
def test_a_file_that_goes_bad_is_named(each_rocal, tmp_path, content, cause, workers):
    dataset = photographs(tmp_path, image_size=32, batch_size=4, num_workers=workers)
    loaders = RocalLoaders(dataset.settings, BOXES)
    stream = loaders.training(dataset.splits["train"], FLIPS, 0, range(2), 2)
    path = Path(dataset.splits["train"].file(list(stream.plans)[1].rows[1]))
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(UserError, match=f"{path.name} cannot be read: {cause}"):
        list(stream)


def odd_files(root):
    """Each is half white, on the left. The result holds the names, in the order of the rows."""
    kinds = {
        "plain": ((96, 64), "RGB", {}),
        "grey": ((96, 64), "L", {}),
        "cmyk": ((96, 64), "CMYK", {}),
        "progressive": ((96, 64), "RGB", {"progressive": True}),
        "small": ((30, 20), "RGB", {}),
        "wide": ((1020, 680), "RGB", {}),
        "huge": ((4200, 420), "RGB", {}),
        "sliver": ((900, 2), "RGB", {}),
    }
    for n, (name, (size, mode, options)) in enumerate(kinds.items()):
        path = write_image(
            root / "ab"[n % 2] / f"{name}.jpg", size, [(0, 0, size[0] // 2, size[1])]
        )
        Image.open(path).convert(mode).save(path, **options)
    index = load(root, ("train",), "classes").splits["train"]
    return index, np.array([Path(index.file(row)).stem for row in range(len(index))])


def assert_all_decode(files, on_gpu, scratch):
    (images,) = decoded(files, [list(range(len(files.index)))], on_gpu, scratch)
    for row, image in enumerate(images):
        pixels, (height, width) = np.asarray(image), files.index.size(row)
        assert image.width == 60
        assert height == 2 or abs(image.height - 60 * height / width) <= 1
        assert pixels[:, :28].min() > 235
        assert pixels[:, 32:].max() < 60


def test_odd_files_are_decoded(each_rocal, tmp_path):
    index, names = odd_files(tmp_path / "data")
    files = jpeg_files(index, 60, on_gpu=False)
    assert set(names[files.copied]) == {"cmyk", "huge", "sliver"}
    assert_all_decode(files, False, tmp_path)


def test_the_gpu_decodes_and_gets_only_files_that_it_can(rocal, tmp_path):
    index, names = odd_files(tmp_path / "data")
    files = jpeg_files(index, 60, on_gpu=True)
    assert set(names[~files.copied]) == {"plain", "grey", "wide"}
    assert_all_decode(files, True, tmp_path)
    assert [(p["graph_gpu"], p["decoder_gpu"]) for p in rocal_stand_in.released()] == [(0, 0)]
    huge = index.select_images(np.flatnonzero(names == "huge"))
    assert jpeg_files(huge, 3000, on_gpu=True).sizes.tolist() == [[300, 3000]]
    assert not jpeg_files(huge, 4200, on_gpu=True).for_gpu


def test_a_rocal_without_the_gpu_decoder_is_an_error(each_rocal, tmp_path, monkeypatch):
    if each_rocal == "real" and Path("/opt/rocm").exists():
        pytest.skip("a rocAL from AMD's repository may have the decoder")
    monkeypatch.setattr(rocal_stand_in.Pipeline, "has_rocjpeg", False)
    files = jpeg_files(photographs(tmp_path / "data").splits["train"], 64, on_gpu=True)
    with pytest.raises(UserError, match=r"Unsupported decoder type.*rocJPEG"):
        next(decoded(files, [[0, 1]], False, tmp_path))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [({}, "1"), ({"CUDA": "4,6"}, "6"), ({"HIP": "2,3", "CUDA": "4,6"}, "3")],
)
def test_a_gpu_is_counted_among_the_visible_ones(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", {f"{k}_VISIBLE_DEVICES": v for k, v in variables.items()})
    before = dict(os.environ)
    with rocal_loader._only_visible(1):
        assert os.environ["HIP_VISIBLE_DEVICES"] == expected
    assert os.environ == before


@pytest.mark.slow
def test_a_rank_decodes_on_its_own_gpu_in_a_new_process(rocal, tmp_path, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "5,7")
    assert_same_batches(mixed_dataset(tmp_path, num_workers=0), range(3), gpu=1, rank=2, ranks=3)
    (pipeline,) = rocal_stand_in.released()
    assert pipeline.pop("process") != os.getpid()
    assert pipeline == {"visible": "7", "graph_gpu": 0, "decoder_gpu": 0}


def test_copies_follow_the_pixels_and_a_full_disk_is_an_error(monkeypatch):
    def files(seed):
        settings = DataSettings(min_size=64, split_seed=seed, synthetic=SyntheticSettings(2))
        return jpeg_files(synthetic_index(settings, "train", classify=False), 64, False)

    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = files(1).path(0).read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "save", full)
        assert files(1).path(0).read_bytes() == first
        with pytest.raises(UserError, match=r"No space left.*ANYDET_CACHE"):
            files(2)
    assert files(2).path(0).read_bytes() != first


def test_what_the_stand_in_imitates(each_rocal, tmp_path):
    from amd.rocal import fn, types
    from amd.rocal.pipeline import Pipeline

    def deliveries(coco):
        pipeline, seen = Pipeline(batch_size=2, num_threads=1, rocal_cpu=True), []
        with pipeline:
            if coco:
                encoded, _, _ = fn.readers.coco(annotations_file=listing)
            else:
                encoded, _ = fn.readers.file(file_root=folder, file_list=str(tmp_path / "list"))
            images = fn.decoders.image(encoded, file_root=folder, annotations_file=listing)
            pipeline.set_outputs(fn.resize(images, resize_width=32, resize_height=32))
        pipeline.build()
        while (status := pipeline.rocal_run()) == types.OK:
            assert status
            pipeline.get_output_tensors()
            if coco:
                pipeline.get_image_id(labels := np.zeros(2, np.int32))
            else:
                labels = pipeline.get_image_labels()
            seen.append(labels.tolist())
        assert status == types.RUNTIME_ERROR
        pipeline.rocal_release()
        return seen

    paths = {n: write_image(tmp_path / "images" / f"{n}.jpg") for n in range(1, 6)}
    paths[2].unlink()
    paths[2].symlink_to(paths[1])
    write_image(paths[3], format="PNG")
    (tmp_path / "list").write_text("".join(f"{n}.jpg {n}\n" for n in reversed(paths)))
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in paths]
    objects = [{"id": n, "image_id": n, "category_id": 1, "bbox": [0, 0, 9, 9]} for n in (1, 2, 4)]
    content = {"images": images, "annotations": objects, "categories": [{"id": 1}]}
    write_json(tmp_path / "coco.json", content)
    folder, listing = str(tmp_path / "images"), str(tmp_path / "coco.json")
    assert deliveries(coco=False) == [[1, 2], [4, 4], [5, 5]]
    assert deliveries(coco=True) == [[1, 4]]


def test_the_difference_from_our_loader_is_within_the_limit(each_rocal):
    assert 0 < rocal_check.rocal_difference(None) < rocal_check.LIMIT / 2


@pytest.mark.parametrize("model", ["maskrcnn", "classifier"])
def test_a_model_trains_through_it(each_rocal, cli, model, monkeypatch):
    pipelines = []
    monkeypatch.setattr(rocal_loader, "decoded", lambda *a: pipelines.append(a) or decoded(*a))
    assert cli.train(model, "data.loader=rocal").metrics["train/steps"] == 2
    assert [on_gpu for _, _, on_gpu, _ in pipelines] == [False]


def test_its_absence_and_its_failures_are_errors(cli, monkeypatch):
    arguments = tiny("classifier", "data.loader=rocal")
    if why_rocal_missing():
        assert "/opt/rocm/lib" in cli.refused("train", arguments)
    rocal_stand_in.install(monkeypatch)
    monkeypatch.setattr(rocal_stand_in.Pipeline, "builds", False)
    assert "could not build" in cli.refused("train", arguments)


def test_the_doctor_compares_it_with_our_loader(rocal, cli, monkeypatch):
    monkeypatch.setattr(doctor, "compare_with_cpu", lambda hardware: [])
    monkeypatch.setattr(doctor, "check_training", lambda hardware, kind: "left out")
    assert "rocAL on the CPU  ok" in cli.run("doctor", "accelerator=cpu timed_steps=0").text
    resize = rocal.resize
    rocal.resize = lambda *images, scaling_mode, **options: resize(*images, **options)
    assert "on rocAL on the CPU" in cli.refused("doctor", "accelerator=cpu timed_steps=0")
