"""The loader that logged MLflow models name. Its module path is stored in them, so it stays."""

from typing import Any

from anydet.deploy.runtime.predictor import Predictor


class _TableModel:
    """A predictor as MLflow calls it: with a table of images."""

    def __init__(self, path: str) -> None:
        self._predictor = Predictor(path)

    def predict(self, table: Any, params: object = None) -> Any:
        """A column `image` of encoded files gives a column `predictions` of COCO results."""
        import pandas

        predictions = self._predictor.predict_many(map(bytes, table["image"]))
        return pandas.DataFrame({"predictions": [each.to_coco() for each in predictions]})


def _load_pyfunc(path: str) -> _TableModel:
    return _TableModel(path)
