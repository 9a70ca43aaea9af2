"""The order in which a few images stand for all."""

import numpy as np
from PIL import Image
from support.photos import photo

from anydet.datasets.splits.near_duplicates import look_alike, thumbnail, without_repeats
from anydet.deploy.prelabels.label_order import labelling_order
from anydet.deploy.prelabels.variety import by_variety


def scenes_of(sizes, noise=0.03):
    """Unit vectors around a centre for each scene, and each one's scene."""
    rng, scene = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    points = rng.normal(size=(len(sizes), 64))[scene] / 8 + rng.normal(0, noise, (len(scene), 64))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32), scene


def test_each_scene_comes_before_any_second_image_and_before_strays():
    features, scene = scenes_of([300, 60, 20, 20, 10, 1, 1])
    order = by_variety(features, np.ones(len(scene)))
    assert sorted(scene[order[:5]]) == [0, 1, 2, 3, 4]
    assert sorted(order) == list(range(len(scene)))


def test_labelled_scenes_wait_and_copies_are_left_out():
    features, scene = scenes_of([30, 30, 30])
    rows = np.r_[0, 30, :90, 60:90]  # two labelled images, then all, then the last scene again
    order = by_variety(features[rows], np.ones(len(rows)), labelled=2)
    assert scene[rows[order[0]]] == 2
    assert sorted(rows[order]) == sorted(set(range(90)) - {0, 30})


def test_a_doubtful_scene_gets_more_images():
    features, scene = scenes_of([100, 100])
    for doubtful in (0, 1):
        order = by_variety(features, np.where(scene == doubtful, 3, 1))
        assert (scene[order[:20]] == doubtful).sum() > 12


def thumbnails_of(images):
    return np.stack([np.frombuffer(thumbnail(image), np.uint8) for image in images])


def test_a_long_pan_keeps_no_two_views_that_look_alike():
    strip = Image.fromarray(np.concatenate([photo(n) for n in range(8)], 1))
    views = thumbnails_of(strip.crop((x, 0, x + 64, 48)) for x in range(400))
    order = np.random.default_rng(0).permutation(np.arange(20, 400))
    expected = list(range(20))
    for row in order:
        if not look_alike(views[expected], views[[row] * len(expected)]).any():
            expected.append(row)
    assert list(without_repeats(views, order, known=20)) == expected[20:]
    assert 20 < len(expected) < 200


def test_prelabels_start_with_every_kind_of_scene_although_one_has_all_the_doubt():
    kinds = np.arange(4).repeat([60, 5, 5, 5])
    images = [Image.blend(photo(kind), photo(10 + n), 0.3) for n, kind in enumerate(kinds)]
    order = labelling_order((kinds == 0) * 1.0, np.zeros(len(kinds), bool), thumbnails_of(images))
    assert set(kinds[order[:20]]) == {0, 1, 2, 3} and kinds[order[0]] == 0
    assert sorted(order) == list(range(len(kinds)))
