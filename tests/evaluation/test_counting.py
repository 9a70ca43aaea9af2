"""One object counts once, thresholds need enough images, and a count's errors are recorded."""

import numpy as np
import pytest
import torch
from support.scenes import evaluator_of, index_of, result
from torchvision.ops import box_iou, nms

from anydet_runtime.counting import CountRule, overlaps_of

CAR, VAN, RIDER, BICYCLE = range(4)


def random_detections(seed, count=2500):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(-20, 200, (count, 2))
    return np.hstack((starts, starts + rng.uniform(8, 40, (count, 2)))), rng


def test_overlaps_are_those_of_the_whole_matrix():
    boxes, rng = random_detections(0)
    rows = rng.integers(3, size=len(boxes))
    ious = box_iou(*[torch.from_numpy(boxes)] * 2).numpy()
    expected = np.triu(ious > 0.25, 1) & (rows[:, None] == rows)
    found = overlaps_of(boxes, rows)
    assert sorted(zip(*found[:2], strict=True)) == list(zip(*expected.nonzero(), strict=True))
    assert len(found.ious) > 1000 and found.ious == pytest.approx(ious[found[:2]], abs=1e-5)


def test_with_a_class_each_what_counts_is_what_nms_keeps():
    boxes, _ = random_detections(1)
    scores, labels = np.linspace(1, 0, len(boxes)), np.arange(len(boxes))
    kept = nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.7).numpy()
    counted = CountRule((0.3,) * len(boxes)).counted(boxes, scores, labels)
    assert counted.nonzero()[0].tolist() == kept[scores[kept] >= 0.3].tolist()


def test_validation_tells_classes_that_look_alike_from_those_that_overlap(tmp_path):
    car, as_van = (10, 10, 50, 50), (10, 10, 50, 30)  # an IoU of 0.6
    rider, bicycle = (200, 200, 50, 50), (200, 205, 50, 45)  # and of 0.9
    scene = [(CAR, car, False), (RIDER, rider, False), (BICYCLE, bicycle, False)]
    index = index_of(tmp_path, [scene] * 12, names="cvrb")
    said = [(CAR, car, 0.9), (VAN, as_van, 0.85), (RIDER, rider, 0.8), (BICYCLE, bicycle, 0.7)]
    results = [result(n, *each) for n in range(1, 13) for each in said]
    point = evaluator_of(index, results).operating_point()
    assert point.rule.same_object_ious == ((CAR, VAN, 0.5), (RIDER, BICYCLE, 1.0))
    assert (point.record.counted, point.record.objects, point.record.error_per_image) == (36, 36, 0)
    labels, boxes, scores = map(np.array, zip(*said, strict=True))
    boxes[:, 2:] += boxes[:, :2]
    assert point.rule.counted(boxes, scores, labels).tolist() == [True, False, True, True]


@pytest.mark.parametrize("objects_cross", [False, True])
def test_boxes_that_overlap_little_are_one_object_unless_objects_do(tmp_path, objects_cross):
    wide, tall, other = (10, 25, 60, 30), (25, 10, 30, 60), (200, 200, 50, 50)  # an IoU of 1/3
    images = [[(0, wide, False), (0, other, False)] for _ in range(12)]
    images[0] += [(0, tall, False)] * objects_cross
    said = (wide, 0.9), (tall, 0.8), (other, 0.7)
    results = [result(n, 0, *each) for n in range(1, 13) for each in said]
    point = evaluator_of(index_of(tmp_path, images), results).operating_point()
    assert point.rule.same_object_ious == (() if objects_cross else ((0, 0, 0.25),))
    assert point.record.counted == (36 if objects_cross else 24)


def test_a_wrong_class_does_not_lower_the_count(tmp_path):
    """The model calls all objects cars first, and is a little surer of those that are."""
    box, truth = (10, 10, 50, 50), [CAR, VAN] * 12
    index = index_of(tmp_path, [[(label, box, False)] for label in truth])
    results = [result(n, CAR, box, (0.56, 0.54)[k]) for n, k in enumerate(truth, 1)]
    results += [result(n, VAN, box, (0.44, 0.46)[k]) for n, k in enumerate(truth, 1)]
    point = evaluator_of(index, results).operating_point()
    assert point.record.counted == 24 and point.by_class.tolist() == [[12, 12, 0], [0, 0, 12]]


def test_many_objects_in_two_images_give_a_class_no_threshold_of_its_own(tmp_path):
    row = [(20 * n, 10, 15, 15) for n in range(15)]
    images = [[(0, box, False) for box in row[:4]]] * 20 + [[(1, box, False) for box in row]] * 2
    results = []
    for n, objects in enumerate(images, 1):
        results += [result(n, label, box, (0.6, 0.98)[label]) for label, box, _ in objects]
        results.append(result(n, objects[0][0], (300, 300, 15, 15), (0.2, 0.94)[objects[0][0]]))
    point = evaluator_of(index_of(tmp_path, images), results).operating_point()
    assert point.thresholds == pytest.approx([0.4, 0.4])
    assert point.threshold_images.tolist() == [20, 22]


def test_a_model_that_misses_objects_has_its_bias_and_its_error_recorded(tmp_path):
    row = [(20 * n, 10, 15, 15) for n in range(5)]
    index = index_of(tmp_path, [[(0, box, False) for box in row]] * 10)
    results = [result(n, 0, box, 0.98) for n in range(1, 11) for box in row[: 3 + n % 2]]
    point = evaluator_of(index, results).operating_point()
    assert point.record.describe() == (
        "counted 35 of 50 objects in 10 validation images: a bias of -30%, and an error of 1.5 "
        "per image"
    )
    assert point.thresholds[0] == pytest.approx(0.49)  # nothing false argues for a higher one
