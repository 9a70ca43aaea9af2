"""Images with other bands than red, green and blue."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.datasets import kinds, load, write_coco

import anydet
from anydet.datasets.images import read_image
from anydet.datasets.settings import DataSettings
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.loading import load_image
from anydet_runtime.inputs.photos import decode

LAYOUTS = {
    "two": (2, {"photometric": "minisblack"}),
    "three greys": (3, {"photometric": "minisblack"}),
    "four greys": (4, {"photometric": "minisblack"}),
    "infrared as alpha": (4, {"photometric": "rgb", "extrasample": 2}),
    "infrared as premultiplied alpha": (4, {"photometric": "rgb", "extrasample": 1}),
    "five": (5, {"photometric": "minisblack"}),
    "thirteen": (13, {"photometric": "minisblack", "compression": "deflate"}),
}


def noise(count, dtype="u1", seed=0):
    return np.random.default_rng(seed).integers(1, 240, (48, 64, count)).astype(dtype)


def tiff(values, planar=False, **options):
    values = np.moveaxis(values, -1, -3) if planar else values
    options = {"extrasample": 0} | options  # without it, the bands would be taken for pages
    order = "separate" if planar else "contig"
    return imagecodecs.tiff_encode(np.ascontiguousarray(values), planarconfig=order, **options)


def write_bands(root, count):
    for seed, path in enumerate(sorted(write_coco(root).rglob("*.png"))):
        path.write_bytes(tiff(noise(count, seed=seed), photometric="minisblack"))
    return root


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_number_and_layout_of_bands(layout, planar, dtype, caplog):
    count, options = LAYOUTS[layout]
    data = tiff(values := noise(count, dtype), planar, **options)
    default = [0, 1, 2] if count > 2 else [0] * 3
    for bands, places in ((None, default), ((count, 1, 2), [-1, 0, 1]), ((2,), [1] * 3)):
        image = load_image(data, (0, 255), bands)
        assert np.array_equal(image, values[..., places])
        assert np.array_equal(load_image(image, (0, 255), bands), image)
    assert not caplog.records


@pytest.mark.parametrize("kind", ["TIFF", "PNG"])
def test_only_real_transparency_is_laid_on_white(kind):
    def read(values):
        Image.fromarray(values).save(file := io.BytesIO(), kind)
        return np.asarray(decode(Image.open(file)))

    values = noise(4)
    assert np.array_equal(read(values), values[..., :3])
    values[:10, :, 3], values[10:, :, 3] = 255, 0
    assert np.array_equal(read(values)[:10], values[:10, :, :3]) and read(values)[10:].min() == 255


def test_each_page_of_a_stack_has_its_own_bands(tmp_path):
    pages = np.stack([noise(5, seed=seed) for seed in range(3)])
    (tmp_path / "a.tif").write_bytes(tiff(pages, photometric="minisblack"))
    with Image.open(tmp_path / "a.tif") as image:
        for page in range(3):
            image.seek(page)
            assert np.array_equal(decode(image, bands=(5, 4, 3)), pages[page][..., [4, 3, 2]])


def test_the_audit_says_which_bands_are_read(tmp_path):
    root = write_bands(tmp_path, 5)
    for bands, places in ((None, [0, 1, 2]), ((5, 1, 2), [4, 0, 1])):
        dataset = load(root, bands=bands)
        assert kinds(dataset) == {"bands": 12}
        shown = ",".join(str(place + 1) for place in places)
        assert f"which has 5; data.bands=[{shown}]" in dataset.notes()[0]
        assert np.array_equal(read_image(dataset.splits["train"], 0), noise(5)[..., places])
    with pytest.raises(UserError, match=r"needs 6 bands, and it has 5"):
        load(root, bands=(6,))
    for bands in ((), (0,), (1, 2)):
        with pytest.raises(UserError, match=r"data\.bands must be"):
            DataSettings(bands=bands)


@pytest.mark.slow
def test_a_model_and_its_export_keep_their_bands(cli, tmp_path):
    root = write_bands(tmp_path / "data", 5)
    run = cli.train("retinanet", "data=custom", [f"data.root={root}"], "data.bands=[5,1,2]")
    assert cli.evaluate(run).config["data"]["bands"] == [5, 1, 2]
    photo, values = root / "train/0_0.png", noise(5)
    for model in (run.path(), cli.export(run).folder / "model.onnx"):
        predict = anydet.Predictor(model).predict
        expected = predict(values[..., [4, 0, 1]]).to_coco()
        assert predict(photo).to_coco() == predict(values).to_coco() == expected
        assert predict(values[..., :3]).to_coco() != expected
