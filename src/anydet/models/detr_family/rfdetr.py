"""RF-DETR (Robinson et al., 2025): transformers' layers, with the losses of its authors."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from anydet.base.bounds import positive
from anydet.models.base import ModelContext
from anydet.models.detr_family.base import QueryDetector
from anydet.models.detr_family.library import Config
from anydet.models.detr_family.rfdetr_backbone import fit_to_size, load_dinov2
from anydet.models.detr_family.settings import DetrFamilySettings, NetworkSpec
from anydet.models.registry import register_model
from anydet.ops.counts import global_count
from anydet.ops.hungarian import Matches, hungarian_matches
from anydet.ops.layers import attention_kind
from anydet.ops.ranking import stable_top
from anydet.ops.set_losses import (
    box_losses,
    iou_aware_loss,
    matching_costs,
    paired_iou,
    relative_boxes,
)
from anydet.ops.slots import take
from anydet.structures import DetectionBatch, Detections
from anydet_runtime.errors import UserError

# The authors' learning rates, over that of the heads.
_DECODER_LR, _BACKBONE_LR, _LAYER_DECAY = 0.7, 1.5 * 0.7**2, 0.8


class Size(NamedTuple):
    """What differs between the published sizes."""

    side: int
    patch: int
    windows: int  # along a side
    decoder_layers: int
    queries: int


class Layer(NamedTuple):
    """What a decoder layer, or the encoder's proposals, predict. Q counts all groups' queries."""

    logits: Tensor  # [B, Q, K] float32
    boxes: Tensor  # [B, Q, 4] float32, relative
    states: Tensor  # [B, Q, C]


@dataclass(frozen=True)
class RfDetrSettings(DetrFamilySettings):
    """The keys of `model=rfdetr`."""

    architecture: str = "rfdetr"
    adamw_lr_factor: float = positive(0.5)  # on AdamW's default learning rate, not on optimizer.lr
    size: Literal["nano", "small", "medium", "large"] | None = None  # without weights; nano
    pretrained: bool = True  # without weights, start from DINOv2's backbone

    network_class: ClassVar[str] = "RfDetrForObjectDetection"
    sizes: ClassVar[dict[str, Size]] = {
        "nano": Size(384, 16, 2, 2, 300),
        "small": Size(512, 16, 2, 3, 300),
        "medium": Size(576, 16, 2, 4, 300),
        "large": Size(704, 16, 2, 4, 300),
    }

    def check(self) -> None:
        super().check()
        if self.size and self.weights:
            raise UserError("model.weights brings its own size. Drop model.size.")

    @property
    def starts_trained(self) -> bool:
        return bool(self.weights) or self.pretrained

    def default_spec(self, config: Config | None) -> NetworkSpec:
        if config is None:
            size = self.sizes[self.size or "nano"]
            backbone = {
                "model_type": "rf_detr_dinov2",
                "hidden_size": 384,
                "num_attention_heads": 6,
                "image_size": size.side,
                "patch_size": size.patch,
                "num_windows": size.windows,
                "out_indices": [3, 6, 9, 12],
            }
            config = {
                "model_type": "rf_detr",
                "backbone_config": backbone,
                "decoder_layers": size.decoder_layers,
                "decoder_n_points": 2,
                "layer_norm_eps": 1e-6,
                "num_queries": size.queries,
            }
        found = (config.get("architectures") or [self.network_class])[0]
        if config["model_type"] != "rf_detr" or found != self.network_class:
            kind = found if config["model_type"] == "rf_detr" else config["model_type"]
            raise UserError(
                f"{self.weights} holds a {kind}, and model={self.architecture} takes a "
                f"{self.network_class}. Choose model=rfdetr, rfdetr_seg, dfine or detr to match."
            )
        side = config.get("backbone_config", {}).get("image_size", 560)
        return NetworkSpec(config | {"dropout": 0.0}, (side, side))  # as its authors train it

    def class_name(self, config: Config) -> str:
        return self.network_class

    def stride(self, config: Config) -> int:
        return config["backbone_config"]["patch_size"] * config["backbone_config"]["num_windows"]

    def queries(self, spec: NetworkSpec) -> int:
        patch = spec.config["backbone_config"]["patch_size"]
        return min(spec.config["num_queries"], (spec.size[0] // patch) * (spec.size[1] // patch))


def _moved(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Apply `deltas` [..., 4] to relative `boxes` [..., 4]."""
    centres, sides = boxes[..., :2], boxes[..., 2:]
    return torch.cat((centres + deltas[..., :2] * sides, sides * deltas[..., 2:].exp()), -1)


@register_model("rfdetr")
class RfDetr(QueryDetector):
    """A windowed DINOv2, whose best positions become the queries of a deformable decoder.

    Training has several groups of queries, which are matched apart. Prediction uses the first.
    """

    settings_class = RfDetrSettings

    def __init__(self, settings: RfDetrSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        if not settings.weights:
            self._initialise_decoder()
        if context.download and settings.pretrained:
            load_dinov2(self.backbone())
        fit_to_size(self.backbone(), self.spec.size)

    @property
    def detector(self) -> Any:
        """transformers' `RfDetrForObjectDetection`."""
        return self.network

    @property
    def groups(self) -> int:
        """How many groups of queries run."""
        return self.detector.model.group_detr if self.training else 1

    def backbone(self) -> nn.Module:
        return self.detector.model.backbone.backbone

    def _initialise_decoder(self) -> None:
        """As the authors do. transformers starts everything near 0, so all queries look alike."""
        model = self.detector.model
        nn.init.normal_(model.query_feat.weight)
        nn.init.zeros_(model.reference_point_embed.weight)
        for name, parameter in model.decoder.named_parameters():
            if parameter.ndim > 1 and ".cross_attn." not in name:
                nn.init.xavier_uniform_(parameter)

    def _proposals(self, tokens: Tensor, shape: tuple[int, int]) -> Layer:
        """Each group's best of the `tokens` [B, h * w, C]. Only those get boxes and gradients."""
        model = self.detector.model
        padding = torch.zeros(tokens.shape[:2], dtype=torch.bool, device=tokens.device)
        tokens, anchors, at_border = model.gen_encoder_output_proposals(tokens, padding, [shape])
        groups = []
        for n in range(self.groups):
            states = model.enc_output_norm[n](model.enc_output[n](tokens))
            logits = model.enc_out_class_embed[n](states).float()
            best = logits.detach().amax(-1).masked_fill(at_border[..., 0], -1e9)
            chosen = stable_top(best, self.queries)[1]
            states = take(states, chosen)
            boxes = _moved(take(anchors, chosen), model.enc_out_bbox_embed[n](states))
            groups.append((take(logits, chosen), boxes, states))
        return Layer(*(torch.cat(field, 1) for field in zip(*groups, strict=True)))

    def _per_query(self, embedding: nn.Embedding) -> Tensor:
        """The rows [1, Q, C] of the queries that run. A small input has fewer than were trained."""
        rows = embedding.weight.unflatten(0, (self.detector.model.group_detr, -1))
        return rows[: self.groups, : self.queries].flatten(0, 1)[None]

    def encoder_parts(self) -> list[nn.Module]:
        return [self.detector.model.backbone]

    def encode(self, batch: DetectionBatch) -> list[Tensor]:
        """One map [B, C, h, w]."""
        maps = self.backbone()(self.pixels(batch)).feature_maps
        return [self.detector.model.backbone.projector(maps)]

    def run(self, batch: DetectionBatch) -> tuple[list[Layer], Tensor]:
        """The last decoder layer, in training the others and the proposals; and the feature map."""
        model = self.detector.model
        self.network.config._attn_implementation = attention_kind(batch.images, self.training)
        (features,) = self.encoded(batch)
        count, _, height, width = features.shape
        tokens = features.flatten(2).mT.float()
        proposals = self._proposals(tokens, (height, width))
        references = _moved(proposals.boxes.detach(), self._per_query(model.reference_point_embed))
        states = model.decoder(
            inputs_embeds=self._per_query(model.query_feat).expand(count, -1, -1),
            reference_points=references,
            spatial_shapes_list=[(height, width)],
            valid_ratios=tokens.new_ones(count, 1, 2),
            encoder_hidden_states=tokens,
        ).intermediate_hidden_states.unbind()

        def decoded(state: Tensor) -> Layer:
            boxes = _moved(references, self.detector.bbox_embed(state))
            return Layer(self.detector.class_embed(state).float(), boxes, state)

        if not self.training:
            return [decoded(states[-1])], features
        return [decoded(states[-1]), *map(decoded, states[:-1]), proposals], features

    def box_costs(self, layers: list[Layer], batch: DetectionBatch) -> Tensor:
        """The costs [L, B, Q, G] of the classes and the boxes."""
        assert batch.targets is not None
        labels, wanted = batch.targets.labels, relative_boxes(batch.targets.boxes, batch.sizes)
        return torch.stack([matching_costs(x.logits, x.boxes, labels, wanted) for x in layers])

    def match(self, costs: Tensor, batch: DetectionBatch) -> list[Matches]:
        """Each layer's matches, on the device."""
        assert batch.targets is not None
        matches = hungarian_matches(costs, batch.targets.valid, self.groups)
        return [each.to(costs.device) for each in matches]

    def match_count(self, objects: Tensor) -> Tensor:
        """What a loss is divided by: the true entries of `objects` [B, G], once per group."""
        return global_count(objects.expand(self.groups, -1, -1))

    def box_losses(
        self, layers: list[Layer], matches: list[Matches], batch: DetectionBatch
    ) -> dict[str, Tensor]:
        """The class, L1 and GIoU losses, each summed over the layers."""
        targets, sums = batch.targets, defaultdict(list)
        assert targets is not None
        objects = relative_boxes(targets.boxes, batch.sizes)
        for layer, pairs in zip(layers, matches, strict=True):
            boxes, wanted = pairs.of_queries(layer.boxes), pairs.of_objects(objects)
            labels, ious = pairs.of_objects(targets.labels), paired_iou(boxes, wanted)
            terms = iou_aware_loss(layer.logits, pairs, labels, ious), *box_losses(boxes, wanted)
            for name, term in zip(("class", "box", "giou"), terms, strict=True):
                sums[name].append(term)
        count = self.match_count(targets.valid)
        return {name: torch.stack(terms).sum() / count for name, terms in sums.items()}

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        layers, _ = self.run(batch)
        return self.box_losses(layers, self.match(self.box_costs(layers, batch), batch), batch)

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        last = self.run(batch)[0][0]
        return self.best_queries(last.logits, last.boxes, batch.sizes)[0]

    def lr_factors(self) -> dict[nn.Parameter, float]:
        factors = dict.fromkeys(self.detector.model.decoder.parameters(), _DECODER_LR)
        backbone: Any = self.backbone()
        parts = [backbone.embeddings, *backbone.encoder.layer]
        for depth, part in enumerate(parts):
            factor = _BACKBONE_LR * _LAYER_DECAY ** (len(parts) + 1 - depth)
            factors |= dict.fromkeys(part.parameters(), factor)
        return factors | dict.fromkeys(backbone.layernorm.parameters(), _BACKBONE_LR)

    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.named_parameters() if ".backbone.embeddings." in name}
