"""Which parts of a model train."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from anydet.base.bounds import Settings, at_least, fraction
from anydet.models.base import Model
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class FinetuneSettings(Settings):
    """The `finetune.*` keys."""

    train: Literal["auto", "heads", "all"] | int = "auto"  # or a number of backbone stages
    backbone_lr_factor: float = at_least(0, 1.0)
    unfreeze_at: float | None = fraction(None)  # the fraction of the run from which all trains

    def check(self) -> None:
        if isinstance(self.train, int) and self.train < 0:
            raise UserError("finetune.train must be auto, heads, all or a number of stages.")


def frozen_parameters(model: Model, train: str | int) -> list[nn.Parameter]:
    """The parameters that `train` leaves out. They come first, so no backward pass reaches them."""
    if train == "auto":
        train = model.finetuned_stages if model.settings.starts_trained else "all"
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
