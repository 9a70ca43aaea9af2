"""What is needed to use a model besides its weights. An exported file carries it as JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import anydet
from anydet.data.settings import DataSettings
from anydet.errors import UserError
from anydet.models.base import Task
from anydet.nested import with_texts_changed
from anydet.redaction import without_credentials
from anydet.settings import parse_settings
from anydet.structures import LabelMap

FORMAT_VERSION = 1
METADATA_KEY = "anydet"


@dataclass(frozen=True)
class Description:
    task: Task
    classes: LabelMap
    data: DataSettings  # an export takes exactly its `batch_size` and its `canvas`
    max_detections: int | None = None
    score_threshold: float | None = None
    weights: Literal["fp32", "fp16", "int8"] = "fp32"
    run_id: str | None = None  # of the training, in MLflow

    def to_json(self) -> str:
        versions = {"format_version": FORMAT_VERSION, "anydet_version": anydet.__version__}
        return json.dumps(versions | with_texts_changed(asdict(self), without_credentials))


def parse_description(text: str | None, path: Path) -> Description:
    if text is None:
        raise UserError(
            f"{path} was not made by anydet export, so its classes and its preprocessing are "
            "unknown. Export it from an anydet checkpoint."
        )
    try:
        values = json.loads(text)
        version, _ = values.pop("format_version"), values.pop("anydet_version")
        if version <= FORMAT_VERSION:
            return parse_settings(Description, values)
    except (ValueError, KeyError, TypeError, AttributeError, UserError) as error:
        raise UserError(f"{path} has damaged metadata ({error}). Export it again.") from error
    raise UserError(
        f"{path} has export format {version}, and anydet {anydet.__version__} reads up to "
        f"{FORMAT_VERSION}. Upgrade anydet."
    )
