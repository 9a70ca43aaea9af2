"""The checkpoint format: tensors and plain values, loadable with `weights_only=True`."""

import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

import anydet
from anydet.atomic import replacing
from anydet.data.canvases import canvas_for
from anydet.data.settings import DataSettings
from anydet.errors import UserError, first_line
from anydet.models.base import DetectorSettings, Model, ModelSettings
from anydet.models.build import build_model, describe_architecture
from anydet.nested import with_texts_changed
from anydet.redaction import without_credentials
from anydet.settings import parse_settings
from anydet.structures import LabelMap

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """Enough to rebuild a model, its classes and its preprocessing."""

    model: ModelSettings
    classes: LabelMap
    data: DataSettings
    state_dict: dict[str, Tensor]  # the weights to predict with: the average, if one was kept
    global_step: int = 0
    run_id: str | None = None  # in MLflow
    training: dict[str, Any] | None = None  # what resuming needs; only the last checkpoint has it
    canvas: tuple[int, int] | None = None  # holds most training images; an export's default

    def with_limits(
        self, score_threshold: float | None, max_detections: int | None
    ) -> "Checkpoint":
        return replace(self, model=with_limits(self.model, score_threshold, max_detections))

    def on_one_canvas(self) -> "Checkpoint":
        if self.data.canvas or not isinstance(self.model, DetectorSettings):
            return self
        canvas = self.canvas or canvas_for((3, 4), self.data.preprocessing)
        return replace(self, data=replace(self.data, canvas=canvas))

    def build_model(self, fixed_shapes: bool = False) -> Model:
        model = build_model(
            self.model,
            len(self.classes),
            image_size=self.data.image_size,
            fixed_shapes=fixed_shapes,
        )
        try:
            model.load_state_dict(self.state_dict)
        except RuntimeError as error:
            raise UserError(
                f"The checkpoint's weights do not fit {self.model.backbone.name} as this version "
                f"of timm builds it: {' '.join(str(error).split())[:300]}"
            ) from error
        return model.eval()


def parse_model_settings(values: dict[str, Any]) -> ModelSettings:
    return parse_settings(describe_architecture(values.get("architecture"))[0], values, "model")


def with_limits(
    model: ModelSettings, score_threshold: float | None, max_detections: int | None
) -> ModelSettings:
    """Replace what a detector reports; None keeps its own. A classifier reports every class."""
    limits = {"score_threshold": score_threshold, "max_detections": max_detections}
    given = {key: value for key, value in limits.items() if value is not None}
    return (
        parse_model_settings(asdict(model) | given)
        if isinstance(model, DetectorSettings)
        else model
    )


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    content = {
        "format": "anydet",
        "format_version": FORMAT_VERSION,
        "anydet_version": anydet.__version__,
        **vars(checkpoint),
        **{key: asdict(getattr(checkpoint, key)) for key in ("model", "classes", "data")},
    }
    content["data"] = with_texts_changed(content["data"], without_credentials)
    try:
        with replacing(path) as file:
            torch.save(content, file)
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
    return isinstance(content.get("format"), str) and content["format"] == "anydet"


def parse_checkpoint(content: dict[str, Any], path: Path) -> Checkpoint:
    if not is_checkpoint(content):
        raise UserError(
            f"{path} is not an anydet checkpoint. Weights from torchvision load with "
            "model.weights=FILE, and from timm with model.backbone.weights=FILE."
        )
    try:
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"it has format version {content['format_version']}, and anydet "
                f"{anydet.__version__} reads up to {FORMAT_VERSION}. Upgrade anydet."
            )
        return Checkpoint(
            model=parse_model_settings(content["model"]),
            classes=parse_settings(LabelMap, content["classes"], "classes"),
            data=parse_settings(DataSettings, content["data"], "data"),
            **{key: content[key] for key in ("state_dict", "global_step", "run_id", "training")},
            canvas=content.get("canvas"),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error!r}). Use another checkpoint.") from error
    except UserError as error:
        raise UserError(f"{path} cannot be used: {error}") from error


def load_checkpoint(path: Path) -> Checkpoint:
    return parse_checkpoint(read_tensor_file(path), path)
