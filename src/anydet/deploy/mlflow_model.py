"""The loader that logged MLflow models name. Its module path is stored in them, so it stays."""

import base64
from itertools import chain
from typing import Any

import numpy as np

from anydet.deploy.opening import Predictor


class _TableModel:
    """A predictor as MLflow calls it: with a table of images."""

    def __init__(self, path: str) -> None:
        self._predictor = Predictor(path)

    def predict(self, table: Any, params: dict[str, Any] | None = None) -> Any:
        """A column `image` of files, as bytes or base64, gives `predictions` of COCO results."""
        import pandas

        # A request's `inputs` arrive as one cell that holds their list.
        cells = (cell if isinstance(cell, list | np.ndarray) else [cell] for cell in table["image"])
        params, column = params or {}, chain.from_iterable(cells)
        files = (base64.b64decode(x) if isinstance(x, str) else bytes(x) for x in column)
        predictions = list(self._predictor.predict_many(files))
        if params.get("class_thresholds"):
            predictions = [each.objects() for each in predictions]
        lowest = params.get("score_threshold", 0.0)
        results = [each.above(lowest).to_coco() for each in predictions]
        return pandas.DataFrame({"predictions": results})


def _load_pyfunc(path: str) -> _TableModel:
    return _TableModel(path)
