"""DETR (Carion et al., 2020) and its successors in transformers, with transformers' own losses."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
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
from anydet.ops.layers import attention_kind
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


def _pixel_mask(batch: DetectionBatch) -> Tensor:
    """int64 [B, H, W], 1 on the images and 0 on their canvas."""
    rows, columns = (torch.arange(n, device=batch.sizes.device) for n in batch.images.shape[2:])
    inside = (rows < batch.sizes[:, :1])[:, :, None] & (columns < batch.sizes[:, 1:])[:, None]
    return inside.long()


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

    def _positions(self, mask: Tensor) -> Tensor:
        """[B, h, w] -> [B, h * w, C]. They would be most of a cache, and are quickly made."""
        shape = torch.Size((len(mask), 1, *mask.shape[1:]))
        table = self.network.model.position_embedding(shape, mask.device, torch.float32, mask)
        return table.flatten(2).mT

    def encode(self, batch: DetectionBatch) -> list[Tensor]:
        """The original DETR's tokens [B, h * w, C], and which lie on the image [B, h, w]."""
        model = self.network.model
        cells, mask = model.backbone(self.pixels(batch), _pixel_mask(batch))[-1]
        tokens = model.input_projection(cells).flatten(2).mT
        encoded = model.encoder(tokens, mask.flatten(1), self._positions(mask))
        return [encoded.last_hidden_state, mask]

    def _decode(self, batch: DetectionBatch, labels: list[dict[str, Tensor]] | None) -> Any:
        """The rest of the original DETR, which transformers cannot run without its backbone."""
        network, config = self.network, self.network.config
        config._attn_implementation = attention_kind(batch.images, False)
        tokens, mask = self.encoded(batch)
        config._attn_implementation = attention_kind(batch.images, self.training)
        queries = network.model.query_position_embeddings.weight.expand(len(tokens), -1, -1)
        decoded = network.model.decoder(
            torch.zeros_like(queries), None, tokens, mask.flatten(1), self._positions(mask), queries
        )
        states = decoded.last_hidden_state[None]  # [layers, B, Q, C]
        if config.auxiliary_loss:
            states = torch.cat((decoded.intermediate_hidden_states[:-1], states))
        logits = network.class_labels_classifier(states)
        boxes = network.bbox_predictor(states).sigmoid()
        output = SimpleNamespace(logits=logits[-1], pred_boxes=boxes[-1])
        if labels is not None:
            output.loss, output.loss_dict, _ = network.loss_function(
                logits[-1], labels, tokens.device, boxes[-1], config, logits, boxes
            )
        return output

    def _run(self, batch: DetectionBatch, labels: list[dict[str, Tensor]] | None = None) -> Any:
        mask = None if self.spec.stretches else _pixel_mask(batch)
        if self.feature_cache and mask is not None and self.network.config.model_type == "detr":
            return self._decode(batch, labels)
        return self.network(self.pixels(batch), pixel_mask=mask, labels=labels)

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
