"""The checkpoint format: tensors and plain values, loadable with `weights_only=True`."""

import re
import warnings
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from anydet.base.redaction import redacted
from anydet.base.settings import parse_settings
from anydet.base.version import __version__
from anydet.datasets.settings import DataSettings
from anydet.datasets.stored_settings import as_received, storable
from anydet.models.base import Model, ModelSettings
from anydet.models.parts.registry import part_sections, section_class
from anydet.models.registry import build_model, model_class
from anydet.storage.atomic import replacing
from anydet.tasks import Task, task_named
from anydet.weights.offline import offline
from anydet.weights.providers import check_code_is_available, providers_entry
from anydet_runtime.counting import CountRecord
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.structures import LabelMap, Limits

FORMAT_VERSION = 1
_MOST_CAPACITY = 5000  # objects of one input; each costs several proposals


@dataclass(frozen=True)
class Checkpoint:
    """A trained model as it is stored: its weights, settings, classes and preprocessing."""

    model: ModelSettings
    classes: LabelMap
    data: DataSettings
    state_dict: dict[str, Tensor]  # the weights to predict with: the average, if one was kept
    global_step: int = 0
    run_id: str | None = None  # in MLflow
    training: dict[str, Any] | None = None  # what resuming needs; only the last checkpoint has it
    canvas: tuple[int, int] | None = None  # holds most training images
    split: str | None = None  # a `SplitRecord` as text; older files have none
    thresholds: tuple[float, ...] | None = None  # per class, with the best F1 in validation
    model_name: str | None = None  # the choice of model=, such as maskrcnn_small
    precision: str | None = None  # in which it was validated, and its thresholds were set
    counting: CountRecord | None = None  # how it counted in validation

    @property
    def task(self) -> Task:
        """The task of the stored model."""
        return task_of(self.model)

    def with_limits(self, limits: Limits) -> "Checkpoint":
        """This checkpoint with the `limits` that are not None in place of its own.

        Proposals and candidates rise with `max_detections`, unless many tiles share that limit.
        """
        model, wanted = self.model.with_limits(limits), limits.max_detections or 0
        if wanted > (self.model.limits.max_detections or 0) and not self.data.tile:
            model = model.with_capacity(min(wanted, _MOST_CAPACITY))
        return replace(self, model=model)

    def on_one_canvas(self) -> "Checkpoint":
        """This checkpoint with batches of one shape, for an export or a device that compiles."""
        return replace(self, data=self.task.on_one_canvas(self.data))

    def build_model(self, fixed_shapes: bool = False) -> Model:
        """The model with these weights, ready to predict."""
        with offline():
            model = build_model(
                self.model,
                self.classes,
                image_size=self.data.image_size,
                fixed_shapes=fixed_shapes,
            )
        try:
            model.load_state_dict(self.state_dict)
        except RuntimeError as error:
            raise UserError(
                f"The checkpoint's weights do not fit {self.model.title} as the installed "
                f"code builds it: {' '.join(str(error).split())[:300]}"
            ) from error
        return model.eval()


def parse_model_settings(values: dict[str, Any]) -> ModelSettings:
    """The `model` section of a config or a checkpoint, as its architecture's settings."""
    settings_class, parts = model_class(values.get("architecture")).settings_class, {}
    for slot, default in part_sections(settings_class).items():
        if isinstance(section := values.get(slot), dict):
            section = {"kind": default.kind} | section
            typed = section_class(slot, default, section["kind"])
            parts[slot] = parse_settings(typed, section, f"model.{slot}")
    return parse_settings(settings_class, values | parts, "model")


def task_of(model: ModelSettings) -> Task:
    """The task of the model that has these settings."""
    return task_named(model_class(model.architecture).task)


def storable_model(model: ModelSettings) -> dict[str, Any]:
    """The `model` section as a checkpoint holds it, without secrets."""
    return redacted(asdict(model), ("model",), only_secrets=True)


def checkpoint_content(checkpoint: Checkpoint) -> dict[str, Any]:
    """The dictionary that a checkpoint's file holds."""
    return {
        "format": "anydet",
        "format_version": FORMAT_VERSION,
        "anydet_version": __version__,
        **vars(checkpoint),
        "model": storable_model(checkpoint.model),
        **providers_entry(checkpoint.model),
        "classes": checkpoint.classes.as_dict(),
        "data": storable(checkpoint.data),
        "counting": checkpoint.counting and asdict(checkpoint.counting),
    }


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Write the file in one step, so that an earlier one stays whole until then."""
    try:
        with replacing(path) as file:
            torch.save(checkpoint_content(checkpoint), file)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"{path} could not be written: {first_line(error.__context__ or error)}. Earlier "
            "checkpoints are whole. Free some space, or check the folder's permissions."
        ) from error


def read_tensor_file(path: Path) -> dict[str, Any]:
    """Read a torch or safetensors file without running any code that it names."""
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise UserError(f"{path} {cause}. Give a file, such as OUTPUT_DIR/checkpoints/best.ckpt.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # unpicklers raise whatever the damage leads them to
        raise UserError(
            f"{path} cannot be loaded: it is truncated, is not a file of weights, or holds "
            "Python objects, which are never loaded. Copy it again, or use another file."
        ) from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not named weights.")
    return content


def is_checkpoint(content: dict[str, Any]) -> bool:
    """Whether a file's content is in anydet's format."""
    return isinstance(content.get("format"), str) and content["format"] == "anydet"


def parse_checkpoint(content: dict[str, Any], path: Path) -> Checkpoint:
    """The checkpoint in the `content` of the file at `path`."""
    if not is_checkpoint(content):
        raise UserError(
            f"{path} is not an anydet checkpoint. Weights from torchvision load with "
            "model.weights=FILE, and from timm with model.backbone.weights=FILE."
        )
    try:
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"it has format version {content['format_version']}, and anydet "
                f"{__version__} reads up to {FORMAT_VERSION}. Upgrade anydet."
            )
        check_code_is_available(content)
        # Older files lack the newer fields, which then keep their defaults.
        values = {key.name: content[key.name] for key in fields(Checkpoint) if key.name in content}
        values["model"] = parse_model_settings(content["model"])
        if getattr(values["model"], "network", "") is None:  # it would be sought in model.weights
            raise KeyError("model.network")
        values["classes"] = parse_settings(LabelMap, content["classes"], "classes")
        values["data"] = as_received(parse_settings(DataSettings, content["data"], "data"))
        if not re.fullmatch(r"[\w-][\w.-]*", str(values.get("model_name"))):
            values["model_name"] = None  # it could lead Hydra to a file outside its folders
        if values.get("counting"):
            values["counting"] = parse_settings(CountRecord, content["counting"], "counting")
        return Checkpoint(**values)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Use another checkpoint.") from error
    except UserError as error:
        raise UserError(f"{path} cannot be used: {error}") from error


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, without running, importing or fetching anything that it names."""
    if is_export(path):
        raise UserError(
            f"{path} is an export. Give the run that it was made from, or a checkpoint."
        )
    return parse_checkpoint(read_tensor_file(path), path)
