"""Which suspects count as likely, and how the ranking's time grows."""

import time

import numpy as np
import pytest
from pycocotools import mask as mask_codec
from support.scenes import evaluator_of, index_of, result

from anydet.evaluation.box_pairs import overlapping
from anydet.evaluation.suspects import suspect_classes, suspect_objects


def crowded_image(folder, count, recall=1.0, junk=0.0, scores=(0.8, 1.0), spoilt=0):
    """Objects on a grid. The first `spoilt` have no label, and as many more the wrong class."""
    rng, side = np.random.default_rng(count), int(count**0.5) + 1
    objects, results = [], []
    for n in range(count):
        box, label = np.array([n % side * 50, n // side * 50, 20, 20]), n % 2
        if n >= spoilt:
            objects.append((1 - label if n < 2 * spoilt else label, box, False))
        if rng.random() < recall:
            results.append(result(1, label, box + rng.normal(0, 0.5, 4), rng.uniform(*scores)))
        if rng.random() < junk:
            results.append(result(1, label, box + np.array([25, 25, 0, 0]), rng.uniform(*scores)))
    index = index_of(folder, [objects], size=(50 * side, 50 * side))
    return index, evaluator_of(index, results).outputs


@pytest.mark.parametrize(
    "quality",
    [
        {"recall": 0.6, "junk": 0.4},
        {"recall": 1.0, "junk": 1.0, "scores": (0.15, 0.25)},
        {"recall": 0.0},
    ],
)
def test_a_weak_detector_makes_no_right_label_likely(tmp_path, quality):
    suspects = suspect_objects(*crowded_image(tmp_path, 300, **quality))
    assert suspects and not any(each.likely for each in suspects)
    assert "it agrees with" in suspects.reliability.weakness


def test_what_a_fair_detector_overlooks_is_not_likely_spurious(tmp_path):
    suspects = suspect_objects(*crowded_image(tmp_path, 300, recall=0.85))
    assert len(suspects) > 30 and not suspects.reliability.weakness
    assert not any(each.likely for each in suspects)


def test_a_good_detector_makes_the_errors_likely_and_not_its_own_junk(tmp_path):
    index, outputs = crowded_image(tmp_path, 300, spoilt=4)
    outputs[0] += [result(1, 0, (25 + 50 * n, 25, 20, 20), 0.2) for n in range(15)]
    likely = [each.kind for each in suspect_objects(index, outputs) if each.likely]
    assert sorted(likely) == ["misnamed"] * 4 + ["missing"] * 4


def classified(folder, truth, answers):
    index = index_of(folder, [[(int(label), (0, 0, 9, 9), False)] for label in truth])
    scores = np.random.default_rng(0).uniform(0.8, 1, len(truth)).tolist()
    pairs = enumerate(zip(np.array(answers).tolist(), scores, strict=True))
    return suspect_classes(index, {row: ([k, 1 - k], [p, 1 - p]) for row, (k, p) in pairs})


@pytest.mark.parametrize(("wrong", "likely"), [(4, 4), (40, 0)])
def test_a_classifiers_misses_are_likely_only_if_they_are_rare(tmp_path, wrong, likely):
    truth = np.arange(100) % 2
    suspects = classified(tmp_path, truth, truth ^ (np.arange(100) < wrong))
    assert sorted(each.row for each in suspects if each.likely) == list(range(likely))
    assert bool(suspects.reliability.weakness) == (not likely)


def test_a_constant_answer_and_a_handful_of_labels_prove_nothing(tmp_path):
    constant = classified(tmp_path, np.arange(100) < 5, [0] * 100)
    handful = classified(tmp_path / "few", [0, 1] * 6, [1, 1] + [0, 1] * 5)
    for suspects in (constant, handful):
        assert suspects.reliability.weakness and not any(each.likely for each in suspects)


def test_the_pairs_are_those_of_the_whole_matrix():
    rng = np.random.default_rng(0)
    first, second = (rng.uniform(1, (400, 400, 60, 60), (n, 4)) for n in (300, 200))
    second[:3, 2:], crowd = 300, np.arange(200) < 5
    pairs = overlapping(first, second, crowd, [(np.arange(300), np.arange(200))], 0.1)
    whole, ours = mask_codec.iou(first, second, crowd.astype(np.uint8)), np.zeros((300, 200))
    np.add.at(ours, pairs[:2], pairs.iou)
    assert np.array_equal(ours, whole * (whole >= 0.1))


def test_ten_times_the_objects_take_at_most_fifteen_times_as_long(tmp_path):
    def seconds(count):
        scene, times = crowded_image(tmp_path / str(count), count, 0.6, 0.4), []
        for _ in range(5):
            started = time.process_time()
            suspect_objects(*scene)
            times.append(time.process_time() - started)
        return min(times)

    assert seconds(3000) < 15 * seconds(300)
