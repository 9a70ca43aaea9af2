"""Optimisers: torch's SGD and AdamW, any of timm's by name, and a user's by `_target_`."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import timm.optim
import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn
from torch.optim import Optimizer

from anydet.base.bounds import Settings, at_least, between, positive
from anydet.base.instantiation import TARGET, call, instantiate, locate, takes
from anydet.models.base import Model
from anydet.training.muon import AdamWWithMuon, muon_weights
from anydet_runtime.errors import UserError, suggestion


@dataclass(frozen=True)
class OptimizerSettings(Settings):
    """The `optimizer.*` keys."""

    kind: str = "adamw"  # or sgd, or the name of any of timm's optimisers
    lr: float | None = at_least(0, None)  # the peak learning rate, used as given
    base_lr: float = positive(1e-3)  # without lr: the one at base_batch_size, scaled to the batch
    base_batch_size: int = positive(16)
    weight_decay: float = at_least(0, 0.05)
    layer_decay: float | None = between(0.01, 1, None)  # a layer's learning rate over the next's
    momentum: float = between(0, 0.999, 0.9)  # or the first beta
    nesterov: bool = False
    muon_heads: bool = False  # with adamw: Muon for the hidden convolutions outside the backbone
    fused: bool | None = None  # one kernel for the update; by default wherever the device can
    arguments: dict[str, Any] = field(default_factory=dict)  # `_target_`, and its own arguments

    def check(self) -> None:
        names: Any = timm.optim.list_optimizers(exclude_filters=["bnb*", "fused*"])
        if TARGET not in self.arguments and self.kind.removeprefix("lookahead_") not in names:
            raise UserError(
                f"optimizer.kind={self.kind} is unknown.{suggestion(self.kind, names)} Use sgd, "
                "adamw, or a name from timm.optim.list_optimizers()."
            )
        if self.muon_heads and not self.is_adamw:
            raise UserError("optimizer.muon_heads=true needs optimizer=adamw.")

    @property
    def is_adamw(self) -> bool:
        """Whether this is the built-in AdamW, with or without Muon."""
        return self.kind == "adamw" and TARGET not in self.arguments

    @property
    def name(self) -> str:
        """The optimiser's `_target_`, or else its kind."""
        return "adamw with muon" if self.muon_heads else self.arguments.get(TARGET, self.kind)


def _parameter_groups(
    model: Model, settings: OptimizerSettings, late: list[nn.Parameter], backbone_lr_factor: float
) -> list[dict[str, Any]]:
    """timm's groups, split further by the backbone, what starts `late`, Muon and `lr_factors`."""
    options: dict[str, Any] = {
        "weight_decay": settings.weight_decay,
        "no_weight_decay_list": model.no_weight_decay(),
    }
    if settings.layer_decay:
        timm_groups = param_groups_layer_decay(model, layer_decay=settings.layer_decay, **options)
    else:
        timm_groups = param_groups_weight_decay(model, **options)
    names = {parameter: name for name, parameter in model.named_parameters()}
    backbone, waiting = {p for stage in model.stages() for p in stage}, set(late)
    factors = {} if settings.layer_decay else model.lr_factors()
    for_muon = muon_weights(model) if settings.muon_heads else set()
    groups = []
    for number, group in enumerate(timm_groups):
        parts = defaultdict(list)
        for parameter in group["params"]:
            # Fused SGD needs a group's parameters to take their first step together.
            part = (
                "late" if parameter in waiting else "backbone" if parameter in backbone else "head"
            )
            parts[part, factors.get(parameter, 1.0), parameter in for_muon].append(parameter)
        for (part, factor, muon), parameters in parts.items():
            scale = group.get("lr_scale", 1.0) * (1.0 if part == "head" else backbone_lr_factor)
            scale *= factor
            name = f"{part}_{'decay' if group['weight_decay'] else 'no_decay'}"
            if settings.layer_decay:
                name += f"_{number}"
            elif factor != 1:
                name += f"_x{factor:.3g}"
            groups.append(
                {
                    "name": f"{name}_muon" if muon else name,
                    "params": parameters,
                    "param_names": [names[parameter] for parameter in parameters],
                    "lr": (settings.lr or 0.0) * scale,
                    "lr_scale": scale,
                    "weight_decay": group["weight_decay"],
                    **({"muon": True} if muon else {}),
                }
            )
    return groups


def _other_optimizer(groups: list[dict[str, Any]], settings: OptimizerSettings) -> Optimizer:
    """One of timm's, or a user's."""
    own = {k: v for k, v in settings.arguments.items() if k not in (TARGET, "_partial_")}
    arguments = {"lr": settings.lr, **instantiate(own, "optimizer")}
    arguments |= {name: True for name in ("nesterov", "fused") if getattr(settings, name)}
    if TARGET in settings.arguments:
        make = locate(settings.name, "optimizer")
        shared = {"momentum": settings.momentum, "weight_decay": settings.weight_decay}
        arguments |= {name: value for name, value in shared.items() if takes(make, name)}
    elif timm.optim.get_optimizer_info(settings.kind.rpartition("_")[2]).second_order:
        raise UserError(f"optimizer.kind={settings.kind} needs second derivatives. Use another.")
    else:
        make = timm.optim.create_optimizer_v2
        arguments |= {"opt": settings.kind, "momentum": settings.momentum}
    optimizer = call(make, "optimizer", groups, **arguments)
    if not isinstance(optimizer, Optimizer):
        raise UserError(f"optimizer.{TARGET}={settings.name} is not a torch optimiser.")
    if settings.momentum != OptimizerSettings.momentum and "momentum" not in optimizer.defaults:
        if "betas" not in optimizer.defaults:
            raise UserError(f"{settings.name} has no momentum. Drop optimizer.momentum.")
        for group in optimizer.param_groups:
            group["betas"] = settings.momentum, *group["betas"][1:]
    return optimizer


def fuses(settings: OptimizerSettings, obstacle: str | None) -> bool:
    """Settle `optimizer.fused`. An `obstacle` says why this run cannot fuse."""
    if settings.fused and obstacle:
        raise UserError(f"optimizer.fused=true cannot be used: {obstacle} Leave the key out.")
    return settings.fused is not False and not obstacle


def build_optimizer(
    model: Model,
    settings: OptimizerSettings,
    late: list[nn.Parameter],
    backbone_lr_factor: float,
    fused: bool,
) -> Optimizer:
    """An optimiser of all that takes gradients, at the peak learning rate `settings.lr`.

    The `late` parameters will be frozen for the first steps. Norms, biases and the model's
    `no_weight_decay()` do not decay.
    """
    groups = _parameter_groups(model, settings, late, backbone_lr_factor)
    if not groups:
        raise UserError("No parameter of the model is left to train. Change finetune.train.")
    if not (settings.is_adamw or settings.name == "sgd"):
        return _other_optimizer(groups, settings)
    arguments = {"lr": settings.lr or 0.0, "fused": fused or None}
    if settings.kind == "sgd":
        nesterov = settings.nesterov and settings.momentum > 0
        arguments |= {"momentum": settings.momentum, "nesterov": nesterov}
        return call(torch.optim.SGD, "optimizer", groups, **arguments | settings.arguments)
    betas = {"betas": (settings.momentum, 0.999)}
    adamw = AdamWWithMuon if settings.muon_heads else torch.optim.AdamW
    return call(adamw, "optimizer", groups, **arguments | betas | settings.arguments)
