"""D-FINE (Peng et al., 2024): transformers' network, with the losses of its authors."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from anydet.base.bounds import positive
from anydet.models.base import ModelContext, ModelSettings
from anydet.models.detr_family.base import QueryDetector
from anydet.models.detr_family.detr import label_lists
from anydet.models.detr_family.dfine_losses import DFineLosses, Layer, Objects
from anydet.models.detr_family.library import Config
from anydet.models.detr_family.settings import DetrFamilySettings, NetworkSpec
from anydet.models.layers.norms import suitable_norm
from anydet.models.registry import register_model
from anydet.ops.precision import without_autocast
from anydet.ops.set_losses import relative_boxes
from anydet.structures import DetectionBatch, Detections
from anydet_runtime.errors import UserError


def _hgnet(stem: int, width: int, middle: int, blocks: int, layers: int, levels: int) -> Config:
    """HGNetV2, by the widths of its stem and its first stage, and the depth of its third."""
    widths = [width, 4 * width, 8 * width, 16 * width]
    return {
        "model_type": "hgnet_v2",
        "stem_channels": [3, stem, middle],
        "stage_in_channels": [middle, *widths[:-1]],
        "stage_mid_channels": [middle * 2**n for n in range(4)],
        "stage_out_channels": widths,
        "hidden_sizes": widths,
        "stage_num_blocks": [1, 1, blocks, 1],
        "stage_numb_of_layers": [layers] * 4,
        "use_learnable_affine_block": layers < 6,
        "out_indices": [2, 3, 4][-levels:],
    }


_SIZES: dict[str, Config] = {
    "nano": {
        "backbone_config": _hgnet(16, 64, 16, blocks=2, layers=3, levels=2),
        "encoder_in_channels": [512, 1024],
        "feat_strides": [16, 32],
        "encode_proj_layers": [1],
        "num_feature_levels": 2,
        "decoder_n_points": [6, 6],
        "decoder_in_channels": [128, 128],
        **dict.fromkeys(("encoder_hidden_dim", "d_model"), 128),
        **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 512),
        "decoder_layers": 3,
        "depth_mult": 0.5,
        "hidden_expansion": 0.34,
    },
    "small": {
        "backbone_config": _hgnet(16, 64, 16, blocks=2, layers=3, levels=3),
        "encoder_in_channels": [256, 512, 1024],
        "decoder_layers": 3,
        "depth_mult": 0.34,
        "hidden_expansion": 0.5,
    },
    "medium": {
        "backbone_config": _hgnet(24, 96, 32, blocks=3, layers=4, levels=3),
        "encoder_in_channels": [384, 768, 1536],
        "decoder_layers": 4,
        "depth_mult": 0.67,
    },
    "large": {"backbone_config": _hgnet(32, 128, 48, blocks=3, layers=6, levels=3)},
}


@dataclass(frozen=True)
class DFineSettings(DetrFamilySettings):
    """The keys of `model=dfine`."""

    architecture: str = "dfine"
    adamw_lr_factor: float = positive(1.0)  # on AdamW's default learning rate, not on optimizer.lr
    size: Literal["nano", "small", "medium", "large"] | None = None  # without weights; nano
    norm: Literal["auto", "frozen", "batch"] = "auto"  # whether the batch norms' statistics train

    def check(self) -> None:
        super().check()
        if self.size and self.weights:
            raise UserError("model.weights brings its own size. Drop model.size.")

    def settled(self, batch_size: int, inherited: ModelSettings | None = None) -> Self:
        norm, spec, key = self.norm, self.spec, "freeze_backbone_batch_norms"
        if norm == "auto":
            norm = (
                "frozen" if suitable_norm(bool(self.weights), batch_size) == "frozen" else "batch"
            )
        if norm == "batch" and key not in self.config:  # a published config leaves it true
            spec = replace(spec, config=spec.config | {key: False})
        return replace(self, norm=norm).with_spec(spec)

    def default_spec(self, config: Config | None) -> NetworkSpec:
        if config is None:
            config = {"model_type": "d_fine", "decoder_n_points": [3, 6, 3]}
            config |= {"freeze_backbone_batch_norms": False}
            config |= _SIZES[self.size or "nano"]
        if config["model_type"] != "d_fine":
            raise UserError(
                f"{self.weights} holds a {config['model_type']}, and model=dfine takes a d_fine. "
                "Choose model=rfdetr, rfdetr_seg or detr to match."
            )
        return NetworkSpec(config, (640, 640), mean=(0.0,) * 3, std=(1.0,) * 3)

    def class_name(self, config: Config) -> str:
        return "DFineForObjectDetection"


def _decoder_layers(output: Any, queries: slice) -> list[Layer]:
    """The first layer's plain boxes, and then each layer's refined ones, for these queries."""
    logits = output.intermediate_logits[:, :, queries].float().unbind(1)
    boxes = output.intermediate_reference_points[:, :, queries].unbind(1)
    edges = output.intermediate_predicted_corners[:, :, queries].unflatten(-1, (4, -1)).unbind(1)
    references = output.initial_reference_points[:, 0, queries]
    refined = zip(logits[1:], boxes[1:], edges, strict=True)
    return [Layer(logits[0], boxes[0]), *(Layer(*each, references) for each in refined)]


@register_model("dfine")
class DFine(QueryDetector):
    """RT-DETR, whose decoder refines a distribution for each edge of a box."""

    settings_class = DFineSettings
    settings: DFineSettings
    backbone_lr_factor = 0.5

    def __init__(self, settings: DFineSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        self.norms = [each for each in self.modules() if isinstance(each, nn.BatchNorm2d)]

    def encode(self, batch: DetectionBatch) -> list[Tensor]:
        """A map [B, C, h, w] for each level."""
        model, pixels = self.network.model, self.pixels(batch)
        levels = model.backbone(pixels, torch.ones_like(pixels[:, 0]))
        pairs = zip(model.encoder_input_proj, levels, strict=True)
        return model.encoder([project(level) for project, (level, _) in pairs]).last_hidden_state

    def _inputs(self, batch: DetectionBatch) -> dict[str, Any]:
        """The arguments with which transformers' network starts at its decoder."""
        maps = self.encoded(batch)
        return {"pixel_values": None, "inputs_embeds": maps[0], "encoder_outputs": (maps,)}

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        targets, model = batch.targets, self.network.model
        assert targets is not None
        if self.settings.norm == "frozen":
            for norm in self.norms:
                norm.eval()
        lists = label_lists(batch)
        output = model(**self._inputs(batch), labels=lists)
        noise = output.denoising_meta_values
        noisy, groups = (noise["dn_num_split"][0], noise["dn_num_group"]) if noise else (0, 0)
        proposals = Layer(output.enc_topk_logits.float(), output.enc_topk_bboxes)
        layers = [proposals, *_decoder_layers(output, slice(noisy, None))]
        denoising = _decoder_layers(output, slice(noisy)) if noise else []
        boxes = relative_boxes(targets.boxes, batch.sizes)
        objects = Objects(targets.labels, boxes, targets.valid, lists)
        with without_autocast(boxes.device):
            losses = DFineLosses(model.config, objects, model.decoder)(layers, denoising, groups)
        if not noise and model.config.num_denoising:  # DDP waits for every parameter's gradient
            losses["class"] = losses["class"] + 0 * model.denoising_class_embed.weight.sum()
        return losses

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        output = self.network(**self._inputs(batch))
        return self.best_queries(output.logits, output.pred_boxes, batch.sizes)[0]
