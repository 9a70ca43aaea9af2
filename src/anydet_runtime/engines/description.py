"""What is needed to use a model besides its weights. An exported file carries it as JSON."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..counting import USUAL_THRESHOLD, CountRecord, CountRule
from ..errors import UserError
from ..inputs.bands import Bands
from ..inputs.deep_pixels import PixelRange
from ..preprocessing import Preprocessing, canvas_for, preprocessing_of
from ..structures import LabelMap, Size, as_tuples

FORMAT_VERSION = 1
METADATA_KEY = "anydet"
_USUAL_CAPACITY = 100  # for a model that does not tell its own
_SMALLEST_CROWD = 20
_SAFE_SHARE = 0.4  # of the capacity; an object may take more proposals than that reckons with


@dataclass(frozen=True)
class Description:
    """A trained model's task, classes, preprocessing and limits."""

    task: str  # its name, such as "boxes", "masks" or "classes"
    classes: LabelMap
    data: dict[str, Any]  # its config's section; an export takes just that batch size and canvas
    max_detections: int | None = None
    score_threshold: float | None = None
    weights: str = "fp32"  # or "fp16", or "int8"
    run_id: str | None = None  # of the training, in MLflow
    split: str | None = None  # which images trained it, as text; older exports have none
    thresholds: tuple[float, ...] | None = None  # per class, with the best F1 in validation
    counting: CountRecord | None = None  # how it counted in validation
    capacity: int | None = None  # the objects of one input that its proposals have room for
    trained_on_canvas: bool = False  # an export's canvas is not its own choice, but the training's

    @property
    def detects(self) -> bool:
        """Whether it finds objects. Otherwise it names the class of a whole image."""
        return self.task != "classes"

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """How its images are sized."""
        return preprocessing_of(self.data)

    @property
    def batch_size(self) -> int:
        """The images of one run."""
        return int(self.data["batch_size"])

    @property
    def pixel_values(self) -> tuple[PixelRange | None, Bands | None]:
        """The range and the bands with which its images are read."""
        ends, bands = self.data.get("pixel_range"), self.data.get("bands")
        return None if ends in (None, "auto") else (ends[0], ends[1]), bands and tuple(bands)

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
    def input_size(self) -> Size:
        """The height and width of an export's images."""
        rules = self.preprocessing
        return canvas_for((1, 1), rules) if self.detects else (rules.image_size, rules.image_size)

    def to_json(self, anydet_version: str) -> str:
        """The text that an exported file carries. `safe_count` is for other programs."""
        versions = {"format_version": FORMAT_VERSION, "anydet_version": anydet_version}
        values = asdict(self) | {"classes": self.classes.as_dict(), "safe_count": self.safe_count}
        return json.dumps(versions | values)


def _from_values(values: dict[str, Any]) -> Description:
    values = as_tuples(values) | {"data": values["data"]}
    values["classes"] = classes = LabelMap.from_dict(values["classes"])
    if values.get("counting"):
        values["counting"] = CountRecord(**values["counting"])
    own = Description(**values)
    own.preprocessing.check()
    if not len(classes) == len(classes.ids) == len(own.count_rule().thresholds):
        raise ValueError("its classes, their ids and their thresholds differ in number")
    if min(own.batch_size, own.safe_count, *own.input_size) < 1:
        raise ValueError("it has a size below 1")
    return own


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
            return _from_values(values)
    except (ValueError, LookupError, TypeError, AttributeError, UserError) as error:
        raise UserError(f"{path} has damaged metadata ({error}). Export it again.") from error
    raise UserError(
        f"{path} has export format {version}, and this version reads up to {FORMAT_VERSION}. "
        "Upgrade anydet, or use the anydet_runtime that came with the export."
    )
