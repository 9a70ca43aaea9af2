"""Whether a backbone's pretrained weights can be had on this machine."""

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError

from anydet.models.backbones.timm_networks import (
    PretrainedUnavailable,
    create_network,
    hub_repository,
)
from anydet.models.base import ModelSettings

_FILES = "model.safetensors", "pytorch_model.bin"


def _is_cached(name: str) -> bool:
    repository = hub_repository(name)
    return bool(repository and any(hub.try_to_load_from_cache(repository, x) for x in _FILES))


def check_hub(name: str) -> None:
    """Ask once: without a network, the hub's client would retry in silence for most of a minute."""
    if not (repository := hub_repository(name)) or _is_cached(name):
        return
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILES[0]), timeout=30)
    except HfHubHTTPError:
        pass  # the hub answered, and timm knows which other files to try
    except Exception as error:  # the type depends on the version's HTTP library
        raise PretrainedUnavailable.of(name, error) from error


def can_fetch_backbone(model: ModelSettings) -> bool:
    """Fetch the pretrained backbone that a model starts from, if any, and tell how that went."""
    backbone = model.timm_backbone
    if not (backbone and backbone.pretrained) or backbone.weights or model.weights:
        return True
    try:
        if not _is_cached(backbone.name):
            check_hub(backbone.name)
            create_network(backbone.name, pretrained=True)
    except PretrainedUnavailable:
        return False
    return True
