"""An image classifier: any timm model."""

from dataclasses import dataclass

import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn import functional

from anydet.bounds import between, fraction
from anydet.errors import UserError
from anydet.models.base import ClassRows, Model, ModelSettings
from anydet.models.probing import WrongSize, probe
from anydet.models.timm_networks import (
    PixelNormalizer,
    constructor_takes,
    create_network,
    replace_norms,
)
from anydet.structures import ClassificationBatch


@dataclass(frozen=True)
class ClassifierSettings(ModelSettings):
    architecture: str = "classifier"
    label_smoothing: float = fraction(0.1)
    dropout: float = between(0, 0.99, 0.0)


class ClassifierNetwork(nn.Module):
    """Has the attribute names of a detector's `Backbone`, so that weights move between the two."""

    def __init__(
        self, settings: ClassifierSettings, classes: int, image_size: int, download: bool
    ) -> None:
        super().__init__()
        name = settings.backbone.name
        sized = {"img_size": image_size} if constructor_takes(name, "img_size") else {}
        self.body = create_network(
            name, download, num_classes=classes, drop_rate=settings.dropout or None, **sized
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


class Classifier(Model):
    task = "classes"
    settings: ClassifierSettings

    def __init__(
        self, settings: ClassifierSettings, classes: int, *, image_size: int, download: bool = False
    ) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = ClassifierNetwork(settings, classes, image_size, download)
        self.use_fast_kernels()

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
