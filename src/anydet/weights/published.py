"""Detectors that others have trained and published, and their conversion to checkpoints.

A published model is converted once, into the cache. Every command then opens an ordinary file.
"""

import os
import re
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from anydet.base.version import __version__
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import SplitRecord
from anydet.models.base import ModelSettings
from anydet.models.detr_family import library
from anydet.models.detr_family.settings import DetrFamilySettings
from anydet.storage.cache import cache_entry
from anydet.weights import torchvision_weights
from anydet.weights.checkpoints import Checkpoint, parse_model_settings, save_checkpoint
from anydet.weights.initial import (
    StoredWeights,
    initial_model,
    read_stored_weights,
    resolve_settings,
)
from anydet.weights.offline import offline
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.inputs.file_kinds import file_stamp
from anydet_runtime.structures import LabelMap


def trained_classes(stored: StoredWeights) -> LabelMap:
    """COCO's ids have gaps, and a network with a row for each id has never trained those rows."""
    numbers = tuple(range(stored.class_count))
    own = stored.classes or LabelMap(tuple(f"class {n}" for n in numbers), numbers)
    rows = torchvision_weights.coco_classes()
    coco = {n: name for n, name in zip(rows.ids, rows.names, strict=True) if "unused" not in name}
    if coco.items() <= set(zip(own.ids, own.names, strict=True)) and len(own) <= len(rows) + 1:
        return LabelMap(tuple(coco.values()), tuple(coco))
    return own


def _threshold(settings: ModelSettings) -> float:
    """The score from which a detection counts.

    DETR's softmax is sure of itself: on COCO's photos its F1 is best near 0.8, and at 0.3 it counts
    twice too many.
    """
    if not isinstance(settings, DetrFamilySettings):
        return 0.5
    return 0.8 if settings.spec.config["model_type"] in ("detr", "table-transformer") else 0.5


@dataclass(frozen=True)
class Published:
    """A published model. Its preprocessing and its classes are those of its `checkpoint_file`."""

    address: str  # hf://OWNER/NAME[@REVISION], torchvision://MODEL, or a folder from transformers
    model: str  # the choice of model=
    licence: str
    changes: dict[str, Any] = field(default_factory=dict, hash=False)  # that `model` makes
    # For `experiment=auto`, beside its small R-CNN: the work of training on an image, roughly, and
    # a factor on that image's size. It tries only those that have a cost.
    cost: float = 0.0
    detail: float = 1.2

    @property
    def architecture(self) -> str:
        """The name of the model's class."""
        return self.model.removesuffix("_v2")

    def settings(self) -> ModelSettings:
        """The `model.*` keys, with the network and the preprocessing that it was published with."""
        values = self.changes | {"architecture": self.architecture, "weights": self.address}
        return resolve_settings(parse_model_settings(values), None)

    def check_available(self) -> None:
        """Raise UserError unless `fetch` should succeed. Nothing is downloaded."""
        if self.address.startswith(torchvision_weights.SCHEME):
            torchvision_weights.check_available(self.model)
        else:
            library.check_available(self.address)

    def fetch(self) -> Path:
        """The publisher's file of weights, which is downloaded unless it is in their cache."""
        if self.address.startswith(torchvision_weights.SCHEME):
            return torchvision_weights.fetch_coco_weights(self.model)
        return library.weights_file(self.address)

    def checkpoint_file(self) -> Path:
        """This model as a checkpoint in the cache."""
        weights = self.fetch()
        files = [weights, *sorted(weights.parent.glob("*config.json"))]
        stamps = [file_stamp(str(file)) for file in files]
        conversion = __version__, Path(__file__).read_bytes()
        with cache_entry("published", self.address, stamps, conversion) as folder:
            name = re.sub(r"[^\w.-]", "_", Path(self.address).name)
            if not (path := folder / f"{name}.ckpt").is_file():
                # A folder may come from anyone, and its config may name a backbone on the Hub.
                with nullcontext() if "://" in self.address else offline():
                    save_checkpoint(self._converted(), path)
        return path

    def _converted(self) -> Checkpoint:
        settings = self.settings().settled(1)
        stored = read_stored_weights(settings)
        assert stored
        classes = trained_classes(stored)
        data = DataSettings(**settings.preprocessing)
        model, report = initial_model(settings, classes, stored, data.image_size, False)
        if report and report.not_loaded:
            raise UserError(
                f"{self.address} has no weights for {first_few(report.not_loaded)}, so it cannot "
                "predict. It can start a training, as model.weights."
            )
        return Checkpoint(
            settings,
            classes,
            data,
            model.state_dict(),
            split=SplitRecord.empty().to_text(),
            thresholds=(_threshold(settings),) * len(classes),
            model_name=self.model,
        )


_APACHE, _BSD = "Apache-2.0", "BSD-3-Clause"
_RCNN_V2 = {"head_norm": "auto", "rpn": {"convs": 2}, "box_head": {"convs": 4, "hidden_layers": 1}}
_RETINANET_V2 = {
    "extra_levels_from": "backbone",
    "head_norm": "group",
    "box_loss": {"kind": "giou"},
}

# All have learnt COCO.
PUBLISHED = (
    Published("hf://facebook/detr-resnet-50", "detr", _APACHE, cost=2, detail=1.4),
    Published("hf://Roboflow/rf-detr-nano", "rfdetr", _APACHE, cost=3),
    Published("hf://Roboflow/rf-detr-small", "rfdetr", _APACHE),
    Published("hf://Roboflow/rf-detr-seg-nano", "rfdetr_seg", _APACHE, cost=5),
    Published("hf://Roboflow/rf-detr-seg-small", "rfdetr_seg", _APACHE),
    Published("hf://ustc-community/dfine-nano-coco", "dfine", _APACHE, cost=2.5, detail=2),
    Published("torchvision://fasterrcnn", "fasterrcnn", _BSD),
    Published("torchvision://fasterrcnn_v2", "fasterrcnn_v2", _BSD, _RCNN_V2, cost=15),
    Published("torchvision://maskrcnn", "maskrcnn", _BSD),
    Published("torchvision://maskrcnn_v2", "maskrcnn_v2", _BSD, _RCNN_V2, cost=15),
    Published("torchvision://keypointrcnn", "keypointrcnn", _BSD, cost=20),
    Published("torchvision://retinanet", "retinanet", _BSD),
    Published("torchvision://retinanet_v2", "retinanet_v2", _BSD, _RETINANET_V2),
)


def _model_for(config: dict[str, Any]) -> str:
    """The choice of `model=` for a config of transformers."""
    if config["model_type"] == "rf_detr":
        return "rfdetr_seg" if "Segmentation" in str(config.get("architectures")) else "rfdetr"
    return "dfine" if config["model_type"] == "d_fine" else "detr"


def published(address: str) -> Published:
    """The record of the model at `address`. One that is not listed is known by its config."""
    if address.startswith(torchvision_weights.SCHEME):
        torchvision_weights.check_name(address.removeprefix(torchvision_weights.SCHEME))
    for listed in PUBLISHED:
        if listed.address == address.partition("@")[0]:
            return replace(listed, address=address)
    address = os.path.expanduser(address)  # noqa: PTH111, since a Path would fold the // of hf://
    return Published(address, _model_for(library.read_config(address)), "see its model card")
