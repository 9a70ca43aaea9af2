"""Predicting by replaying a device graph, which spares a small batch its thousand launches."""

import logging
import threading
from collections.abc import Callable

import torch

from anydet.hardware.graphs import Graphs
from anydet.hardware.host_work import NotCaptured
from anydet.hardware.replay import Replayed
from anydet.structures import Batch, Output

log = logging.getLogger(__name__)


class ReplayedModel:
    """Gives what `predict` gives, from a graph for each shape that recurs and can be captured."""

    def __init__(self, predict: Callable[[Batch], Output], graphs: Graphs) -> None:
        self._predict, self._replayed = predict, Replayed(predict, graphs)
        self._has_graphs: dict[int, bool] = {}  # by batch size: a large batch counts its masks
        self._lock = threading.Lock()  # a graph has one set of inputs for all threads

    def __call__(self, batch: Batch) -> Output:
        size = len(batch.images)
        # Inputs that were made in inference mode could not be written to outside it.
        with self._lock, torch.inference_mode(False), torch.no_grad():
            if size not in self._has_graphs:
                self._has_graphs[size] = self._reads_nothing_back(batch)
            if self._has_graphs[size]:
                try:
                    return self._replayed(batch)
                except NotCaptured as cause:
                    log.warning(f"Batches of {size} get no graph, and so are slower: {cause}.")
                    self._has_graphs[size] = False
            return self._predict(batch)

    def _reads_nothing_back(self, batch: Batch) -> bool:
        try:
            self._replayed.rehearse(batch, watched=False)
            self._replayed.rehearse(batch, watched=True)
        except NotCaptured:
            return False
        return True
