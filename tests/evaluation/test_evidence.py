"""Too few images, or copies of a few, give no verdict and no narrow interval."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support.scenes import evaluator_of, index_of, result

from anydet.datasets.splits.kinship import Kinship
from anydet.datasets.splits.near_duplicates import thumbnail
from anydet.evaluation.comparison import FEWEST_IMAGES, paired_difference
from anydet.evaluation.evaluator import related_groups

BOX = (20, 20, 60, 60)


def blind_and_perfect(index):
    found = zip(index.image_of_object.tolist(), index.labels.tolist(), strict=True)
    perfect = [result(row + 1, label, BOX, 0.9) for row, label in found]
    return evaluator_of(index, []), evaluator_of(index, perfect)


@pytest.mark.parametrize("count", [1, 2, FEWEST_IMAGES - 1, FEWEST_IMAGES])
def test_a_verdict_needs_enough_images_with_objects(tmp_path, count):
    index = index_of(tmp_path, [[(0, BOX, False)]] * count + [[]] * 30)
    overall, _ = paired_difference(*blind_and_perfect(index), "bbox/AP")
    assert (overall.difference, overall.unrelated_images) == (pytest.approx(1), count)
    assert overall.verdict == ("better" if count == FEWEST_IMAGES else "undecided")


def test_a_class_in_few_images_gets_no_verdict_of_its_own(tmp_path):
    index = index_of(tmp_path, [[(0, BOX, False)]] * 25 + [[(1, BOX, False)]] * 2)
    overall, classes = paired_difference(*blind_and_perfect(index), "bbox/AP")
    assert (overall.verdict, classes["a"].verdict) == ("better", "better")
    assert (classes["b"].verdict, classes["b"].low) == ("undecided", None)


def with_pictures(index, pictures):
    small = [np.frombuffer(thumbnail(Image.fromarray(each)), np.uint8) for each in pictures]
    return replace(index, thumbnails=np.stack(small))


def test_frames_of_three_scenes_are_three_images(tmp_path):
    rng = np.random.default_rng(0)
    scenes = rng.integers(0, 250, (3, 24, 24, 3), np.uint8)
    frames = scenes.repeat(10, 0) + rng.integers(0, 4, (30, 24, 24, 3), np.uint8)
    index = with_pictures(index_of(tmp_path, [[(0, BOX, False)]] * 30), frames)
    overall, _ = paired_difference(*blind_and_perfect(index), "bbox/AP")
    assert (overall.verdict, overall.unrelated_images) == ("undecided", 3)


def test_a_long_slow_video_is_not_one_image(tmp_path):
    scenes = np.random.default_rng(0).uniform(0, 255, (4, 24, 24, 3))
    frames = np.concatenate([np.linspace(*scenes[n : n + 2], 40) for n in range(3)])
    index = with_pictures(index_of(tmp_path, [[]] * 120), frames.astype(np.uint8))
    assert 10 < len(set(related_groups(Kinship(index)))) < 60


@pytest.mark.parametrize("count", [1, 6, 40])
def test_a_perfect_score_has_the_interval_of_so_many_successes(tmp_path, count):
    _, perfect = blind_and_perfect(index_of(tmp_path, [[(0, BOX, False)]] * count))
    low, high = stats.binomtest(count, count).proportion_ci()
    assert perfect.intervals() == pytest.approx({"bbox/AP_low": low, "bbox/AP_high": high})
