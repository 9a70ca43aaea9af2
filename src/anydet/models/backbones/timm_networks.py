"""Creating timm networks, and adapting their input and their norms."""

import inspect
from typing import Any

import timm
import torch
from torch import Tensor, nn

from anydet.models.layers.norms import FrozenNorm, Norm, fold, make_norm
from anydet_runtime.errors import UserError, first_line, suggestion


class PretrainedUnavailable(UserError):
    """The backbone's pretrained weights are neither cached nor reachable."""

    @classmethod
    def of(cls, name: str, cause: BaseException) -> "PretrainedUnavailable":
        """The error for the network `name`, with its cure."""
        return cls(
            f"The pretrained weights of {name} could not be fetched: {first_line(cause)}.\n"
            "Check the network, give a local file as model.backbone.weights=FILE, or start from "
            "random weights with model.backbone.pretrained=false."
        )


def _check_name(name: str) -> None:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        near = suggestion(architecture.lower(), timm.list_models())
        raise UserError(f"model.backbone.name={name} is not a timm model.{near}")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        near = suggestion(name, tagged) or f" Use {architecture} alone for its default."
        raise UserError(f"model.backbone.name={name}: timm has no weights tagged {tag}.{near}")


def hub_repository(name: str) -> str | None:
    """Where on the Hugging Face Hub timm looks for this model's weights."""
    _check_name(name)
    config = timm.models.get_pretrained_cfg(name)
    return config.hf_hub_id if config else None


def constructor_takes(name: str, argument: str) -> bool:
    """Whether a class of this model's timm family is built with `argument`."""
    _check_name(name)
    family = inspect.getmodule(timm.models.model_entrypoint(name.partition(".")[0]))
    networks = [
        member
        for _, member in inspect.getmembers(family, inspect.isclass)
        if issubclass(member, nn.Module) and hasattr(member, "forward_features")
    ]
    return any(argument in inspect.signature(network).parameters for network in networks)


def _cached_weights(name: str) -> dict[str, Any]:
    """What makes timm read a download that it has. It would first ask the Hub for a newer one."""
    from huggingface_hub import try_to_load_from_cache

    config = timm.models.get_pretrained_cfg(name)
    if not (config and config.hf_hub_id) or config.hf_hub_filename:
        return {}
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return {"file": file, "custom_load": False} if isinstance(file, str) else {}


def create_network(name: str, pretrained: bool, **arguments: Any) -> Any:
    """Call `timm.create_model`, turning its failures into causes and cures."""
    _check_name(name)
    if pretrained and not timm.models.get_pretrained_cfg(name).has_weights:  # type: ignore[union-attr]
        raise UserError(
            f"timm has no pretrained weights for {name}. Set model.backbone.pretrained=false."
        )
    try:
        overlay = _cached_weights(name) if pretrained else None
        return timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, **arguments)
    except Exception as error:  # the hub's client raises many unrelated types
        if not pretrained:
            raise UserError(
                f"timm cannot build {name} for this task: {first_line(error)}. "
                "Choose another model.backbone.name."
            ) from error
        create_network(name, False, **arguments)  # raises if the download was not the trouble
        raise PretrainedUnavailable.of(name, error) from error


def outline_of(name: str) -> Any:
    """The whole network without its values. timm's feature extractors drop its methods."""
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return timm.create_model(name)


def plain_name(key: str) -> str:
    """A tensor's name, made alike for a network and its feature extractor.

    timm's extractors rename `stages.0` to `stages_0`, or nest the network in `model`.
    """
    return key.removeprefix("module.").removeprefix("model.").replace(".", "_")


def replace_norms(network: nn.Module, kind: Norm, foldable: dict[str, str]) -> None:
    """Replace every batch norm by `kind`, keeping its values. `foldable` comes from `probe`."""
    if kind == "batch":
        return
    for name, old in list(network.named_modules()):
        if isinstance(old, nn.BatchNorm2d):
            new = make_norm(kind, old.num_features, old.eps)
            new.load_state_dict(old.state_dict(), strict=False)
            new.act = nn.Sequential(*old.children())
            network.set_submodule(name, new)
            if isinstance(new, FrozenNorm) and name in foldable:
                conv = network.get_submodule(foldable[name])
                assert isinstance(conv, nn.Conv2d)
                fold(conv, new)


class PixelNormalizer(nn.Module):
    """Applies the mean and deviation that a network was trained with. Checkpoints store both."""

    mean: Tensor
    std: Tensor

    def __init__(self, pretrained_cfg: dict[str, Any]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(pretrained_cfg["mean"], dtype=torch.float32))
        self.register_buffer("std", torch.tensor(pretrained_cfg["std"], dtype=torch.float32))

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> Tensor:
        """uint8 [B, 3, H, W] -> float32, channels-last, and zero outside `sizes` [B, 2]."""
        pixels = images.contiguous(memory_format=torch.channels_last).float()
        pixels = (pixels / 255 - self.mean[:, None, None]) / self.std[:, None, None]
        if sizes is None:
            return pixels
        rows = torch.arange(images.shape[2], device=images.device) < sizes[:, :1]
        columns = torch.arange(images.shape[3], device=images.device) < sizes[:, 1:]
        return pixels.mul_(rows[:, None, :, None] & columns[:, None, None, :])
