"""Which parts of a model train."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from anydet.base.bounds import Settings, at_least, fraction
from anydet.models.base import Model
from anydet.models.encoder_decoder import EncoderDecoder
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class FinetuneSettings(Settings):
    """The `finetune.*` keys."""

    train: Literal["auto", "decoder", "heads", "all"] | int = "auto"  # or a number of stages
    backbone_lr_factor: float = at_least(0, 1.0)
    unfreeze_at: float | None = fraction(None)  # the fraction of the run from which all trains
    borrow: tuple[tuple[str, str], ...] | None = None  # [[class,the weights' class]]; or found

    def caches_features(self, device: torch.device) -> bool:
        """Whether the encoder's outputs are kept. An accelerator would wait for each look-up."""
        return self.train == "decoder" and self.unfreeze_at is None and device.type == "cpu"

    def check(self) -> None:
        if isinstance(self.train, int) and self.train < 0:
            raise UserError("finetune.train must be auto, decoder, heads, all or a number.")


def frozen_parameters(model: Model, train: str | int) -> list[nn.Parameter]:
    """The parameters that `train` leaves out. They come first, so no backward pass reaches them."""
    if train == "auto":
        train = model.finetuned_stages if model.settings.starts_trained else "all"
    if train == "decoder":
        if not isinstance(model, EncoderDecoder):
            raise UserError(
                f"finetune.train=decoder is for the DETR family, and {model.settings.architecture} "
                "has no decoder. Use finetune.train=heads."
            )
        return [p for part in model.encoder_parts() for p in part.parameters() if p.requires_grad]
    stages = model.stages()
    count = train if isinstance(train, int) else {"heads": 0, "all": len(stages)}[train]
    return [p for stage in stages[: max(0, len(stages) - count)] for p in stage if p.requires_grad]


def set_trainable(model: Model, parameters: list[nn.Parameter], trainable: bool) -> None:
    """Freeze or release `parameters`, and with them the statistics of their norms."""
    for parameter in parameters:
        parameter.requires_grad_(trainable)
    affected = set(parameters)
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.weight in affected:
            module.train(trainable)
