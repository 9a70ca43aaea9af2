"""Known tracks and crossings, from scripted detections at several frame rates."""

import math
from collections import Counter

import numpy as np
import pytest
import supervision as sv

from anydet_runtime.counting import CountRule
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.outputs.predicted import Moment, Predicted, Writer
from anydet_runtime.tracking.following import Following
from anydet_runtime.tracking.lines import Line, Sides, parse_lines
from anydet_runtime.tracking.video import Tracking

NAMES, SIZE = ("car", "van"), (480, 640)
RULE, GATE = CountRule((0.8, 0.8)), Line(320, 100, 320, 380)
rates = pytest.mark.parametrize("rate", [5, 30])


class Record(Writer):
    def __init__(self):
        self.frames, self.tracks, self.crossings = [], [], []
        self.add_track, self.add_crossing = self.tracks.append, self.crossings.append

    def add(self, predicted):
        self.frames.append(predicted)

    @property
    def ways(self):
        return [each.direction for each in self.crossings]


def thing(x, y=240, width=40, height=40, score=0.9, name="car", hidden=(0, 0)):
    """About a centre, and cut by the frame and by a pillar that spans `hidden`."""
    left, right = max(x - width / 2, 0), min(x + width / 2, SIZE[1])
    if hidden[0] <= left < hidden[1]:
        left = hidden[1]
    if hidden[0] < right <= hidden[1]:
        right = hidden[0]
    box = [left, y - height / 2, right - left, height]
    return [{"bbox": box, "score": score, "category_name": name}] if right - left > 3 else []


def follow(scene, seconds=4, rate=10, times=None, wanted=NAMES, live=False, jitter=1.0):
    record, rng = Record(), np.random.default_rng(0)
    following = Following([record], wanted, Tracking(NAMES, RULE, (GATE,), live))
    times = np.array(np.arange(0, seconds, 1 / rate) if times is None else times).tolist()
    for number, time in enumerate(times):
        results = sorted(scene(time), key=lambda each: -each["score"])
        for each in results:
            each["bbox"] = (each["bbox"] + rng.uniform(-jitter, jitter, 4)).tolist()
        boxes = sv.xywh_to_xyxy(np.reshape([each["bbox"] for each in results], (-1, 4)))
        labels = np.array([NAMES.index(each["category_name"]) for each in results], int)
        counted = RULE.counted(boxes, np.array([each["score"] for each in results]), labels)
        objects = [each for each, counts in zip(results, counted, strict=True) if counts]
        following.add(Predicted("a.mp4", Frame(None, number, time), results, objects, SIZE))
    record.before_closing = len(record.tracks), len(record.crossings)
    following.close()
    return record


@rates
def test_a_flicker_makes_no_object_and_a_miss_splits_none(rate):
    def scene(time):
        frame = round(time * rate)
        flickers = thing(100, 60) * (frame in (3, 4)) + thing(500, 420) * (frame % 9 == 0)
        return thing(20 + 150 * time) * (frame % 4 != 1) + flickers

    found = follow(scene, rate=rate)
    (track,) = found.tracks
    assert (track.id, track.first.number, found.ways) == (1, 0, ["right"])
    assert [each.frame.number for each in found.frames] == list(range(math.ceil(4 * rate)))
    assert sum(len(each.objects) for each in found.frames) == track.frames


@rates
@pytest.mark.parametrize("pillar", [(290, 350), (240, 400), (220, 460)])
def test_an_object_passes_behind_a_pillar_that_hides_the_line(rate, pillar):
    found = follow(lambda time: thing(20 + 150 * time, hidden=pillar), rate=rate)
    assert (len(found.tracks), found.ways) == (1, ["right"])


@rates
def test_two_that_pass_each_other_keep_their_ids(rate):
    def scene(time):
        return thing(20 + 150 * time) + thing(620 - 150 * time, 244, name="van", score=0.85)

    found = follow(scene, rate=rate)
    assert sorted((x.class_name, x.direction) for x in found.crossings) == [
        ("car", "right"),
        ("van", "left"),
    ]
    assert len(found.tracks) == 2


@rates
def test_a_conveyor_counts_each_piece_once(rate):
    def scene(time):
        places = [(120 * time - 70 * n - 30, 200 + 45 * (n % 2)) for n in range(8)]
        return [each for x, y in places for each in thing(x, y)]

    found = follow(scene, 10, rate)
    assert len(found.tracks) == 8 and found.ways == ["right"] * 8


@rates
def test_one_that_leaves_is_not_the_next_that_comes_in_there(rate):
    def scene(time):
        return thing(400 + 200 * time) + thing(660 - 200 * (time - 2)) * (time > 2)

    assert len(follow(scene, rate=rate).tracks) == 2


@pytest.mark.parametrize("rate", [12.5, 30])
def test_small_objects_that_move_four_times_their_size_a_frame(rate):
    def scene(time):
        x = 10 + 32 * round(time * rate)
        return thing(x, 150, 8, 8) + thing(640 - x, 300, 8, 8)

    found = follow(scene, 1.5, rate, jitter=0.5)
    assert len(found.tracks) == 2 and sorted(found.ways) == ["left", "right"]


def test_weak_detections_continue_an_object_but_make_none():
    def scene(time):
        score = 0.9 if time < 0.5 or time > 3.5 else 0.5
        return thing(20 + 150 * time, 240 + 80 * math.sin(2 * time), score=score) + thing(
            500, 60, score=0.7
        )

    (track,) = follow(scene).tracks
    assert track.frames == 40


def test_the_class_comes_by_vote_and_decides_whether_an_object_is_wanted():
    def scene(time):
        name, other = NAMES if round(time * 10) % 3 else NAMES[::-1]
        x = 20 + 150 * time
        return thing(x, name=name, score=0.9 + time / 100) + thing(x + 2, name=other, score=0.85)

    (track,), vans = follow(scene, wanted=["car"]).tracks, follow(scene, wanted=["van"])
    assert (track.best["category_name"], track.frames) == ("car", 40)
    assert track.best_moment.number == 38  # the next is a van's
    assert not vans.tracks and not vans.crossings


@rates
def test_a_second_box_on_an_object_is_no_second_object(rate):
    def scene(time):
        x = 20 + 150 * time
        return thing(x) + thing(x, 246, height=62, name="van", score=0.85) * (1 < time < 3)

    found = follow(scene, rate=rate)
    assert (len(found.tracks), found.ways) == (1, ["right"])


def test_the_best_frame_shows_all_of_the_object():
    (track,) = follow(lambda time: thing(150 * time, score=0.99 - time / 100), jitter=0).tracks
    assert (track.best_moment.number, track.best["bbox"][2]) == (2, 40)


@rates
@pytest.mark.parametrize(
    ("way", "crossings"),
    [
        ([200, 330, 310, 330, 310, 330, 440], ["right"]),  # wavers
        ([200, 330, 310, 330, 200], []),  # and turns back
        ([200, 420, 200], ["right", "left"]),
        ([200, 420, 200, 420], ["right", "left", "right"]),
        ([319, 321, 319, 321], []),  # stands on it
        ([200, 330], ["right"]),  # the video ends with its centre just past
        ([315, 600], ["right"]),  # before its track is confirmed
    ],
)
def test_crossings(rate, way, crossings):
    times = np.linspace(0, 3.8, len(way))
    found = follow(lambda time: thing(np.interp(time, times, way)), rate=rate)
    assert (len(found.tracks), found.ways) == (1, crossings)


def test_going_round_the_end_of_a_line_is_no_crossing():
    def scene(time):  # to the right above its end, and back through it
        turns = [0, 1.5, 2.5, 4]
        return thing(
            np.interp(time, turns, [200, 440, 440, 200]), np.interp(time, turns, [60, 60, 200, 200])
        )

    assert follow(scene).ways == ["left"]


def test_uneven_times_and_a_break():
    rng = np.random.default_rng(1)
    times = np.cumsum(rng.choice([0.04, 0.08, 0.4], 40))
    times[20:] += 60
    found = follow(lambda time: thing(100, 60) + thing(20 + 60 * time), times=times, jitter=0)
    assert sorted(each.frames for each in found.tracks) == [20, 40]


def test_frames_that_are_seconds_apart_and_times_that_jump_back():
    assert len(follow(lambda time: thing(100 + 3 * time) * (time != 8), 20, 1 / 4).tracks) == 1
    assert len(follow(lambda _: thing(100), times=[0, 0.1, 0.2, 0, 0.1, 0.1, 0.2]).tracks) == 1


def test_rows_come_as_objects_go_and_a_cameras_crossings_at_once():
    def scene(time):
        return thing(20 + 400 * time) + thing(min(20 + 150 * time, 500), 320)

    assert follow(scene, 6).before_closing == (1, 1)
    assert follow(scene, 6, live=True).before_closing == (1, 2)


def test_crossings_of_random_lines_agree_with_supervision():
    rng, total = np.random.default_rng(0), 0
    for _ in range(30):
        line = Line(*rng.integers(100, 380, 4).tolist())
        zone = sv.LineZone(sv.Point(*line[:2]), sv.Point(*line[2:]), [sv.Position.CENTER])
        sides, ours = Sides(line, SIZE), Counter()
        # Square to the line, from far off: that oracle looks at where a box is, not at its way.
        start = np.add(line[:2], rng.uniform(-0.5, 1.5) * np.subtract(line[2:], line[:2]))
        for number, far in enumerate(rng.choice([-90, -50, 50, 90], 8)):
            x, y = (start + far * np.array(line.normal)).tolist()
            corners = np.array([[x - 5, y - 5, x + 5, y + 5]])
            zone.trigger(sv.Detections(corners, tracker_id=np.array([1])))
            if passage := sides.move([x - 5, y - 5, 10, 10], Moment(number, number)):
                ours[passage.direction] += 1
                assert passage.direction == line.directions[int(far > 0)]
        total += ours.total()
        assert sorted(ours[way] for way in line.directions) == sorted(
            (zone.in_count, zone.out_count)
        )
    assert total > 30


@pytest.mark.parametrize(
    ("ends", "ways", "normal"),
    [((0, 5, 9, 5), ("up", "down"), (0, 1)), ((5, 0, 5, 9), ("left", "right"), (1, 0))],
)
def test_directions_do_not_depend_on_which_end_comes_first(ends, ways, normal):
    for line in (Line(*ends), Line(*ends[2:], *ends[:2])):
        assert (line.directions, line.normal) == (ways, normal)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("0,1,2,3", "no list of lines"),
        ([0, 216, 768, 216], "brackets around each"),
        ([[0, 216, 768]], "not four numbers"),
        ([[0, 216, "a", 216]], "not four numbers"),
        ([[0, 216, math.nan, 216]], "not four numbers"),
        ([[[0, 1], [2, 3]]], "not four numbers"),
        ([[0, 0.5, 1, 0.5]], "under 2 pixels"),
    ],
)
def test_malformed_lines(given, words):
    with pytest.raises(UserError, match=words):
        parse_lines(given)
