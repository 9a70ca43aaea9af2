"""Fitting a part's section to its `kind`, since `conf/` has the keys of the built-in kinds."""

import copy
from collections.abc import Container
from typing import Any

from anydet.models.parts.registry import PARTS, PartSettings, part_sections
from anydet.models.registry import model_class
from anydet_runtime.errors import UserError

Config = dict[str, Any]


def _drop_others_settings(
    slot: str, section: Config, default: PartSettings, given: Container[str]
) -> list[str]:
    """Remove the keys that only other kinds have. Returns a note on each that was given in vain."""
    registry, prefix, notes = PARTS[slot], f"model.{slot}.", []
    own = registry.get(section["kind"]).signature.names
    for key in [key for key in section if key not in own]:
        is_added = not hasattr(default, key)
        kinds = registry.everything() if is_added else registry.registered()
        owners = [name for name, kind in kinds.items() if key in kind.signature.names]
        if owners and prefix + key in given and section[key] != getattr(default, key, ...):
            if is_added and f"{prefix}kind" not in given:
                raise UserError(f"{prefix}{key} needs {prefix}kind={' or '.join(owners)}.")
            notes.append(f"{prefix}{key} does nothing for {prefix}kind={section['kind']}.")
        if owners and is_added:
            del section[key]
    return notes


def fit_to_kinds(
    config: Config, given: Container[str], inherited: Container[str]
) -> tuple[Config, list[str]]:
    """The config with each part's own defaults and without other kinds' settings; and notes.

    So one sweep can vary `kind`, and also give settings that only some of its kinds have.
    """
    config, notes = copy.deepcopy(config), []
    model = config["model"]
    defaults = part_sections(model_class(model.get("architecture")).settings_class)
    for slot, default in defaults.items():
        section = model.get(slot, {})
        if not isinstance(section, dict):
            raise UserError(f"model.{slot} is a section. Give model.{slot}.kind={section}.")
        section = model[slot] = {"kind": default.kind} | section
        notes += _drop_others_settings(slot, section, default, given)
        for setting in PARTS[slot].get(section["kind"]).signature.settings:
            key = f"model.{slot}.{setting.name}"
            if not (config.get("resume") or key in given or key in inherited):
                section[setting.name] = setting.default
    return config, notes
