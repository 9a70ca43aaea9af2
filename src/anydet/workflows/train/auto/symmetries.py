"""The flips and turns that `experiment=auto` takes the labels to allow."""

import re

import numpy as np

from anydet.datasets.index import Index
from anydet.workflows.train.auto.choices import Choices

_MIRRORED_NAMES = re.compile(r"left|right|clockwise|^[bdpq]$", re.IGNORECASE)
_FEWEST_DIRECTIONS = 20
_MOST_AGREEMENT = 0.45  # the length of a mean of unit vectors; 20 random ones give about 0.2
_TURNS = {"augment.vflip": 0.5, "augment.rot90": 0.5}


def _has_no_upright(train: Index) -> bool:
    """Whether the images look as if taken from above: no long axis, and no perspective."""
    boxes = train.boxes
    ratios = np.log(boxes[:, 3] / boxes[:, 2])
    medians = [np.median(ratios[train.labels == label]) for label in np.unique(train.labels)]
    lows = (boxes[:, 1] + boxes[:, 3] / 2) / train.sizes[train.image_of_object, 0]
    sides = np.log(boxes[:, 2:].prod(1))
    if len(boxes) < 50 or len(boxes) < 3 * len(train) or not lows.std() or not sides.std():
        return False
    return bool(np.abs(medians).max() < 0.2 and abs(np.corrcoef(lows, sides)[0, 1]) < 0.2)


def _points_face_every_way(train: Index) -> bool:
    """Whether no keypoint of any class keeps to one direction, or one axis, from its commonest.

    Feet are below a head, and a fish's tail is to its left or right.
    """
    objects, points = train.labelled_points()
    places = np.full((len(train.labels), len(train.classes.skeleton or ())), np.nan, complex)
    places[objects, points[:, 0].astype(int)] = points[:, 1] + 1j * points[:, 2]
    agreements = []
    for label in np.unique(train.labels[objects]):
        own = places[train.labels == label]
        for arrows in (own - own[:, [np.isnan(own).sum(0).argmin()]]).T:
            angles = np.angle(arrows[abs(arrows) > 0])
            if len(angles) >= _FEWEST_DIRECTIONS:
                agreements += [abs(np.exp(1j * turns * angles).mean()) for turns in (1, 2)]
    return max(agreements, default=1) < _MOST_AGREEMENT


def choose_symmetries(choices: Choices, train: Index) -> None:
    """The flips and turns that leave the labels true."""
    if mirrored := [name for name in train.classes.names if _MIRRORED_NAMES.search(name)]:
        choices.choose(f"a mirror may change the class {mirrored[0]}", {"augment.hflip": 0.0})
    elif not train.has_boxes or choices.is_given("augment.hflip"):
        return
    elif train.has_keypoints.any():
        if _points_face_every_way(train):
            choices.choose("the keypoints show that objects lie in every direction", _TURNS)
    elif _has_no_upright(train):
        choices.choose(
            "objects are as wide as tall, and as large at the top as at the bottom, as if seen "
            "from above; set both to 0 if their direction matters",
            _TURNS,
        )
