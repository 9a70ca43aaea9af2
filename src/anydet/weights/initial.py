"""Building a model from the weights that its settings name."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from anydet.models.base import Model, ModelSettings
from anydet.models.detr_family import library
from anydet.models.registry import build_model
from anydet.models.timm_model import BODY
from anydet.weights import torchvision_weights
from anydet.weights.backbones import check_hub
from anydet.weights.checkpoints import is_checkpoint, parse_checkpoint, read_tensor_file
from anydet.weights.offline import offline
from anydet.weights.transfer import State, TransferReport, load_backbone, transfer_weights
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.preprocessing import Preprocessing
from anydet_runtime.structures import LabelMap


@dataclass(frozen=True)
class StoredWeights:
    """A model's weights under our names."""

    path: Path | str
    state: State
    class_count: int = 0
    classes: LabelMap | None = None  # None when the file does not name them
    settings: ModelSettings | None = None  # None unless the file is our own
    names_its_classes: bool = False  # or else `classes` is a guess from their number

    def names_for(self, own: LabelMap) -> tuple[str, ...]:
        """The file's class names. Unnamed classes are taken for `own` if the counts agree."""
        if self.classes and (self.names_its_classes or len(own) != self.class_count):
            return self.classes.names
        numbered = tuple(f"class {n}" for n in range(self.class_count))
        return own.names if len(own) == self.class_count else numbered

    def points_for(self, own: LabelMap) -> tuple[str, ...]:
        """The file's keypoint names. Unless `own` has some of a guess, they are taken for `own`."""
        theirs, ours = _point_names(self.classes), _point_names(own)
        return theirs if self.names_its_classes or set(theirs) & set(ours) else ours


def _point_names(classes: LabelMap | None) -> tuple[str, ...]:
    """Those of the classes' keypoints, if they have any."""
    return classes.skeleton.names if classes and classes.skeleton else ()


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
    return StoredWeights(path, own.state_dict, len(own.classes), own.classes, own.model, True)


def resolve_settings(settings: ModelSettings, min_size: object) -> ModelSettings:
    """Let a model complete its settings from its weights, and from the config's `data.min_size`."""
    chosen = min_size if isinstance(min_size, int) and min_size != Preprocessing.min_size else None
    path = Path(settings.weights or "")
    with offline() if path.is_file() else nullcontext():
        return settings.resolved(chosen, lambda: _read(path).settings)


def _file_of(settings: ModelSettings, weights: str) -> Path:
    scheme = torchvision_weights.SCHEME
    if weights == "torchvision":
        return torchvision_weights.fetch_coco_weights(torchvision_weights.name_for(settings))
    if weights.startswith(scheme) and settings.timm_backbone:
        return torchvision_weights.fetch_coco_weights(weights.removeprefix(scheme))
    if "://" in weights:
        raise UserError(
            f"model={settings.architecture} cannot start from {weights}. Drop model=, and the "
            "weights bring their own."
        )
    return Path(weights)


def fetch_weights(settings: ModelSettings) -> None:
    """Download `model.weights` now, if they are an address that is not cached."""
    weights = settings.weights or ""
    if weights.startswith(library.HUB) and not settings.timm_backbone:
        library.weights_file(weights)
    else:
        _file_of(settings, weights)


def read_stored_weights(settings: ModelSettings) -> StoredWeights | None:
    """Read `model.weights`, or else `model.backbone.weights`."""
    backbone_file = settings.timm_backbone.weights if settings.timm_backbone else None
    if settings.weights and backbone_file:
        raise UserError("model.weights includes the backbone. Drop it, or model.backbone.weights.")
    if not settings.weights:
        return _read(Path(backbone_file)) if backbone_file else None
    if theirs := settings.published_weights():
        state, count, names = theirs
        classes = LabelMap(names, tuple(range(count))) if names else None
        return StoredWeights(settings.weights, state, count, classes, None, bool(names))
    path = _file_of(settings, settings.weights)
    stored = _read(path)
    if stored.settings or not settings.timm_backbone:  # other models take a plain state dict
        return stored
    if not torchvision_weights.is_torchvision_detector(stored.state):
        raise UserError(
            f"{path} is neither an anydet checkpoint nor a torchvision Mask R-CNN, Faster R-CNN, "
            "Keypoint R-CNN or RetinaNet. A timm file loads with model.backbone.weights=FILE."
        )
    without_eps = torchvision_weights.lacks_norm_eps(path)
    state, count = torchvision_weights.convert_state(stored.state, without_eps)
    return StoredWeights(path, state, count, torchvision_weights.likely_classes(state, count))


def _load_whole(
    model: Model, classes: LabelMap, stored: StoredWeights, borrow: Iterable[tuple[str, str]]
) -> TransferReport:
    names, points = stored.names_for(classes), (_point_names(classes), stored.points_for(classes))
    report = transfer_weights(model, classes.names, stored.state, names, borrow, *points)
    heads, backbone, trained_as = (
        model.class_layers(),
        model.settings.timm_backbone,
        stored.settings,
    )
    misfits = [name for name in report.not_loaded if name.startswith(BODY) and name not in heads]
    if backbone and misfits:
        cure = "Choose the model that it was trained as"
        if trained_as and trained_as.timm_backbone:
            name = trained_as.timm_backbone.name
            cure = f"It is a {trained_as.architecture} with model.backbone.name={name}"
        raise UserError(
            f"{stored.path} does not fit the backbone {backbone.name}, at "
            f"{first_few(misfits)}.\n{cure}; set model= and model.backbone.name= to match."
        )
    if not report.loaded:
        raise UserError(
            f"No tensor of {stored.path} fits {model.settings.title}. Choose the model that it "
            "was trained as."
        )
    return report


def initial_model(
    settings: ModelSettings,
    classes: LabelMap,
    stored: StoredWeights | None,
    image_size: int,
    fixed_shapes: bool,
    borrow: Iterable[tuple[str, str]] = (),
) -> tuple[Model, TransferReport | None]:
    """Return the model to start from, and what `model.weights` gave it."""
    backbone = settings.timm_backbone
    earlier = stored.settings.timm_backbone if stored and stored.settings else None
    if stored and earlier and backbone and earlier.norm == "group" and backbone.norm != "group":
        raise UserError(f"{stored.path} has group norms. Set model.backbone.norm=group, or auto.")
    download = stored is None and (backbone is None or backbone.pretrained)
    if download and backbone:
        check_hub(backbone.name)
    with offline() if stored and stored.settings else nullcontext():
        model = build_model(
            settings,
            classes,
            image_size=image_size,
            fixed_shapes=fixed_shapes,
            download=download,
        )
    if stored is None:
        return model, None
    if settings.weights or not backbone:
        return model, _load_whole(model, classes, stored, borrow)
    body = stored.state
    if earlier:
        body = {k.removeprefix(BODY): v for k, v in stored.state.items() if k.startswith(BODY)}
        normalizer = {key: stored.state[f"backbone.normalizer.{key}"] for key in ("mean", "std")}
        model.get_submodule("backbone.normalizer").load_state_dict(normalizer)
    load_backbone(model, body, str(stored.path), backbone.name)
    return model, None
