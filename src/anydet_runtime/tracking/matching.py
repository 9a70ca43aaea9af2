"""Which box continues which track: ByteTrack from the `trackers` package, with our similarity.

Importing this module needs that package.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from supervision import Detections, box_iou_batch
from trackers import BaseIoU, ByteTrackTracker

from ..structures import Size

# The Kalman filter's noise is given for a step of a tenth of a second. With true times, it then
# averages a speed over about a third of a second at any frame rate, which carries a hidden object.
_FILTER_RATE = 10
_NEVER = 10**9  # when the library drops a track; the caller does
_UNKNOWN_SPEED = np.diag([1.0] * 4 + [1e4] * 4)  # so that a track's second box sets its speed
_LEAST_IOU = 0.2
_NEARBY = 0.01  # the most that a box gets for being near, so that any overlap wins
_TOP_SPEED = 2  # of an object that has been seen once, in pictures a second
_LONGEST_REACH = 0.25  # of the picture
_SIZE_HALF_LIFE = 1  # in seconds


@dataclass
class _Seen:
    """What a track's filter does not keep."""

    box: np.ndarray  # its last, as corners
    size: np.ndarray  # its recent largest width and height: an obstacle cuts the last boxes
    time: float
    once: bool = True


class _Similarity(BaseIoU):
    """Overlap, and failing that nearness, which finds fast objects and those that reappear."""

    def __init__(self, matcher: "Matcher") -> None:
        self._matcher = matcher

    def _compute(self, boxes_1: np.ndarray, boxes_2: np.ndarray) -> np.ndarray:
        return self._matcher.similarity(boxes_1, boxes_2)


class Matcher:
    """The tracker of one video, whose frames have `size`. It knows no classes."""

    def __init__(self, size: Size) -> None:
        self._frame, self._keys = np.array(size[::-1]), count()
        self._tracker = ByteTrackTracker(
            lost_track_buffer=_NEVER,
            frame_rate=_FILTER_RATE,
            track_activation_threshold=1,
            high_conf_det_threshold=1,
            minimum_iou_threshold=1e-6,
            iou=_Similarity(self),
        )
        self._seen: dict[int, _Seen] = {}
        self._time, self._strong = 0.0, set[bytes]()
        self._confirmed: Collection[int] = ()

    def similarity(self, predicted: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """[T, D] for some tracks' `predicted` boxes and some detections; 0 where none may match."""
        by_box = {each.get_state_bbox().tobytes(): each for each in self._tracker.tracks}
        tracks = [by_box[box.tobytes()] for box in predicted]
        seen = [self._seen[each.tracker_id] for each in tracks]
        last, usual = np.array([x.box for x in seen]), np.array([x.size for x in seen])
        missed = np.array([each.time_since_update > 1 for each in tracks])
        centres = (predicted[:, :2] + predicted[:, 2:]) / 2
        halves = np.where(missed[:, None], usual, last[:, 2:] - last[:, :2]) / 2
        outside = ((centres < 0) | (centres > self._frame)).any(1)
        has_left = outside & ((last[:, :2] < 2) | (last[:, 2:] > self._frame - 2)).any(1)

        ahead = box_iou_batch(np.hstack((centres - halves, centres + halves)), boxes)
        behind = box_iou_batch(last, boxes) * ~has_left[:, None]  # it may have stopped or turned
        result = np.maximum(ahead * (ahead >= _LEAST_IOU), 0.3 * behind * (behind >= _LEAST_IOU))
        result[missed & has_left] *= ahead[missed & has_left] >= 2 * _LEAST_IOU
        if boxes[0].tobytes() in self._strong:  # ByteTrack's first stage
            near = self._nearness(seen, centres, missed, boxes) * ~outside[:, None]
            result = np.maximum(result, _NEARBY * near)
        # A box goes to the track that is surest, so that a stray one cannot take an object over.
        confirmed = np.array([each.tracker_id in self._confirmed for each in tracks])
        return result * (np.where(confirmed, 1, 0.5) * np.where(missed, 0.7, 1))[:, None]

    def _nearness(
        self, seen: list[_Seen], centres: np.ndarray, missed: np.ndarray, boxes: np.ndarray
    ) -> np.ndarray:
        """[T, D] 1 at a track's predicted centre, and 0 beyond its reach or for another size."""
        last, usual = np.array([x.box for x in seen]), np.array([x.size for x in seen])
        ways = centres - (last[:, :2] + last[:, 2:]) / 2
        lengths, longest = np.hypot(*ways.T), _LONGEST_REACH * self._frame.max()
        forward = np.where(lengths[:, None] > 0, ways / np.maximum(lengths, 1e-9)[:, None], (1, 0))
        sideways = forward[:, ::-1] * (1, -1)
        # Beyond its size, a hidden object may be off along its way, and others in any direction.
        blind = [_TOP_SPEED * self._frame.max() * (self._time - x.time) * x.once for x in seen]
        along = np.minimum(np.where(missed, lengths, 2 * lengths) + blind, longest)
        across = np.minimum(np.where(missed, lengths / 4, 2 * lengths) + blind, longest)
        offsets = (boxes[:, :2] + boxes[:, 2:]) / 2 - centres[:, None]
        shares = [
            (offsets * axis[:, None]).sum(2) / (reach + part * np.hypot(*(usual * axis).T))[:, None]
            for axis, reach, part in ((forward, along, 1), (sideways, across, 0.6))
        ]
        ratios = ((boxes[:, 2:] - boxes[:, :2]) / usual[:, None]).max(2)  # a sliver keeps one side
        return (1 - np.hypot(*shares)).clip(min=0) * (ratios > 1 / 2) * (ratios < 2)

    def match(
        self, boxes: np.ndarray, strong: np.ndarray, time: float, confirmed: Collection[int]
    ) -> dict[int, int]:
        """The key of a track for each box that has one, by the box's number.

        Args:
            boxes: float64 [D, 4] corners, with an area
            strong: bool [D], those that may begin a track. The others may only continue one
            time: in seconds, later than in the last call
            confirmed: the keys of the tracks that are known to be objects
        """
        self._time, self._confirmed = time, confirmed
        self._strong = {box.tobytes() for box in boxes[strong]}
        given = Detections(boxes, confidence=strong.astype(float), class_id=np.arange(len(boxes)))
        found: Any = self._tracker.update(given, timestamp=time)
        pairs = list(zip(found.class_id.tolist(), found.tracker_id.tolist(), strict=True))
        keys = {n: key for n, key in pairs if key >= 0}
        for n, key in keys.items():
            before, size = self._seen[key], boxes[n, 2:] - boxes[n, :2]
            faded = before.size * 0.5 ** ((time - before.time) / _SIZE_HALF_LIFE)
            self._seen[key] = _Seen(boxes[n], np.maximum(size, faded), time, once=False)
        # A new track gets its key at once. The library would wait, and drop it at its first miss.
        begun = [each for each in self._tracker.tracks if each.tracker_id < 0]
        for n, track in zip((n for n, key in pairs if key < 0 and strong[n]), begun, strict=True):
            keys[n] = track.tracker_id = next(self._keys)
            track.state_estimator.set_kf_covariances(state_covariance=_UNKNOWN_SPEED)
            self._seen[keys[n]] = _Seen(boxes[n], boxes[n, 2:] - boxes[n, :2], time)
        return keys

    def drop(self, key: int) -> None:
        """Forget a track."""
        del self._seen[key]
        self._tracker.tracks = [each for each in self._tracker.tracks if each.tracker_id != key]
