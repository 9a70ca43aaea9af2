"""Fetching torchvision's COCO weights, and translating its state dicts into ours."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torchvision.models import detection

from anydet.models.base import ModelSettings
from anydet.models.heads.box_head import BINS
from anydet.models.registry import base_architecture
from anydet.weights.transfer import State
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.skeleton import COCO_PERSON
from anydet_runtime.structures import LabelMap

SCHEME = "torchvision://"
MIRROR_VARIABLE = "ANYDET_TORCHVISION_URL"

_SECONDS_TO_ANSWER = 10
_PUBLISHED = {
    "fasterrcnn": detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.url,
    "fasterrcnn_v2": detection.FasterRCNN_ResNet50_FPN_V2_Weights.COCO_V1.url,
    "maskrcnn": detection.MaskRCNN_ResNet50_FPN_Weights.COCO_V1.url,
    "maskrcnn_v2": detection.MaskRCNN_ResNet50_FPN_V2_Weights.COCO_V1.url,
    "keypointrcnn": detection.KeypointRCNN_ResNet50_FPN_Weights.COCO_V1.url,
    "retinanet": detection.RetinaNet_ResNet50_FPN_Weights.COCO_V1.url,
    "retinanet_v2": detection.RetinaNet_ResNet50_FPN_V2_Weights.COCO_V1.url,
}
_TRAINED_WITHOUT_EPS = ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet")

# Tried in order, each on the last one's result. The published v1 files predate several renamings.
_RENAMES = (
    (r"^module\.", ""),
    (r"(inner_blocks|layer_blocks)\.(\d)\.(weight|bias)$", r"\1.\2.0.\3"),
    (r"^rpn\.head\.conv\.(weight|bias)$", r"rpn.head.conv.0.0.\1"),
    (r"mask_head\.mask_fcn(\d)\.", lambda m: f"mask_head.{int(m[1]) - 1}.0."),
    (r"keypoint_head\.(\d+)\.", lambda m: f"keypoint_head.{int(m[1]) // 2}.0."),
    (r"_head\.conv\.(\d)\.(weight|bias)$", lambda m: f"_head.conv.{int(m[1]) // 2}.0.{m[2]}"),
    (r"^backbone\.fpn\.inner_blocks", "pyramid.lateral"),
    (r"^backbone\.fpn\.layer_blocks", "pyramid.output"),
    (r"^backbone\.fpn\.extra_blocks\.p(\d)", lambda m: f"pyramid.extra.{int(m[1]) - 6}"),
    (r"^rpn\.head\.conv\.(\d)\.0", r"rpn.convs.\1"),
    (r"^rpn\.head\.cls_logits", "rpn.objectness"),
    (r"^rpn\.head\.bbox_pred", "rpn.deltas"),
    (r"^roi_heads\.box_head\.fc(\d)", lambda m: f"box_head.hidden.{int(m[1]) - 6}"),
    (r"^roi_heads\.box_head\.\d\.(weight|bias)$", r"box_head.hidden.0.\1"),
    (r"^roi_heads\.(box_head|mask_head|keypoint_head)", r"\1.tower"),
    (r"^roi_heads\.box_predictor\.cls_score", "box_head.classes"),
    (r"^roi_heads\.box_predictor\.bbox_pred", "box_head.deltas"),
    (r"^roi_heads\.mask_predictor\.conv5_mask", "mask_head.upsample"),
    (r"^roi_heads\.mask_predictor\.mask_fcn_logits", "mask_head.classes"),
    (r"^roi_heads\.keypoint_predictor\.kps_score_lowres", "keypoint_head.points"),
    (r"^head\.classification_head\.conv", "class_head.tower"),
    (r"^head\.classification_head\.cls_logits", "class_head.output"),
    (r"^head\.regression_head\.conv", "box_head.tower"),
    (r"^head\.regression_head\.bbox_reg", "box_head.output"),
    (r"(lateral|output|tower)\.(\d)\.0\.", r"\1.\2.conv."),
    (r"(lateral|output|tower)\.(\d)\.1\.", r"\1.\2.norm."),
)


def coco_classes() -> LabelMap:
    """The classes of torchvision's COCO weights: row n is category id n, used or not."""
    names = detection.MaskRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    named = [f"unused {n}" if name == "N/A" else name for n, name in enumerate(names)]
    return LabelMap(tuple(named[1:]), tuple(range(1, len(names))))


def likely_classes(state: State, count: int) -> LabelMap | None:
    """COCO's, if a converted state dict with `count` classes has the shapes of published ones."""
    if count == 1 and len(state.get("keypoint_head.points.bias", ())) == len(COCO_PERSON):
        return LabelMap(("person",), (1,), COCO_PERSON)
    coco = coco_classes()
    return coco if count == len(coco) else None


def _hash_prefix(url: str) -> str:
    return url.rpartition("-")[2].removesuffix(".pth")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_name(name: str) -> None:
    """Refuse a model that torchvision has published no COCO weights for."""
    if name not in _PUBLISHED:
        raise UserError(
            f"{SCHEME}{name} does not exist. Choose {SCHEME} with {', '.join(_PUBLISHED)}."
        )


def name_for(settings: ModelSettings) -> str:
    """The published model that has the architecture of these settings."""
    backbone = settings.timm_backbone
    version = "_v2" if getattr(settings, "head_norm", None) else ""
    name = base_architecture(settings.architecture) + version
    if not (name in _PUBLISHED and backbone and backbone.name.partition(".")[0] == "resnet50"):
        raise UserError(
            "model.weights=torchvision exists for the ResNet-50 detectors only. Choose "
            f"model={', '.join(_PUBLISHED)}, with its own backbone."
        )
    return name


def _cached_file(name: str) -> Path:
    return Path(torch.hub.get_dir()) / "checkpoints" / _PUBLISHED[name].rpartition("/")[2]


@contextmanager
def _asking_for(name: str) -> Iterator[str]:
    """A model's URL, once its host has answered. torch's download would wait without end."""
    mirror = os.environ.get(MIRROR_VARIABLE)
    url = f"{mirror.rstrip('/')}/{_cached_file(name).name}" if mirror else _PUBLISHED[name]
    try:
        # It asks as torch's download will, since a host may refuse HEAD or another client.
        question = Request(url, headers={"User-Agent": "torch.hub"})
        urlopen(question, timeout=_SECONDS_TO_ANSWER).close()
        yield url
    except (OSError, RuntimeError, ValueError, HTTPException) as error:
        raise UserError(
            f"torchvision's weights could not be fetched from {url}: {first_line(error)}.\n"
            f"Check the network, or download the file elsewhere and give model.weights=FILE."
        ) from error


def check_available(name: str) -> None:
    """Raise UserError unless a model's file is in torch's cache, or its host offers it."""
    if not _cached_file(name).is_file():
        with _asking_for(name):
            pass


def fetch_coco_weights(name: str) -> Path:
    """Return a published model's file from torch's cache, downloading it if needed."""
    check_name(name)
    path, prefix = _cached_file(name), _hash_prefix(_PUBLISHED[name])
    if not (path.is_file() and _sha256(path).startswith(prefix)):
        with _asking_for(name) as url:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), prefix, progress=os.isatty(2))
    return path


def lacks_norm_eps(path: Path) -> bool:
    """Whether this is a published file whose frozen norms were trained with an epsilon of 0."""
    prefixes = tuple(_hash_prefix(_PUBLISHED[name]) for name in _TRAINED_WITHOUT_EPS)
    return _sha256(path).startswith(prefixes)


def rename(key: str) -> str:
    """Our name for a tensor of one of torchvision's R-CNNs, or of its RetinaNet."""
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def convert_layouts(source: State) -> dict[str, Tensor]:
    """Rename a torchvision detector's tensors, and rearrange those that we lay out differently."""
    state = {rename(key): tensor for key, tensor in source.items()}
    if (first := state.get("box_head.hidden.0.weight")) is not None:
        state["box_head.hidden.0.weight"] = first.unflatten(1, (-1, BINS**2)).mT.flatten(1)
    if "mask_head.classes.weight" in state:  # row 0, for the background, was never trained
        state["mask_head.classes.weight"] = state["mask_head.classes.weight"][1:].flatten(1)
        state["mask_head.classes.bias"] = state["mask_head.classes.bias"][1:]
    if "class_head.output.weight" in state:  # likewise row 0 of each anchor
        anchors = len(state["box_head.output.bias"]) // 4
        for key in ("class_head.output.weight", "class_head.output.bias"):
            state[key] = state[key].unflatten(0, (anchors, -1))[:, 1:].flatten(0, 1)
    return state


def convert_state(source: State, without_eps: bool = False) -> tuple[dict[str, Tensor], int]:
    """Return our state dict for a torchvision detector's, and its number of classes."""
    state = convert_layouts(source)
    state["backbone.normalizer.mean"] = torch.tensor(IMAGENET_DEFAULT_MEAN)
    state["backbone.normalizer.std"] = torch.tensor(IMAGENET_DEFAULT_STD)
    if without_eps:  # our norms add 1e-5; this gives them the scale that they had without it
        for key in [key for key in state if key.endswith("running_var")]:
            weight = key.replace("running_var", "weight")
            state[weight] = state[weight] * ((state[key] + 1e-5) / state[key]).sqrt()
    if "box_head.classes.bias" in state:
        return state, len(state["box_head.classes.bias"]) - 1
    return state, 4 * len(state["class_head.output.bias"]) // len(state["box_head.output.bias"])


def is_torchvision_detector(source: State) -> bool:
    """Whether a state dict has the names of torchvision's detectors."""
    keys = {rename(key) for key in source}
    return "box_head.classes.bias" in keys or "class_head.output.bias" in keys
