"""What stands between the model and the writers: the tracker, and the choice of classes."""

from collections import Counter, deque
from collections.abc import Collection, Sequence

from ..outputs.predicted import Overlay, Predicted, Sighting, Writer
from .video import Held, Tracking, Video


class Following(Writer):
    """Hands the `wanted` classes of each image to the `writers`.

    With `tracking`, a video's frames come a few frames late. Their objects are then the detections
    of confirmed tracks, each with its `track_id`.

    Attributes:
        flickers: the detections that reached their threshold, but belong to no object
        others: the tracked objects of each class that is not wanted
    """

    def __init__(
        self, writers: Sequence[Writer], wanted: Collection[str], tracking: Tracking | None
    ) -> None:
        self.writers, self._wanted, self._tracking = writers, wanted, tracking
        self.flickers, self.others = 0, Counter[str]()
        self._video: Video | None = None
        self._ready = deque[Held]()

    def add(self, predicted: Predicted) -> None:
        if self._video and self._video.name != predicted.name:
            self.close()
        if not self._tracking or predicted.frame.time is None:
            self._pass_on(predicted)
            return
        if not self._video:
            assert predicted.size
            self._video = Video(predicted.name, predicted.size, self._tracking, self._wanted)
        self._ready += self._video.add(predicted)
        self._release()

    def close(self) -> None:
        """End the current video, with its open tracks."""
        video, self._video = self._video, None
        if video:
            self._ready += video.finish()
            self.others += video.others
        self._release()

    def _pass_on(self, predicted: Predicted) -> None:
        chosen = predicted.of_classes(self._wanted)
        for writer in self.writers:
            writer.add(chosen)

    def _tracked(self, held: Held) -> Predicted:
        objects, sightings = [], []
        for entry, candidate, trail in held.seen:
            if candidate.id:
                entry["track_id"] = candidate.id
                objects.append(entry)
                if candidate.class_name in self._wanted:
                    sightings.append(Sighting(entry, candidate.class_name, trail))
        counted = held.predicted.of_classes(self._wanted).objects
        self.flickers += sum("track_id" not in each for each in counted)
        lines = [
            (line, {way: held.totals[n, way] for way in line.directions})
            for n, line in enumerate(self._tracking.lines if self._tracking else (), 1)
        ]
        return held.predicted._replace(objects=objects, overlay=Overlay(sightings, lines))

    def _release(self) -> None:
        while self._ready:
            held = self._ready.popleft()
            try:
                self._pass_on(self._tracked(held))
            finally:  # a Ctrl-C in one writer must not lose an object
                for writer in self.writers:
                    for track in held.tracks:
                        writer.add_track(track)
                    for crossing in held.crossings:
                        writer.add_crossing(crossing)
