"""The bootstrap, paired differences, thresholds, and a sweep's seeds."""

import json

import numpy as np
import pytest
from scipy import stats
from support.scenes import evaluator_of, index_of, random_scenes, result

from anydet.evaluation.bootstrap import draw_weights
from anydet.evaluation.comparison import paired_difference
from anydet.evaluation.thresholds import best_threshold
from anydet.sweeps.ledger import Trial
from anydet.sweeps.seed_groups import group_seeds


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_has_the_ap_that_pycocotools_gives_its_images(tmp_path, seed):
    images, results = random_scenes(np.random.default_rng(seed), 4 + 10 * seed, crowds=0.15)
    weights = draw_weights(range(len(images)), len(images))[:4]
    ours = evaluator_of(index_of(tmp_path, images), results).resampled("bbox/AP", weights)
    for n, counts in enumerate(weights):
        rows = np.repeat(np.arange(len(images)), counts).tolist()
        copies = [
            each | {"image_id": number}
            for number, row in enumerate(rows, 1)
            for each in results
            if each["image_id"] == row + 1
        ]
        index = index_of(tmp_path / str(n), [images[row] for row in rows])
        theirs = evaluator_of(index, copies, "pycocotools").score()
        assert ours.overall[n] == pytest.approx(theirs["bbox/AP"], abs=1e-6)
        by_class = [theirs[f"bbox/class_AP/{name}"] for name in "ab"]
        assert ours.by_class[n] == pytest.approx(np.array(by_class, float), abs=1e-6, nan_ok=True)


@pytest.mark.slow
def test_the_interval_covers_the_true_ap_about_as_often_as_it_says(tmp_path):
    rng, count, trials = np.random.default_rng(0), 20_000, 200
    images, results = random_scenes(rng, count)
    population = evaluator_of(index_of(tmp_path, images), results)
    truth, covered = population.score()["bbox/AP"], 0
    for rows in np.arange(count).reshape(trials, -1):
        index = population.index.select_images(rows)
        own = [
            each | {"image_id": n}
            for n, row in enumerate(rows, 1)
            for each in population.outputs[row]
        ]
        bounds = evaluator_of(index, own).intervals()
        covered += bounds["bbox/AP_low"] <= truth <= bounds["bbox/AP_high"]
    print(f"covered in {covered} of {trials}")
    assert 0.90 <= covered / trials <= 0.98


def test_pairing_shows_a_difference_that_two_intervals_would_hide(tmp_path):
    images, results = random_scenes(np.random.default_rng(1), 80)
    index = index_of(tmp_path, images)
    fewer = [each for n, each in enumerate(results) if n % 4 or each["category_id"] == 1]
    first, second = evaluator_of(index, fewer), evaluator_of(index, results)
    assert first.intervals()["bbox/AP_high"] > second.intervals()["bbox/AP_low"]
    overall, classes = paired_difference(first, second, "bbox/AP")
    assert overall.difference == pytest.approx(
        second.score()["bbox/AP"] - first.score()["bbox/AP"], abs=1e-6
    )
    verdicts = overall.verdict, classes["a"].verdict, classes["b"].verdict
    assert verdicts == ("better", "undecided", "better")
    assert paired_difference(second, first, "bbox/AP")[0].verdict == "worse"


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_has_a_clearly_better_f1(seed):
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.random(60).round(2))[::-1]
    hits = rng.random(60) < scores

    def f1(threshold):
        return 2 * hits[scores >= threshold].sum() / ((scores >= threshold).sum() + 40)

    assert f1(best_threshold(scores, hits, 40)) >= max(map(f1, scores)) - 0.03


def test_a_rare_class_takes_the_threshold_of_all(tmp_path):
    box, elsewhere = (10, 10, 50, 50), (200, 200, 50, 50)
    labels = [0] * 30 + [1] * 12 + [2] * 2
    index = index_of(tmp_path, [[(label, box, False)] for label in labels], names="abc")
    right, wrong = (0.9, 0.4, 0.2), (0.7, 0.2, 0.1)
    results = [result(n, k, box, right[k]) for n, k in enumerate(labels, 1)]
    results += [result(n, k, elsewhere, wrong[k]) for n, k in enumerate(labels, 1)]
    point = evaluator_of(index, results).operating_point()
    assert point.thresholds == pytest.approx([0.8, 0.3, 0.8])
    assert point.by_class.tolist() == [[30, 0, 0], [12, 0, 0], [0, 0, 2]]
    assert evaluator_of(index, results[len(labels) :]).operating_point() is None


def trials(**scores):
    return [
        Trial(
            f"{lr}{seed}",
            f"lr={lr} seed={seed}",
            {"lr": lr, "seed": str(seed)},
            "finished",
            x,
            "best/top1",
        )
        for lr, each in scores.items()
        for seed, x in enumerate(each)
    ]


@pytest.mark.parametrize("gap", [0.01, 0.04, 0.05, 0.2])
def test_seeds_are_grouped_and_told_apart_as_by_students_test(tmp_path, gap):
    high = [0.50, 0.52, 0.54]
    low = [score - gap for score in high]
    best, other = group_seeds(trials(low=low, high=high), tmp_path)
    assert (best.name, best.mean, best.spread) == (
        "lr=high",
        pytest.approx(0.52),
        pytest.approx(0.02),
    )
    assert other.like_the_best == (stats.ttest_ind(high, low).pvalue > 0.05)


def test_single_seeds_are_told_apart_by_the_best_ones_interval(tmp_path):
    (tmp_path / "a0").mkdir()
    (tmp_path / "a0/metrics.json").write_text(json.dumps({"best/top1_low": 0.85}))
    groups = group_seeds(trials(a=[0.9], b=[0.86], c=[0.8]), tmp_path)
    assert [group.like_the_best for group in groups] == [False, True, False]
