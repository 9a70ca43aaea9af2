"""The AP of one set of classes on the objects of another."""

import numpy as np
import pytest
import torch
from support.scenes import evaluator_of, index_of, random_scenes

from anydet.evaluation.class_pairs import ClassPairs
from anydet.structures import Detections, Targets


def slots(boxes, labels):
    corners = torch.tensor(np.reshape(boxes, (1, -1, 2, 2)).cumsum(2)).flatten(2).float()
    return corners, torch.tensor([labels]).long(), torch.ones(1, len(labels), dtype=torch.bool)


def test_each_pair_scores_as_in_coco_whatever_its_numbers(tmp_path):
    images, results = random_scenes(np.random.default_rng(0), 60)
    theirs, pairs = {1: 7, 2: 0}, ClassPairs(2)
    for number, objects in enumerate(images, 1):
        own = [each for each in results if each["image_id"] == number]
        boxes, labels, valid = slots(
            [each["bbox"] for each in own], [theirs[each["category_id"]] for each in own]
        )
        found = Detections(boxes, torch.tensor([[each["score"] for each in own]]), labels, valid)
        truth = slots([box for _, box, _ in objects], [label for label, *_ in objects])
        pairs.add(found, Targets(*truth, torch.zeros(1)))
    coco = evaluator_of(index_of(tmp_path, images), results, "pycocotools").score()
    for label, name in enumerate("ab"):
        aps = pairs.average_precisions(label)
        assert max(aps, key=aps.get) == theirs[label + 1]
        # COCO samples the curve at 101 points.
        assert max(aps.values()) == pytest.approx(coco[f"bbox/class_AP/{name}"], abs=0.005)
    assert pairs.recall() == pytest.approx(coco["bbox/AR100"], abs=0.005)
