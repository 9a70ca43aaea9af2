"""A checkpoint or an export as an MLflow model."""

import shutil
import warnings
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from anydet.base.process_state import quiet_libraries
from anydet.models.base import ModelSettings
from anydet.models.detr_family.settings import DetrFamilySettings
from anydet.tasks import Task
from anydet.weights.providers import users_code
from anydet_runtime.structures import LabelMap

_RUNTIMES = {".onnx": "onnxruntime", ".xml": "openvino"}
_WITH_GPL_CODE = ("av", "pillow-heif")  # in their wheels; only videos and HEIC files need them


def _requirements(file: Path, model: ModelSettings | None) -> list[str]:
    """The installed versions of what anydet needs, and of what this file does."""
    needed = (Requirement(line) for line in metadata.requires("anydet") or ())
    names = [each.name for each in needed if not each.marker and each.name not in _WITH_GPL_CODE]
    if runtime := _RUNTIMES.get(file.suffix):
        names += metadata.packages_distributions()[runtime][:1]
    elif model:
        if isinstance(model, DetrFamilySettings):
            names.append("transformers")
        packages = metadata.packages_distributions()
        for module in users_code(model).values():  # if a package brings it
            names += [x for x in packages.get(module.partition(".")[0], []) if x not in names]
    return [f"{name}=={Version(metadata.version(name)).public}" for name in names]


def _mlflow_type(kind: Any) -> Any:
    """MLflow's type for int, float or str, a list of one type, or a dict of types."""
    from mlflow.types.schema import Array, DataType, Object, Property

    if isinstance(kind, list):
        return Array(_mlflow_type(kind[0]))
    if isinstance(kind, dict):
        return Object([Property(name, _mlflow_type(each)) for name, each in kind.items()])
    return {int: DataType.long, float: DataType.double, str: DataType.string}[kind]


def save_mlflow_model(
    file: Path, task: Task, classes: LabelMap, folder: Path, model: ModelSettings | None = None
) -> Path:
    """Write a checkpoint or an export as a model, with anydet's source and no pickled code."""
    from mlflow import pyfunc  # takes seconds
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec
    from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Object, Property, Schema

    quiet_libraries()  # importing MLflow has just set its own level
    numbered = {isinstance(category, int) for category in classes.ids}
    id_type = (
        AnyType() if len(numbered) > 1 else DataType.long if True in numbered else DataType.string
    )
    own = task.result_types | {"category_name": str, "score": float}
    fields = [Property(name, _mlflow_type(kind)) for name, kind in own.items()]
    entries = Array(Object([Property("category_id", id_type), *fields]))
    options = [
        ParamSpec("score_threshold", DataType.double, 0.0),
        ParamSpec("class_thresholds", DataType.boolean, False),
    ]
    # MLflow decodes base64 for a binary column in one form of request only, and refuses the other.
    images, predictions = ColSpec(AnyType(), "image"), ColSpec(entries, "predictions")
    signature = ModelSignature(Schema([images]), Schema([predictions]), ParamSchema(options))
    shutil.rmtree(folder, ignore_errors=True)  # that of the run before it was extended
    with warnings.catch_warnings(action="ignore"):
        pyfunc.save_model(
            str(folder),
            loader_module="anydet.deploy.mlflow_model",
            data_path=str(file),
            signature=signature,
            code_paths=[str(files(package)) for package in ("anydet", "anydet_runtime")],
            pip_requirements=_requirements(file, model),
        )
    if file.suffix == ".xml":
        shutil.copy(file.with_suffix(".bin"), folder / "data")
    return folder
