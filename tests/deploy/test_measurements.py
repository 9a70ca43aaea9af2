"""Lengths, widths and angles of masks, their units, and sizes.png."""

import csv
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_codec
from support.datasets import write_image

from anydet.deploy import sizes
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.outputs.object_table import ObjectTable
from anydet_runtime.outputs.pixel_size import PixelSize
from anydet_runtime.outputs.predicted import Predicted
from anydet_runtime.structures import LabelMap

SHAPES = {
    "rectangle": lambda u, v: np.maximum(abs(u), abs(v)) <= 1,
    "ellipse": lambda u, v: u**2 + v**2 <= 1,
}


def table_of(names=("a",), pixel_size=None):
    classes = LabelMap(tuple(names), tuple(range(len(names))))
    scale = pixel_size and PixelSize.parse(pixel_size)
    return ObjectTable(classes, dict.fromkeys(names, 0.5), scale)


def entry(mask=None, name="a", box=(0, 0, 30, 10)):
    result = {"category_name": name, "score": 0.9, "bbox": box}
    if mask is None:
        return result
    return result | {"segmentation": mask_codec.encode(np.asfortranarray(mask, np.uint8))}


def measured(masks):
    """[N, 3] of length, width and angle."""
    rows = table_of().rows(list(map(entry, masks)))
    assert [row["mask_area"] for row in rows] == [mask.sum() for mask in masks]
    return np.array([[row[f"mask_{x}"] for x in ("length", "width", "angle")] for row in rows])


def drawn(inside, length, width, angle, offset):
    """The pixels whose centres lie in a shape that is turned anticlockwise."""
    side = int(np.hypot(length, width)) + 4
    y, x = np.ogrid[:side, :side]
    places = (x - side / 2 + offset[0]) - 1j * (y - side / 2 + offset[1])
    places = places * np.exp(-1j * np.radians(angle))
    return inside(places.real * 2 / length, places.imag * 2 / width)


def errors(inside, truths, rng):
    """[N, 3] of the length's and the width's in per cent, and the angle's in degrees."""
    truths = np.array(truths)
    found = measured([drawn(inside, *truth, rng.random(2)) for truth in truths])
    assert (
        (found[:, 0] >= found[:, 1]).all() and (found[:, 2] >= 0).all() and found[:, 2].max() < 180
    )
    turns = (found[:, 2] - truths[:, 2] + 90) % 180 - 90
    return np.column_stack((abs(found[:, :2] / truths[:, :2] - 1) * 100, abs(turns)))


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_measure_within_two_per_cent_and_two_degrees_at_any_angle(shape):
    rng = np.random.default_rng(0)
    angles = [*range(0, 180, 15), 0.3, 89.5, 179.9, *rng.uniform(0, 180, 150)]
    widths = rng.uniform(50, 80, len(angles))
    lengths = widths * rng.uniform(1.15, 3, len(angles))
    assert errors(SHAPES[shape], np.column_stack((lengths, widths, angles)), rng).max() < 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("length, width", [(200, 8), (100, 10), (60, 20), (30, 20), (30, 12)])
def test_thin_and_small_shapes_do_so_but_for_the_luck_of_the_grid(shape, length, width):
    """A side along a row or a diagonal of pixels can move by one without changing any."""
    rng = np.random.default_rng(1)
    truths = [(length * k, width * k, a) for k, a in rng.uniform((1, 0), (1.1, 180), (100, 2))]
    found = errors(SHAPES[shape], truths, rng)
    assert (found.max(1) < 2).mean() >= 0.95
    assert (found[:, :2] / 100 * np.array(truths)[:, :2]).max() < 2 and found[:, 2].max() < 3


def test_a_near_square_keeps_its_angle_and_a_circle_its_diameter():
    rng = np.random.default_rng(2)
    angles = rng.uniform(0, 180, 60)
    assert errors(SHAPES["rectangle"], [(52, 50, a) for a in angles], rng).max() < 2
    squares = errors(SHAPES["rectangle"], [(50, 50, a) for a in angles], rng)
    assert squares[:, :2].max() < 2 and np.minimum(squares[:, 2], 90 - squares[:, 2]).max() < 2
    assert (
        errors(SHAPES["ellipse"], [(d, d, 0) for d in rng.uniform(25, 90, 60)], rng)[:, :2].max()
        < 2
    )


def test_other_shapes_measure_their_extents_within_two_pixels():
    rng = np.random.default_rng(3)
    for inside in (
        lambda u, v: u**4 + v**4 <= 1,  # rounded corners
        lambda u, v: SHAPES["rectangle"](u, v) & (abs(u) > 0.4),  # two parts
        lambda u, v: SHAPES["ellipse"](u, v) & ~SHAPES["ellipse"](1.5 * u, 1.5 * v),  # a ring
        lambda u, v: SHAPES["rectangle"](u, v) & (np.minimum(abs(u), abs(v)) < 0.3),  # a cross
    ):
        found = errors(inside, [(100, 40, a) for a in rng.uniform(0, 180, 30)], rng)
        assert (found < (2, 5, 2)).all()


def test_upright_rectangles_measure_their_pixels_exactly():
    masks, expected = [np.zeros((9, 12), bool)], [(0, 0, 0)]
    for height in range(1, 10):  # up to the whole image, where one run spans its columns
        for width in range(1, 13):
            masks.append(np.pad(np.ones((height, width), bool), ((9 - height, 0), (12 - width, 0))))
            expected.append((max(height, width), min(height, width), 90 * (height > width)))
    assert np.array_equal(measured(masks), expected)


def test_the_angle_is_anticlockwise_as_the_image_is_seen():
    rising = np.eye(20, dtype=bool)[::-1]
    assert measured([rising, rising[::-1]])[:, 2].tolist() == [45, 135]


def test_a_pixel_size_adds_columns_and_changes_none():
    entries = [entry(np.ones((10, 30), bool)), entry()]
    plain, scaled = table_of(), table_of(pixel_size="0.2mm")
    old = "class", "score", "x", "y", "width", "height", "mask_area", "threshold"
    assert plain.columns == (*old, "mask_length", "mask_width", "mask_angle")
    added = {"width_mm": 6, "height_mm": 2, "mask_length_mm": 6, "mask_width_mm": 2}
    with_mask, without = scaled.rows(entries)
    assert with_mask == plain.rows(entries)[0] | added | {"mask_area_mm2": 12}
    assert tuple(with_mask) == tuple(without) == scaled.columns
    assert (without["width_mm"], without["mask_length_mm"]) == (6, None)


def test_units_are_read_as_people_write_them():
    micro = "0.65um", "0.65 \u00b5m", ".65\u03bcm/px", "6.5e-1 Microns", " 0.65 micrometres / pixel"
    assert {PixelSize.parse(text) for text in micro} == {(0.65, "um")}
    others = {"3m": (3, "m"), "2 MM": (2, "mm"), "0.01inch": (0.01, "in"), "1e3nm": (1000, "nm")}
    assert {text: PixelSize.parse(text) for text in others} == others
    for text in (
        0.2,
        "mm",
        "0mm",
        "-1mm",
        "0,2mm",
        "1e999mm",
        "nanmm",
        "2px",
        "5px/mm",
        "2mm2",
        "",
    ):
        with pytest.raises(UserError, match="with a unit, such as"):
            PixelSize.parse(text)


@pytest.fixture
def plotted(tmp_path, monkeypatch):
    """Writes sizes.png for some entries, and gives the rows that it has drawn."""

    def plot(table, entries, tracks=()):
        rows, draw = [], sizes.draw_histograms
        monkeypatch.setattr(
            sizes, "draw_histograms", lambda x, text: draw(rows.extend(x) or x, text)
        )
        writer = sizes.Sizes(tmp_path, table)
        writer.add(Predicted("a.png", Frame(None), entries, entries))
        for best in tracks:
            writer.add_track(SimpleNamespace(best=best))
        writer.close()
        assert writer.file.exists() == bool(rows)
        return rows

    return plot


def test_the_plot_has_each_class_in_the_unit_and_without_empty_masks(plotted, tmp_path):
    table, empty = table_of(("a", "b"), "2cm"), entry(np.zeros((5, 5), bool))
    assert not plotted(table, [empty, {"category_name": "a", "score": 0.9}])
    mask = np.ones((10, 30), bool)
    b, a = plotted(table, [entry(mask), empty, entry(mask, "b"), entry(mask[:5], "b")])
    assert (b.title, a.title) == ("b (2)", "a (1)")
    assert b.counts == {
        "mask_length_cm": {60: 2},
        "mask_width_cm": {20: 1, 10: 1},
        "mask_area_cm2": {1200: 1, 600: 1},
    }
    colours = {colour for _, colour in Image.open(tmp_path / "sizes.png").getcolors(10_000)}
    assert {a.colour, b.colour} <= colours


def test_the_plot_has_a_tracked_object_once(plotted):
    frames = [entry(box=(0, 0, width, 10)) | {"track_id": 1} for width in (20, 30, 40)]
    (row,) = plotted(table_of(), frames, tracks=[frames[1]])
    assert row.counts == {"width": {30: 1}, "height": {10: 1}}


def test_the_plot_holds_few_values_of_any_number_of_boxes(plotted):
    sides = np.random.default_rng(4).uniform(10, 99, (5000, 2)).tolist()
    (row,) = plotted(table_of(), [entry(box=(0, 0, *each)) for each in sides])
    assert list(row.counts) == ["width", "height"]
    assert row.counts["width"].total() == 5000 and len(row.counts["width"]) < 900


def test_the_plot_draws_sizes_of_any_spread(plotted):
    rng = np.random.default_rng(5)
    for spread in (0, 1e-3, 0.1, 1, 4):
        sides = 10 ** rng.uniform(-3, 4) * np.exp(spread * rng.normal(size=(30, 2)))
        assert plotted(table_of(), [entry(box=(0, 0, *each)) for each in sides.tolist()])


def test_predict_measures_in_the_unit_and_refuses_a_bad_one_first(cli, trained):
    photo = write_image(cli.folder / "photo.png", boxes=[(6, 8, 18, 20), (36, 14, 20, 22)])
    run = cli.predict(trained.path("best"), photo, ["pixel_size=0.5 \u00b5m"], "pictures=false")
    with (run.folder / "objects.csv").open(encoding="utf-8", newline="") as file:
        lengths = sorted(float(row["mask_length_um"]) for row in csv.DictReader(file))
    assert lengths == pytest.approx([10, 11], abs=1) and (run.folder / "sizes.png").is_file()
    for bad in ("0.2", "0,2mm"):
        keys = ["checkpoint=absent.ckpt", f"source={photo}", f"pixel_size={bad}"]
        assert f"pixel size {bad} must be" in cli.refused("predict", keys)
