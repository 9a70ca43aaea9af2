"""What a picture shows of keypoints."""

import numpy as np
import pytest
from PIL import Image

from anydet_runtime.pictures.drawing import Mark, class_colour, draw
from anydet_runtime.skeleton import Skeleton

GROUND, PLACES = (90, 90, 90), [(40, 40), (120, 40), (80, 120)]


@pytest.mark.parametrize(
    ("marks", "further"), [((2, 1, 0), {"num_keypoints": 2}), ((1.0, 0.3, 0.0), {})]
)
def test_a_point_is_a_dot_or_a_ring_or_left_out_with_its_edges(marks, further):
    entry = {"keypoints": np.column_stack((PLACES, marks)).ravel().tolist(), **further}
    skeleton = Skeleton(("a", "b", "c"), edges=((0, 1), (1, 2)))
    image, mark = Image.new("RGB", (160, 160), GROUND), Mark((10, 10, 140, 140), 0, "", entry)
    picture = draw(image, [mark], sides=(320, 320), skeleton=skeleton)  # twice the size
    centres = [picture.getpixel((2 * x, 2 * y)) for x, y in PLACES]
    assert centres == [class_colour(1), (0, 0, 0), GROUND]
    assert picture.getpixel((240, 76)) == class_colour(2)
    assert [picture.getpixel(x) for x in ((160, 80), (200, 160))] == [class_colour(0), GROUND]
