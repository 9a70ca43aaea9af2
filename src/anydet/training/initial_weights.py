"""Building a model from the weights that its settings name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError
from torch import Tensor

from anydet.errors import UserError, first_few
from anydet.models import torchvision_weights
from anydet.models.base import Model, ModelSettings
from anydet.models.build import build_model
from anydet.models.timm_networks import PretrainedUnavailable, hub_repository
from anydet.models.transfer import State, TransferReport, load_backbone, transfer_weights
from anydet.structures import LabelMap
from anydet.training.checkpoints import is_checkpoint, parse_checkpoint, read_tensor_file

_BODY = "backbone.body."


@dataclass(frozen=True)
class StoredWeights:
    """A model's weights under our names."""

    path: Path
    state: State
    class_count: int = 0
    classes: LabelMap | None = None  # None when the file does not name them
    settings: ModelSettings | None = None  # None unless the file is our own

    def names_for(self, own: LabelMap) -> tuple[str, ...]:
        """The file's class names. Unnamed classes are taken for `own` if the counts agree."""
        if self.classes and (self.settings or len(own) != self.class_count):
            return self.classes.names
        return own.names if len(own) == self.class_count else ("",) * self.class_count


def _tensors(content: dict[str, Any]) -> dict[str, Tensor]:
    """Training scripts wrap their state dicts."""
    for key in ("state_dict_ema", "model_ema", "state_dict", "model"):
        if isinstance(content.get(key), dict):
            return _tensors(content[key])
    return {str(key): value for key, value in content.items() if isinstance(value, Tensor)}


def _read(path: Path) -> StoredWeights:
    content = read_tensor_file(path)
    if not is_checkpoint(content):
        return StoredWeights(path, _tensors(content))
    own = parse_checkpoint(content, path)
    return StoredWeights(path, own.state_dict, len(own.classes), own.classes, own.model)


def read_stored_weights(settings: ModelSettings) -> StoredWeights | None:
    """Read `model.weights`, or else `model.backbone.weights`."""
    if settings.weights and settings.backbone.weights:
        raise UserError("model.weights includes the backbone. Drop it, or model.backbone.weights.")
    if not settings.weights:
        return _read(Path(settings.backbone.weights)) if settings.backbone.weights else None
    published = settings.weights == "torchvision"
    path = torchvision_weights.fetch_coco_weights(settings) if published else Path(settings.weights)
    stored = _read(path)
    if stored.settings:
        return stored
    if not torchvision_weights.is_torchvision_detector(stored.state):
        raise UserError(
            f"{path} is neither an anydet checkpoint nor a torchvision Mask R-CNN or RetinaNet. "
            "A timm file loads with model.backbone.weights=FILE."
        )
    without_eps = torchvision_weights.lacks_norm_eps(path)
    state, count = torchvision_weights.convert_state(stored.state, without_eps)
    coco = torchvision_weights.coco_classes()
    return StoredWeights(path, state, count, coco if count == len(coco) else None)


def _load_whole(model: Model, classes: LabelMap, stored: StoredWeights) -> TransferReport:
    report = transfer_weights(model, classes.names, stored.state, stored.names_for(classes))
    heads = model.class_layers()
    if misfits := [n for n in report.not_loaded if n.startswith(_BODY) and n not in heads]:
        own = stored.settings
        cure = "Choose the model that it was trained as"
        if own:
            cure = f"It is a {own.architecture} with model.backbone.name={own.backbone.name}"
        raise UserError(
            f"{stored.path} does not fit the backbone {model.settings.backbone.name}, at "
            f"{first_few(misfits)}.\n{cure}; set model= and model.backbone.name= to match."
        )
    return report


def _check_hub(name: str) -> None:
    """Ask once: without a network, the hub's client would retry in silence for most of a minute."""
    repository = hub_repository(name)
    files = ("model.safetensors", "pytorch_model.bin")
    if not repository or any(hub.try_to_load_from_cache(repository, file) for file in files):
        return
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, files[0]), timeout=30)
    except HfHubHTTPError:
        pass  # the hub answered, and timm knows which other files to try
    except Exception as error:  # the type depends on the version's HTTP library
        raise PretrainedUnavailable.of(name, error) from error


def initial_model(
    settings: ModelSettings,
    classes: LabelMap,
    stored: StoredWeights | None,
    image_size: int,
    fixed_shapes: bool,
) -> tuple[Model, TransferReport | None]:
    """Return the model to start from, and what `model.weights` gave it."""
    norm = settings.backbone.norm
    if (
        stored
        and stored.settings
        and (stored.settings.backbone.norm == "group") > (norm == "group")
    ):
        raise UserError(f"{stored.path} has group norms. Set model.backbone.norm=group, or auto.")
    download = settings.backbone.pretrained and stored is None
    if download:
        _check_hub(settings.backbone.name)
    model = build_model(
        settings, len(classes), image_size=image_size, fixed_shapes=fixed_shapes, download=download
    )
    if stored is None:
        return model, None
    if settings.weights:
        return model, _load_whole(model, classes, stored)
    body = stored.state
    if stored.settings:
        body = {k.removeprefix(_BODY): v for k, v in stored.state.items() if k.startswith(_BODY)}
        normalizer = {key: stored.state[f"backbone.normalizer.{key}"] for key in ("mean", "std")}
        model.get_submodule("backbone.normalizer").load_state_dict(normalizer)
    load_backbone(model, body, str(stored.path))
    return model, None
