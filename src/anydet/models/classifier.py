"""An image classifier: any timm model."""

from dataclasses import dataclass

import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn import functional

from anydet.base.bounds import between, fraction
from anydet.models.backbones.probing import WrongSize, probe
from anydet.models.backbones.settings import BackboneSettings
from anydet.models.backbones.timm_networks import (
    PixelNormalizer,
    constructor_takes,
    create_network,
    replace_norms,
)
from anydet.models.base import ClassRows, ModelContext
from anydet.models.registry import register_model
from anydet.models.timm_model import TimmModel, TimmModelSettings
from anydet.structures import ClassificationBatch
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class ClassifierSettings(TimmModelSettings):
    """The keys of `model=classifier`."""

    architecture: str = "classifier"
    backbone: BackboneSettings = BackboneSettings("resnet18.a1_in1k")
    label_smoothing: float = fraction(0.1)
    dropout: float = between(0, 0.99, 0.0)


class ClassifierNetwork(nn.Module):
    """A whole timm network. It has the attribute names of `Backbone`, so weights fit both."""

    def __init__(self, settings: ClassifierSettings, context: ModelContext) -> None:
        super().__init__()
        name, image_size = settings.backbone.name, context.image_size
        sized = {"img_size": image_size} if constructor_takes(name, "img_size") else {}
        self.body = create_network(
            name,
            context.download,
            num_classes=context.classes,
            drop_rate=settings.dropout or None,
            **sized,
        )
        self.normalizer = PixelNormalizer(self.body.pretrained_cfg)
        try:
            (used,), foldable = probe(self.body, image_size)
        except WrongSize as error:
            raise UserError(
                f"{name} cannot take images of {image_size} pixels ({error}). "
                f"Set data.image_size={self.body.pretrained_cfg['input_size'][-1]}."
            ) from error
        replace_norms(self.body, settings.backbone_norm, foldable)
        for parameter_name, parameter in self.body.named_parameters():
            parameter.requires_grad_(parameter_name in used)

    def forward(self, images: Tensor) -> Tensor:
        """uint8 [B, 3, H, W] -> float32 logits [B, K]."""
        logits = self.body(self.normalizer(images))
        # Models with auxiliary heads return those too while training.
        return (logits if isinstance(logits, Tensor) else logits[0]).float()


@register_model("classifier")
class Classifier(TimmModel):
    """A timm network, trained with cross-entropy."""

    task = "classes"
    settings_class = ClassifierSettings
    settings: ClassifierSettings

    def __init__(self, settings: ClassifierSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        self.backbone = ClassifierNetwork(settings, context)

    def forward(self, batch: ClassificationBatch) -> dict[str, Tensor]:
        assert batch.targets is not None
        logits, smoothing = self.backbone(batch.images), self.settings.label_smoothing
        return {"class": functional.cross_entropy(logits, batch.targets, label_smoothing=smoothing)}

    @torch.no_grad()
    def predict(self, batch: ClassificationBatch) -> Tensor:
        return self.backbone(batch.images).softmax(1)

    def _head_names(self) -> list[str]:
        names = self.backbone.body.pretrained_cfg["classifier"]
        return [names] if isinstance(names, str) else list(names)

    def stages(self) -> list[list[nn.Parameter]]:
        body = self.backbone.body
        heads = {p for name in self._head_names() for p in body.get_submodule(name).parameters()}
        groups = group_parameters(body, body.group_matcher(coarse=True), return_values=True)
        stages = [[p for p in group if p not in heads] for _, group in sorted(groups.items())]
        return [stage for stage in stages if stage]

    def class_layers(self) -> dict[str, ClassRows]:
        return {f"backbone.body.{name}": ClassRows() for name in self._head_names()}
