"""anydet's own choices of `model=` and `data=`, read from their files without composing."""

from copy import deepcopy
from functools import cache
from typing import Any

from omegaconf import OmegaConf

from anydet.base.nested import flatten
from anydet.config.hydra_errors import CONF


def has_preset(group: str, name: str | None) -> bool:
    """Whether `GROUP=NAME` is one of anydet's own choices."""
    return (CONF / group / f"{name}.yaml").is_file()


@cache
def preset(group: str, name: str) -> dict[str, Any]:
    """The dotted keys of a choice within its section, over those of the choices that it extends."""
    values: Any = OmegaConf.to_container(OmegaConf.load(CONF / group / f"{name}.yaml"))
    bases = [preset(group, base) for base in values.pop("defaults", ()) if base != "_self_"]
    return {key: value for each in (*bases, dict(flatten(values))) for key, value in each.items()}


def model_preset(name: str) -> dict[str, Any]:
    """The dotted keys that `model=NAME` sets: its section, and its own way of training."""
    training = preset("model_defaults", name) if has_preset("model_defaults", name) else {}
    own = {"model_name": name, **dict(flatten(preset("model", name), "model.")), **training}
    return deepcopy(own)  # a run may fill an empty section, and the next must find it empty
