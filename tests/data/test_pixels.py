"""Images of more than 8 bits, HEIC and AVIF, further pages, and EXIF rotation."""

import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from support.datasets import kinds, load, write_coco, write_image

import anydet
from anydet.batches.loading.image_cache import CachedImages
from anydet.datasets.images import read_image
from anydet.weights.checkpoints import load_checkpoint
from anydet_runtime.inputs.loading import load_image
from anydet_runtime.inputs.photos import decode


def tiff(values, **options):
    return imagecodecs.tiff_encode(
        values, photometric="rgb" if values.ndim == 3 else None, **options
    )


# The encoder, the type, the channels, and the values of the ground and of the brightest object.
DEEP = {
    "grey png": (imagecodecs.png_encode, "u2", (), 900, 1100),
    "12-bit colour png": (imagecodecs.png_encode, "u2", (3,), 200, 4000),
    "colour tiff": (tiff, "u2", (3,), 30_000, 31_000),
    "decibels": (tiff, "f4", (), -30, -5),
    "float colour": (tiff, "f4", (3,), 0.01, 0.02),
    "float64": (tiff, "f8", (), -1, 1),
    "signed": (tiff, "i2", (), -1000, 400),
}


def deepen(root, kind):
    """Every second image has its objects at half the brightness."""
    encode, dtype, channels, ground, top = DEEP[kind]
    for n, path in enumerate(sorted(root.rglob("*.png"))):
        objects = np.asarray(Image.open(path))[..., 0] > 128
        values = np.full((*objects.shape, *channels), ground, dtype)
        values[objects] = top if n % 2 else (ground + top) / 2
        path.write_bytes(encode(values))
    return root


@pytest.mark.parametrize("kind", DEEP)
def test_a_dataset_has_one_scale(tmp_path, kind):
    dataset = load(deepen(write_coco(tmp_path), kind), pixel_range="auto")
    assert dataset.settings.pixel_range == pytest.approx(DEEP[kind][3:])
    assert kinds(dataset)["deep_pixels"] == 6
    for index in dataset.splits.values():
        for row in range(len(index)):
            levels = np.unique(read_image(index, row)).tolist()
            assert levels == pytest.approx([0, 255 if row % 2 else 127.5], abs=0.5)


def test_hot_pixels_and_missing_values_do_not_set_the_scale(tmp_path):
    root = deepen(write_coco(tmp_path), "decibels")
    values = imagecodecs.tiff_decode((path := root / "train/0_0.png").read_bytes())
    values[0, 0], values[-1], values[-2], values[-3] = 500, np.nan, -9999, -3.4e38
    path.write_bytes(tiff(values))
    assert load(root, pixel_range="auto").settings.pixel_range == (-30, -5)


def test_cached_copies_follow_the_scale(tmp_path):
    index = load(deepen(write_coco(tmp_path), "grey png")).splits["train"]
    for high, ground in ((900, 255), (4500, 51)):
        images = CachedImages(replace(index, pixel_range=(0, high)))
        assert np.asarray(images.for_evaluation(0, (48, 64)))[0, 0, 0] == ground


def test_a_model_keeps_its_scale_and_an_older_one_scales_each_image(cli, tmp_path):
    root = deepen(write_coco(tmp_path / "data"), "grey png")
    run = cli.train("retinanet", "data=custom", [f"data.root={root}"])
    assert run.config["data"]["pixel_range"] == [900, 1100]
    other = deepen(write_coco(tmp_path / "other"), "signed")
    scored = cli.evaluate(run, "data=custom", [f"data.root={other}"])
    assert scored.config["data"]["pixel_range"] == [900, 1100]

    photo, predictor = root / "val/1_0.png", anydet.Predictor(run.path())
    values = np.asarray(Image.open(photo))
    expected = predictor.predict(np.where(values == 900, 0, 128).astype(np.uint8)).to_coco()
    assert predictor.predict(photo).to_coco() == predictor.predict(values).to_coco() == expected
    found = cli.predict(run.path(), photo).read("predictions.json")
    assert [entry["score"] for entry in found] == [entry["score"] for entry in expected]

    del (content := run.checkpoint())["data"]["pixel_range"]
    torch.save(content, older := tmp_path / "older.ckpt")
    ground = np.asarray(load_image(photo, load_checkpoint(older).data.pixel_range))[0, 0, 0]
    assert ground == round(900 * 255 / 1023)
    scored = cli.run("evaluate", [f"checkpoint={older}"], "report=false")
    assert scored.config["data"]["pixel_range"] is None


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
def test_a_phones_formats_are_read(tmp_path, suffix):
    Image.register_save("HEIF", lambda image, file, _: pillow_heif.from_pillow(image).save(file))
    Image.register_extension("HEIF", ".heic")
    for name in ("a", "b"):
        for n in range(3):
            write_image(tmp_path / name / f"{n}.{suffix}", boxes=[(8, 4 + n, 20 + ord(name), 20)])
    index = load(tmp_path, task="classes").splits["train"]
    pixels = np.asarray(read_image(index, 0))
    assert pixels.shape == (48, 64, 3) and pixels[15, 30].min() > 240 > 60 > pixels[40, 2].max()


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "WEBP"])
def test_further_pages_get_a_note(tmp_path, kind):
    root = write_coco(tmp_path)
    further = [Image.new("RGB", (64, 48), "red")]
    write_image(root / "val/1_2.png", format=kind, save_all=True, append_images=further)
    assert kinds(load(root))["further_pages"] == 1


@pytest.mark.parametrize("turn", range(1, 9))
def test_every_format_is_turned_upright_once(turn):
    stored = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = turn
    files = []
    for kind in ("PNG", "TIFF"):
        Image.fromarray(stored).save(file := io.BytesIO(), kind, exif=exif)
        files.append(file)
    # The same TIFF, with its tags saying that each pair of bytes is one 16-bit value.
    deep = stored.astype("<u2").view(np.uint8).reshape(4, 12, 3)
    Image.fromarray(deep).save(file := io.BytesIO(), "TIFF", exif=exif)
    width = b"\0\1\4\0\1\0\0\0"
    data = (
        file.getvalue()
        .replace(width + b"\x0c", width + b"\6")
        .replace(b"\x08\0" * 3, b"\x10\0" * 3)
    )

    expected = np.asarray(ImageOps.exif_transpose(Image.open(files[0])))
    for file in (*files, io.BytesIO(data)):
        assert np.array_equal(decode(Image.open(file), pixel_range=(0, 255)), expected)


def test_a_star_in_a_folders_name_is_no_pattern(tmp_path):
    try:
        root = write_coco(tmp_path / "a?b*")
    except OSError:
        pytest.skip("this system has no such names")
    assert len(load(root).splits["val"]) == 6
