"""Predicting by replaying a device graph, which spares a small batch its thousand launches."""

import logging
import threading
from collections.abc import Callable

from anydet.hardware.graphs import Graphs
from anydet.hardware.host_work import NotCaptured
from anydet.hardware.replay import Replayed
from anydet.structures import Batch, Output

log = logging.getLogger(__name__)


class ReplayedModel:
    """Gives what `predict` gives, from a graph for each shape that recurs and can be captured."""

    def __init__(self, predict: Callable[[Batch], Output], graphs: Graphs) -> None:
        self._predict = predict
        self.replayed: Replayed | None = Replayed(predict, graphs)
        self._is_static: dict[int, bool] = {}  # by batch size: a large batch counts its masks
        self._lock = (
            threading.Lock()
        )  # a graph has one set of inputs, for all of a server's threads

    def __call__(self, batch: Batch) -> Output:
        with self._lock:
            if self.replayed and self._reads_nothing_back(self.replayed, batch):
                try:
                    return self.replayed(batch)
                except NotCaptured as cause:
                    log.warning(f"Prediction is not captured as a graph, and is slower: {cause}.")
                    self.replayed = None
            return self._predict(batch)

    def _reads_nothing_back(self, replayed: Replayed, batch: Batch) -> bool:
        size = len(batch.images)
        if size not in self._is_static:
            try:
                replayed.rehearse(batch, watched=False)
                replayed.rehearse(batch, watched=True)
                self._is_static[size] = True
            except NotCaptured:
                self._is_static[size] = False
        return self._is_static[size]
