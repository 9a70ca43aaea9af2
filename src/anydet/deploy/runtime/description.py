"""What is needed to use a model besides its weights. An exported file carries it as JSON."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import anydet
from anydet.base.bounds import Settings
from anydet.base.settings import parse_settings
from anydet.datasets.settings import DataSettings
from anydet.datasets.stored_settings import storable
from anydet.evaluation.counting import USUAL_THRESHOLD, CountRecord, CountRule
from anydet.structures import LabelMap, Limits
from anydet.tasks import Task, task_named
from anydet_runtime.errors import UserError

FORMAT_VERSION = 1
METADATA_KEY = "anydet"
_USUAL_CAPACITY = 100  # for a model that does not tell its own
_SMALLEST_CROWD = 20
_SAFE_SHARE = 0.4  # of the capacity; an object may take more proposals than that reckons with


@dataclass(frozen=True)
class Description(Settings):
    """A trained model's task, classes, preprocessing and limits."""

    task_name: Literal["boxes", "masks", "classes"]
    classes: LabelMap
    data: DataSettings  # an export takes exactly its `batch_size` and its `canvas`
    max_detections: int | None = None
    score_threshold: float | None = None
    weights: Literal["fp32", "fp16", "int8"] = "fp32"
    run_id: str | None = None  # of the training, in MLflow
    split: str | None = None  # a `SplitRecord` as text; the first release stored none
    thresholds: tuple[float, ...] | None = None  # per class, with the best F1 in validation
    counting: CountRecord | None = None  # how it counted in validation
    capacity: int | None = None  # the objects of one input that its proposals have room for
    trained_on_canvas: bool = False  # an export's canvas is not its own choice, but the training's

    @property
    def task(self) -> Task:
        """What the model predicts."""
        return task_named(self.task_name)

    @property
    def limits(self) -> Limits:
        """What is reported per image."""
        return Limits(self.score_threshold, self.max_detections)

    @property
    def thresholds_by_name(self) -> dict[str, float] | None:
        """Each class's best threshold, if training has stored them."""
        return (
            dict(zip(self.classes.names, self.thresholds, strict=True)) if self.thresholds else None
        )

    def count_rule(self, threshold: float | None = None) -> CountRule:
        """What counts as an object. A `threshold` replaces those of the classes."""
        stored = self.thresholds or (USUAL_THRESHOLD,) * len(self.classes)
        return CountRule(
            stored if threshold is None else (threshold,) * len(self.classes),
            self.counting.same_object_ious if self.counting else (),
        )

    @property
    def safe_count(self) -> int:
        """Up to so many objects in one input, none is thought to have gone without a proposal."""
        capacity = self.capacity or max(self.max_detections or 0, _USUAL_CAPACITY)
        validated = min(self.counting.most_objects, capacity) if self.counting else 0
        return max(min(_SMALLEST_CROWD, capacity), int(_SAFE_SHARE * capacity), validated)

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width of an export's images."""
        return self.task.canvas_for((1, 1), self.data.preprocessing)

    def to_json(self) -> str:
        """The text that an exported file carries."""
        versions = {"format_version": FORMAT_VERSION, "anydet_version": anydet.__version__}
        values = asdict(self) | {"data": storable(self.data)}
        values["safe_count"] = self.safe_count  # for programs without anydet
        return json.dumps(versions | {"task": values.pop("task_name")} | values)


def parse_description(text: str | None, path: Path) -> Description:
    """The description that the exported file at `path` carries as `text`."""
    if text is None:
        raise UserError(
            f"{path} was not made by anydet export, so its classes and its preprocessing are "
            "unknown. Export it from an anydet checkpoint."
        )
    try:
        values = json.loads(text)
        version, _ = values.pop("format_version"), values.pop("anydet_version")
        values.pop("safe_count", None)
        if version <= FORMAT_VERSION:
            return parse_settings(Description, {"task_name": values.pop("task")} | values)
    except (ValueError, KeyError, TypeError, AttributeError, UserError) as error:
        raise UserError(f"{path} has damaged metadata ({error}). Export it again.") from error
    raise UserError(
        f"{path} has export format {version}, and anydet {anydet.__version__} reads up to "
        f"{FORMAT_VERSION}. Upgrade anydet."
    )
