"""DETR (Carion et al., 2020) and its successors in transformers, with transformers' own losses."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from anydet.base.bounds import positive
from anydet.models.base import ModelContext
from anydet.models.detr_family.base import QueryDetector
from anydet.models.detr_family.library import Config
from anydet.models.detr_family.settings import DetrFamilySettings, NetworkSpec
from anydet.models.registry import register_model
from anydet.ops.counts import global_count
from anydet.ops.precision import call_in_float32
from anydet.ops.set_losses import relative_boxes
from anydet.structures import DetectionBatch, Detections
from anydet_runtime.errors import UserError

_CLASS_NAMES = {
    "conditional_detr": "ConditionalDetrForObjectDetection",
    "dab-detr": "DabDetrForObjectDetection",
    "deformable_detr": "DeformableDetrForObjectDetection",
    "detr": "DetrForObjectDetection",
    "rt_detr": "RTDetrForObjectDetection",
    "rt_detr_v2": "RTDetrV2ForObjectDetection",
    "table-transformer": "TableTransformerForObjectDetection",
}
_OWN_MODELS = {"rf_detr": "rfdetr", "d_fine": "dfine"}


def label_lists(batch: DetectionBatch) -> list[dict[str, Tensor]]:
    """A batch's objects as transformers takes them: per image, with relative boxes."""
    targets = batch.targets
    assert targets is not None
    boxes = relative_boxes(targets.boxes, batch.sizes)
    return [
        {"class_labels": targets.labels[n, :count], "boxes": boxes[n, :count]}
        for n, count in enumerate(targets.valid.sum(1).tolist())
    ]


@dataclass(frozen=True)
class DetrSettings(DetrFamilySettings):
    """The keys of `model=detr`."""

    architecture: str = "detr"
    adamw_lr_factor: float = positive(0.1)  # on AdamW's default learning rate, not on optimizer.lr

    def default_spec(self, config: Config | None) -> NetworkSpec:
        config = config or {"model_type": self.config.get("model_type")}
        if (kind := config["model_type"]) is None:
            raise UserError(
                "model=detr needs a network, such as model.weights=hf://facebook/detr-resnet-50."
            )
        if kind in _OWN_MODELS:
            raise UserError(f"{self.weights or kind} needs model={_OWN_MODELS[kind]}.")
        if kind not in _CLASS_NAMES:
            raise UserError(
                f"{self.weights or 'model.config'} has the model_type {kind}, and model=detr takes "
                f"{', '.join(_CLASS_NAMES)}."
            )
        if kind.startswith("rt_detr"):
            return NetworkSpec(config, (640, 640), mean=(0.0,) * 3, std=(1.0,) * 3)
        return NetworkSpec(config, (800, 1333), stretches=False)

    def class_name(self, config: Config) -> str:
        return _CLASS_NAMES[config["model_type"]]


@register_model("detr")
class Detr(QueryDetector):
    """Any box detector of the DETR family that needs nothing of its own."""

    settings_class = DetrSettings
    backbone_lr_factor = 0.1

    def __init__(self, settings: DetrSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        self.network.loss_function = partial(call_in_float32, self.network.loss_function)

    def _run(self, batch: DetectionBatch, **arguments: Any) -> Any:
        pixels = self.pixels(batch)
        if not self.spec.stretches:
            rows = torch.arange(pixels.shape[2], device=pixels.device) < batch.sizes[:, :1]
            columns = torch.arange(pixels.shape[3], device=pixels.device) < batch.sizes[:, 1:]
            arguments["pixel_mask"] = (rows[:, :, None] & columns[:, None, :]).long()
        return self.network(pixels, **arguments)

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        assert batch.targets is not None
        valid = batch.targets.valid
        share = valid.sum().clamp(min=1) / global_count(valid)
        try:
            output = self._run(batch, labels=label_lists(batch))
        except ValueError as error:
            if "nan" not in str(error):
                raise
            return {"set": self._every_parameter() + torch.nan}  # its matcher refuses such boxes
        # transformers divides by this rank's objects. A softmax's class loss is a mean of its own.
        per_query = output.loss * 0
        if output.logits.shape[-1] > self.classes:
            per_query = sum(v for k, v in output.loss_dict.items() if k.startswith("loss_ce"))
        return {"set": per_query + (output.loss - per_query) * share + self._every_parameter()}

    def _every_parameter(self) -> Tensor:
        """A zero that depends on them all. DDP waits for each, and some networks leave some out."""
        return torch.stack([p.sum() for p in self.parameters() if p.requires_grad]).sum() * 0

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        output = self._run(batch)
        return self.best_queries(output.logits, output.pred_boxes, batch.sizes)[0]
