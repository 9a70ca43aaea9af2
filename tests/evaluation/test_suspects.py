"""Planted label errors, and the pictures of predictions."""

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_codec
from support.scenes import evaluator_of, index_of, result

from anydet.evaluation.coco_scores import BBOX
from anydet.evaluation.outlines import as_one_polygon, polygons_of
from anydet.evaluation.suspects import suspect_classes, suspect_objects
from anydet.reports.side_by_side import _predicted_marks
from anydet_runtime.pictures.drawing import Mark, draw

LEFT, RIGHT = (20, 20, 60, 60), (200, 200, 60, 60)


def test_each_kind_of_error_is_named_once_and_ranks_above_every_right_label(tmp_path):
    images = [[(0, LEFT, False), (1, RIGHT, False)] for _ in range(30)]
    results = [result(n, k, box, 0.9) for n in range(1, 31) for k, box in enumerate((LEFT, RIGHT))]
    del images[0][0]
    images[1].append((0, (300, 20, 50, 50), False))
    images[2][0] = 0, (45, 30, 60, 60), False
    images[3].append((0, (21, 20, 60, 60), False))
    images[4][0] = 1, LEFT, False
    images[5][0] = 0, (0, 0, 150, 150), True  # a crowd accounts for what lies in it
    index = index_of(tmp_path, images)
    suspects = suspect_objects(index, evaluator_of(index, results).outputs)
    kinds = ["missing", "spurious", "misplaced", "duplicated", "misnamed"]
    assert sorted((each.row, each.kind) for each in suspects[:5]) == list(enumerate(kinds))
    assert suspects[4].score > 0.6 and all(each.score < 0.2 for each in suspects[5:])


def test_a_classifiers_suspects_rank_by_the_lead_of_another_class(tmp_path):
    index = index_of(tmp_path, [[(0, LEFT, False)]] * 3)
    outputs = {0: ([0, 1], [0.99, 0.01]), 1: ([1, 0], [0.6, 0.4]), 2: ([1, 0], [0.9, 0.1])}
    assert [(s.row, s.label) for s in suspect_classes(index, outputs)] == [(2, 1), (1, 1)]


def test_pictures_mark_false_and_missed_objects(tmp_path):
    index = index_of(tmp_path, [[(0, LEFT, False), (1, RIGHT, False)]])
    results = [result(1, 0, LEFT, 0.9), result(1, 0, RIGHT, 0.8), result(1, 1, RIGHT, 0.2)]
    marks = _predicted_marks(index, 0, results, [0.5, 0.5], BBOX)
    assert [mark.text for mark in marks] == ["false: a 0.80", "missed: b", "a 0.90"]


def encoded(pixels):
    mask = mask_codec.encode(np.asfortranarray(pixels, np.uint8))
    return mask | {"counts": mask["counts"].decode()}


def test_touching_objects_of_one_class_share_a_colour_have_outlines_and_no_labels_in_a_crowd():
    marks = []
    for n in range(64):
        pixels, (y, x) = np.zeros((320, 320), bool), 16 * np.array(divmod(n, 8))
        pixels[y : y + 16, x : x + 16] = True
        marks.append(Mark((x, y, 16, 16), 0, "cell 0.99", {"segmentation": encoded(pixels)}))
    picture = np.array(draw(Image.new("RGB", (320, 320)), marks), int)
    centres, edges = picture[8:128:16, 8:128:16], picture[8:128:16, :128:16]
    assert centres.any() and (centres == centres[0, 0]).all()
    assert (edges.sum(2) > 2 * centres.sum(2)).all() and not picture[130:].any()


@pytest.mark.parametrize("seed", range(25))
def test_outlines_give_their_mask_back(seed):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:120, :200]
    pixels = np.zeros((120, 200), bool)
    for left in (0, 100)[: 1 + seed % 2]:
        (cy, cx), (a, b) = rng.uniform((0, 30), (120, 70)), rng.uniform(3, 28, 2)
        pixels |= ((y - cy) / a) ** 2 + ((x - left - cx) / b) ** 2 < 1
    parts = polygons_of(mask := encoded(pixels))
    assert len(parts) == 1 + seed % 2 and max(map(len, parts)) < 80
    for polygons in (parts, [as_one_polygon(parts)]):
        drawn = mask_codec.merge(mask_codec.frPyObjects([p.ravel() for p in polygons], 120, 200))
        assert mask_codec.iou([drawn], [mask], [0])[0, 0] > 0.9
