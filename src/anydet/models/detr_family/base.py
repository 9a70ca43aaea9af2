"""What the DETR family shares: the way in for images, and the way out for queries."""

import math
import os
import re
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from anydet.models.backbones.timm_networks import PixelNormalizer
from anydet.models.base import ClassRows, ModelContext
from anydet.models.detr_family import library
from anydet.models.detr_family.settings import DetrFamilySettings
from anydet.models.encoder_decoder import EncoderDecoder
from anydet.ops.precision import keep_in_float32
from anydet.ops.ranking import stable_top
from anydet.ops.set_losses import corners
from anydet.ops.slots import keep, take
from anydet.ops.stretching import stretch
from anydet.structures import DetectionBatch, Detections

_PRIOR = 0.01  # a new class's score, as with the authors of every model here that has sigmoids

# transformers' names for these parts, throughout the family.
_CLASS_LAYER = re.compile(r"(class_embed|class_labels_classifier|score_head)(\.\d+)?$")
_GEOMETRY = re.compile(
    r"(bbox_(embed|predictor|head)(\.\d+)?|integral|(cross|encoder)_attn\.attn)$"
)
_ENCODER = re.compile(r"backbone|position_embedding|input_proj(ection)?|encoder(_input_proj)?")
_BACKBONE_STAGE = re.compile(r"\.(?:layer|stages?)\.?(\d+)\.")


def _table_from_cpu(
    module: nn.Module, tables: dict[Any, Tensor], *, device: torch.device, **shape: Any
) -> Tensor:
    """RT-DETR's and D-FINE's position table, which takes float64 to compute."""
    key = shape["height"], shape["width"], device
    if key not in tables:
        shape["dtype"] = torch.float32
        with torch.inference_mode(False):
            table = type(module).forward(module, device=torch.device("cpu"), **shape)
            tables[key] = table.clone().to(device)
    return tables[key]


def _in_float32(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output.float()


def _protect_geometry(network: nn.Module) -> None:
    """Keep boxes and sampling places out of 16 bits, and float64 off the device."""
    for name, module in network.named_modules():
        if name.endswith("position_embedding") and ".aifi." in name:
            module.forward = partial(_table_from_cpu, module, {})
        elif re.search(r"decoder_input_proj\.\d+$", name):  # the anchors take this output's type
            module.register_forward_hook(_in_float32)
        elif _GEOMETRY.search(name) or type(module).__name__.endswith("SinePositionEmbedding"):
            keep_in_float32(module)


class QueryDetector(EncoderDecoder):
    """A network of transformers that gives a class and a box for each of Q queries.

    Attributes:
        network: transformers' model, whose tensors keep their names
        queries: Q
    """

    task = "boxes"
    needs_host = True
    settings: DetrFamilySettings
    backbone_lr_factor = 1.0
    _classes_apart = False

    def __init__(self, settings: DetrFamilySettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        self.spec, self.classes = settings.spec, context.classes
        self.queries = settings.queries(self.spec)
        self.max_detections = settings.limits.max_detections or self.queries
        self.normalizer = PixelNormalizer({"mean": self.spec.mean, "std": self.spec.std})
        config = self.spec.config
        if "feat_strides" in config:  # their anchors and tables must follow the resolution
            config = config | {"num_queries": self.queries}
            config |= {"anchor_image_size": None, "eval_size": None}
        self.network = library.build_network(settings.class_name(config), config, self.classes)
        _protect_geometry(self.network)
        self._start_classes_at(config.get("initializer_bias_prior_prob") or _PRIOR)
        self.trains_grid_sample = "decoder_n_points" in config  # in deformable attention

    def _start_classes_at(self, probability: float) -> None:
        """transformers starts most sigmoids at up to 0.5, so a new class is found everywhere."""
        for name, rows in self.class_layers().items():
            if isinstance(layer := self.get_submodule(name), nn.Linear) and not rows.trailing:
                nn.init.constant_(layer.bias, math.log(probability / (1 - probability)))

    def pixels(self, batch: DetectionBatch) -> Tensor:
        """The network's input, float32 [B, 3, h, w]: stretched, or on the batch's canvas."""
        if self.spec.stretches:
            return stretch(self.normalizer(batch.images), batch.sizes, self.spec.size)
        return self.normalizer(batch.images, batch.sizes)

    def score_classes_apart(self) -> None:
        """From now on, report each class as if a softmax had no others, to see what it finds."""
        if any(rows.trailing for rows in self.class_layers().values()):
            self._classes_apart, self.max_detections = True, self.queries * self.classes

    def best_queries(
        self, logits: Tensor, boxes: Tensor, sizes: Tensor
    ) -> tuple[Detections, Tensor]:
        """The detections, and the query [B, D] of each.

        `logits` are [B, Q, K], or [B, Q, K + 1] for a softmax whose last class is the background.
        `boxes` [B, Q, 4] are relative to the images' `sizes` [B, 2].
        """
        if self._classes_apart:
            logits = logits[..., :-1].float() - logits[..., -1:].float()
        if logits.shape[-1] > self.classes:
            scores, labels = logits.float().softmax(-1)[..., :-1].max(-1)
            scores, queries = stable_top(scores, self.max_detections)
            labels = take(labels, queries)
        else:  # a query may be reported for several classes
            best, places = stable_top(logits.float().flatten(1), self.max_detections)
            scores, queries, labels = best.sigmoid(), places // self.classes, places % self.classes
        boxes = corners(take(boxes.float(), queries)) * sizes.flip(1).repeat(1, 2)[:, None]
        valid = scores > self.settings.score_threshold
        return keep(Detections(boxes, scores, labels, valid), valid), queries

    def prepare_for_export(self, fixed_shapes: bool) -> None:
        """transformers asserts on tensors, for which ONNX has no operator."""
        os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"

    def backbone(self) -> nn.Module:
        """The part of the network that was pretrained on classification."""
        return self.network.model.backbone

    def encoder_parts(self) -> list[nn.Module]:
        parts = self.network.model.named_children()
        return [part for name, part in parts if _ENCODER.fullmatch(name)]

    def compiled_parts(self) -> list[nn.Module]:
        return [self.backbone()]

    def stages(self) -> list[list[nn.Parameter]]:
        stages, number = defaultdict(list), -1
        for name, parameter in self.backbone().named_parameters():
            if found := _BACKBONE_STAGE.search(f".{name}"):
                number = int(found[1])
            stages[number].append(parameter)
        return list(stages.values())

    def lr_factors(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.backbone().parameters(), self.backbone_lr_factor)

    def class_layers(self) -> dict[str, ClassRows]:
        return {
            name: ClassRows(trailing=len(module.weight) - self.classes)
            for name, module in self.named_modules(remove_duplicate=False)
            if _CLASS_LAYER.search(name) and isinstance(module, nn.Linear | nn.Embedding)
        }
