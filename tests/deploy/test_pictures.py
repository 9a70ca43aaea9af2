"""A class has one colour, a legend names it, and captions can be read."""

import av
import numpy as np
import pytest
from PIL import Image

from anydet.deploy.pictures import Pictures
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.outputs.predicted import Predicted
from anydet_runtime.pictures.drawing import Mark, class_colour, draw

NAMES = ("nut", "bolt", "washer")


def where(picture, colour, tolerance=0):
    return np.abs(np.array(picture, int) - colour).max(2) <= tolerance


def test_a_class_keeps_its_colour_in_any_company_and_in_a_video(tmp_path):
    scenes = {"alone.png": [1, 1, 1], "mixed.png": [2, 1, 0], "film.avi": [0, 0, 1]}
    pictures = Pictures(tmp_path, dict.fromkeys(NAMES, 0.5), None)
    for name, labels in scenes.items():
        found = [
            {"bbox": [400 + 1200 * n, 1200, 800, 800], "category_name": NAMES[label], "score": 0.9}
            for n, label in enumerate(labels)
        ]
        frame = Frame(Image.new("RGB", (2048, 1536)), *((0, 0.0) if "film" in name else ()))
        pictures.add(Predicted(name, frame, found, found, size=(3072, 4096)))
    pictures.close()
    for name, labels in scenes.items():
        with av.open(str(next(tmp_path.glob(f"{name}.*")))) as file:
            picture = next(file.decode(video=0)).to_image()
        for n, label in enumerate(labels):
            assert picture.getpixel((202 + 600 * n, 800)) == pytest.approx(
                class_colour(label), abs=45
            )
        legend = picture.crop((0, 0, 2048, 200))
        listed = {n for n in range(3) if where(legend, class_colour(n), 20).sum() > 1000}
        assert listed == set(labels)


def test_pictures_that_are_still_being_drawn_do_not_take_one_name(tmp_path):
    pictures = Pictures(tmp_path, {"nut": 0.5}, None)
    for name in ("a.png", "a.png.jpg"):
        pictures.add(Predicted(name, Frame(Image.new("RGB", (8, 8))), [], []))
    pictures.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png.jpg", "a.png.jpg.jpg"]


def test_the_first_classes_differ_clearly_and_all_differ():
    colours = np.array([class_colour(label) for label in range(80)])
    gaps = np.abs(colours[:, None] - colours).sum(2) + 999 * np.eye(80)
    assert gaps[:10, :10].min() > 90 and gaps.min() > 0


@pytest.mark.parametrize("side", [640, 2048])
def test_a_small_object_gets_a_caption_as_large_as_a_large_one(side):
    heights = []
    for length in (10, side // 3):
        mark = Mark((300, 300, length, length), 0, "nut 0.90")
        above = where(draw(Image.new("RGB", (side, side)), [mark]), class_colour(0))[:300]
        heights.append(above.any(1).sum())
    assert heights[0] == heights[1] >= max(14, side / 50)


def test_a_crowd_keeps_the_scores_that_fit():
    places = [(20 + 60 * (n % 10), 60 + 80 * (n // 10), 40, 40) for n in range(40)]
    marks = [Mark(box, 0, "hexagon nut 0.90", short_text="0.90") for box in places]
    tagged = where(draw(Image.new("RGB", (640, 480)), marks), class_colour(0))
    for x, y, _, _ in places:
        assert tagged[y - 15, x] and not tagged[y - 15, x + 41]


def test_a_legend_of_many_classes_leaves_the_picture_free():
    marks = [Mark((300, 300, 9, 9), label, "") for label in range(80)]
    picture = draw(Image.new("RGB", (640, 480)), marks, names=[f"class {n}" for n in range(80)])
    assert where(picture, (255, 255, 255))[30:45].any() and not np.array(picture)[45:290].any()
