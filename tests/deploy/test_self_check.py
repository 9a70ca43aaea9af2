"""What the self-check makes of ties, with engines that report an image's brightest place."""

import numpy as np
from PIL import Image

from anydet.deploy.export.check_images import BLANK, with_grain
from anydet.deploy.export.comparison import compare
from anydet_runtime.arrays import Found
from anydet_runtime.engines.description import Description
from anydet_runtime.structures import LabelMap

DATA = {"min_size": 64, "max_size": 64, "batch_size": 1}
PLAIN = {"plain": Image.new("RGB", (64, 64), "grey")}


class Brightest:
    description = Description("boxes", LabelMap(("a",), (1,)), DATA, score_threshold=0.05)

    def __init__(self, ties_to=0, shift=0):
        self.ties_to, self.shift = ties_to, shift

    def predict(self, inputs):
        columns = inputs["images"][0].sum((0, 2))
        left = np.flatnonzero(columns == columns.max())[self.ties_to] + self.shift
        boxes = np.array([[left + np.array([0.0, 0, 9, 9]), np.zeros(4)]])
        scores = np.array([[0.9, 0]])
        return Found(boxes=boxes, scores=scores, labels=np.zeros((1, 2), int), valid=scores > 0)


def test_a_tie_that_the_scores_do_not_show_is_no_mismatch():
    result = compare(Brightest(), Brightest(ties_to=-1), PLAIN)
    assert result.verdict("fp32") == "passed" and result.grain and result.compared == 1


def test_an_export_that_agrees_is_checked_on_the_images_as_they_are():
    result = compare(Brightest(), Brightest(), PLAIN)
    assert result.verdict("fp32") == "passed" and not result.grain


def test_grain_does_not_hide_a_fault():
    assert compare(Brightest(), Brightest(shift=1), PLAIN).verdict("fp32") == "mismatch"


def test_the_blank_stays_blank():
    assert with_grain({BLANK: Image.new("RGB", (8, 8))}, seed=0)[BLANK].getbbox() is None
