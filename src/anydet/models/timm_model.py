"""The base of the models that stand on a timm network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from timm.models import group_parameters

from anydet.models.backbones.settings import BackboneSettings
from anydet.models.backbones.timm_networks import outline_of, plain_name
from anydet.models.base import Model, ModelSettings
from anydet.models.layers.norms import Norm, suitable_norm
from anydet.ops.install import install_kernels

BODY = "backbone.body."  # where the timm network's tensors are in a state dict


@dataclass(frozen=True)
class TimmModelSettings(ModelSettings):
    """The settings of a model with a `model.backbone` section."""

    backbone: BackboneSettings = BackboneSettings()

    @property
    def title(self) -> str:
        return f"{self.architecture}, {self.backbone.name}"

    @property
    def timm_backbone(self) -> BackboneSettings:
        return self.backbone

    @property
    def starts_trained(self) -> bool:
        return bool(self.weights or self.backbone.weights or self.backbone.pretrained)

    @property
    def backbone_norm(self) -> Norm:
        """The backbone's norm. An unsettled `auto` is taken as for a small batch."""
        norm = self.backbone.norm
        return suitable_norm(self.starts_trained, 1) if norm == "auto" else norm

    def with_backbone(self, **changes: Any) -> Self:
        return replace(self, backbone=replace(self.backbone, **changes))

    def settled(self, batch_size: int, inherited: ModelSettings | None = None) -> Self:
        if self.backbone.norm != "auto":
            return self
        earlier = inherited.timm_backbone if inherited else None
        if earlier and earlier.norm == "group":
            return self.with_backbone(norm="group")
        return self.with_backbone(norm=suitable_norm(self.starts_trained, batch_size))


class TimmModel(Model):
    """A model whose timm network is `backbone.body`. timm says how to optimise that part."""

    settings: TimmModelSettings

    def use_fast_kernels(self) -> None:
        # Only the heads' hidden layers are large enough matrix products to gain.
        install_kernels(self, plain_linears=("backbone", *self.class_layers()))

    def _body_names(self) -> dict[str, str]:
        """Our name of each parameter of the network, by its `plain_name`."""
        names = (name for name, _ in self.named_parameters() if name.startswith(BODY))
        return {plain_name(name.removeprefix(BODY)): name for name in names}

    def no_weight_decay(self) -> set[str]:
        network, names = outline_of(self.settings.backbone.name), self._body_names()
        listed = network.no_weight_decay() if hasattr(network, "no_weight_decay") else ()
        return {names[plain_name(name)] for name in listed if plain_name(name) in names}

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        network, names = outline_of(self.settings.backbone.name), self._body_names()
        if not hasattr(network, "group_matcher"):
            return super().group_matcher(coarse)
        layers = group_parameters(network, network.group_matcher(coarse=coarse), reverse=True)
        depths = {names.get(plain_name(name)): depth for name, depth in layers.items()}
        head = max(layers.values())
        return lambda name: depths.get(name, head)
