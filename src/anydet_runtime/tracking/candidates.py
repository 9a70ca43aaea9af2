"""What is known of one track while it lasts, and the rules for its start and its end."""

import math
from collections import Counter, deque
from collections.abc import Sequence

from ..outputs.coco_results import Result
from ..outputs.predicted import Crossing, Moment, Track
from ..structures import Size
from .lines import Line, Passage, Point, Sides

_PROOF_SECONDS = 0.2  # for which a track must reach its threshold to be an object
_MOST_PROOFS = 6  # frames, however fast they come
_TRIAL = 4  # it has so many times the frames for that
_SPARSE_STEP = 0.3  # in seconds; with frames so far apart, two do for three
_LOST_SECONDS, _LOST_FRAMES = 2.0, 3  # an object is gone when it has been missed for both
_TRAIL_SECONDS = 2.0
_BORDER = 0.005  # of the frame; a box so near its edge may be cut by it


def proofs_needed(step: float) -> int:
    """In how many frames a track must count to be an object, if they are `step` seconds apart."""
    if step >= _SPARSE_STEP:
        return 2
    return min(max(3, math.ceil(_PROOF_SECONDS / step - 0.1)), _MOST_PROOFS)


class Candidate:
    """A track, which is an object once it has an `id`."""

    def __init__(self, name: str, first: Moment, size: Size, lines: Sequence[Line]) -> None:
        self.id: int | None = None
        self.trail = deque[tuple[float, Point]]()  # its recent centres, with their clocks
        self.passages: list[tuple[int, Passage]] = []  # not yet taken, with their lines' numbers
        self._name, self._size, self._first, self._last = name, size, first, first
        self._sides = [Sides(line, size) for line in lines]
        self._votes = Counter[str]()
        self._best: dict[str, tuple[tuple[bool, float], Moment, Result]] = {}  # by class
        self._proofs = deque[int](maxlen=_MOST_PROOFS)  # the last turns in which it has counted
        self._frames = self._turn = 0

    @property
    def class_name(self) -> str:
        """The class with the highest sum of scores so far."""
        return self._votes.most_common(1)[0][0]

    def _is_whole(self, box: Sequence[float]) -> bool:
        (x, y, width, height), (rows, columns) = box, self._size
        return min(x, y, columns - x - width, rows - y - height) > _BORDER * max(self._size)

    def see(self, entry: Result, counts: bool, moment: Moment, turn: int, clock: float) -> None:
        """Take its detection in the `turn`th frame to be tracked. One that `counts` has a vote."""
        box, name = entry["bbox"], entry["category_name"]
        self._last, self._turn, self._frames = moment, turn, self._frames + 1
        self.trail.append((clock, (box[0] + box[2] / 2, box[1] + box[3] / 2)))
        while self.trail[0][0] < clock - _TRAIL_SECONDS:
            self.trail.popleft()
        self._note([sides.move(box, moment) for sides in self._sides])
        if counts:
            self._proofs.append(turn)
            self._votes[name] += entry["score"]
            rank = self._is_whole(box), entry["score"]
            if name not in self._best or rank > self._best[name][0]:
                self._best[name] = rank, moment, entry

    def _note(self, passages: Sequence[Passage | None]) -> None:
        self.passages += [(n, passage) for n, passage in enumerate(passages, 1) if passage]

    def is_proven(self, turn: int, needed: int) -> bool:
        """Whether it has lately counted in `needed` frames."""
        return sum(each > turn - _TRIAL * needed for each in self._proofs) >= needed

    def is_over(self, turn: int, clock: float, needed: int) -> bool:
        """Whether it was a flicker, or its object has gone."""
        if self.id is None:
            return turn - self._turn >= needed or turn - self._proofs[-1] >= _TRIAL * needed
        return turn - self._turn >= _LOST_FRAMES and clock - self.trail[-1][0] > _LOST_SECONDS

    def take_crossings(self) -> list[Crossing]:
        """An object's crossings since the last call."""
        assert self.id is not None
        passages, self.passages = self.passages, []
        return [Crossing(self._name, self.id, self.class_name, n, *each) for n, each in passages]

    def end(self) -> Track:
        """An object's record. Its last crossings are then ready to be taken."""
        assert self.id is not None
        self._note([sides.end() for sides in self._sides])
        _, moment, best = self._best[self.class_name]
        return Track(self._name, self.id, self._first, self._last, self._frames, moment, best)
