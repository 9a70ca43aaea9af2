"""A checkpoint as an MLflow model."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import anydet
from anydet.structures import LabelMap
from anydet.tasks import Task


def save_mlflow_model(checkpoint: Path, task: Task, classes: LabelMap, folder: Path) -> Path:
    """Write a model that names its loader and holds no pickled code."""
    from mlflow import pyfunc  # takes seconds
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Object, Property, Schema

    numbered = {isinstance(category, int) for category in classes.ids}
    id_type = (
        AnyType() if len(numbered) > 1 else DataType.long if True in numbered else DataType.string
    )
    fields: dict[str, Any] = {
        "category_id": id_type,
        "category_name": DataType.string,
        "score": DataType.double,
    }
    if not task.has_boxes:
        best = [Property("name", DataType.string), Property("score", DataType.double)]
        fields["top"] = Array(Object(best))
    else:
        fields["bbox"] = Array(DataType.double)
    if task.has_masks:
        runs = [Property("size", Array(DataType.long)), Property("counts", DataType.string)]
        fields["segmentation"] = Object(runs)
    entries = Array(Object([Property(name, kind) for name, kind in fields.items()]))
    signature = ModelSignature(
        Schema([ColSpec(DataType.binary, "image")]), Schema([ColSpec(entries, "predictions")])
    )
    shutil.rmtree(folder, ignore_errors=True)  # that of the run before it was extended
    with warnings.catch_warnings(action="ignore"):
        pyfunc.save_model(
            str(folder),
            loader_module="anydet.deploy.mlflow_model",
            data_path=str(checkpoint),
            signature=signature,
            pip_requirements=[f"anydet=={anydet.__version__}"],
        )
    return folder
