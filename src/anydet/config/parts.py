"""Fitting a part's section to its `kind`, since `conf/` has the keys of the built-in kinds."""

import copy
from collections.abc import Container
from typing import Any

from anydet.models.parts.registry import PARTS, part_sections
from anydet.models.registry import model_class
from anydet_runtime.errors import UserError

Config = dict[str, Any]


def fit_to_kinds(
    config: Config, given: Container[str], inherited: Container[str]
) -> tuple[Config, list[str]]:
    """The config with each part's own defaults and without other kinds' settings; and notes.

    So one sweep can vary `kind`, and also give settings that only some of its kinds have.
    """
    config, notes = copy.deepcopy(config), []
    model = config["model"]
    for slot, default in part_sections(
        model_class(model.get("architecture")).settings_class
    ).items():
        if not isinstance(section := model.get(slot), dict):
            continue
        name, prefix = section.get("kind", default.kind), f"model.{slot}."
        signature = PARTS[slot].get(name).signature
        for setting in () if config.get("resume") else signature.settings:
            if prefix + setting.name not in given and prefix + setting.name not in inherited:
                section[setting.name] = setting.default
        kinds = PARTS[slot].everything()
        for key in [key for key in section if key not in signature.names]:
            owners = [other for other, kind in kinds.items() if key in kind.signature.names]
            if owners and not hasattr(default, key):
                if prefix + key in given and f"{prefix}kind" not in given:
                    raise UserError(f"{prefix}{key} needs {prefix}kind={' or '.join(owners)}.")
                del section[key]
            if owners and prefix + key in given:
                notes.append(f"{prefix}{key} does nothing for {prefix}kind={name}.")
    return config, notes
