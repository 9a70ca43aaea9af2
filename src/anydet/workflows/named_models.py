"""The models that a config names: their files, and the settings that they bring."""

from pathlib import Path
from typing import Any

from anydet.config.compose import Composer
from anydet.config.given import Given
from anydet.config.overrides import key_of
from anydet.weights.places import find_model, is_published, model_file
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError

Config = dict[str, Any]


def _with_weights_file(section: Config, key: str) -> Config:
    """A folder without a model of ours may hold one in another library's layout."""
    if not isinstance(place := section.get("weights"), str):
        return section
    found = find_model(Path(place).expanduser())
    if is_export(found or Path(place)):
        raise UserError(
            f"{key}={place} is an export, whose weights cannot be loaded into a model. Give the "
            "run that it was made from, or its checkpoint."
        )
    return section | {"weights": str(found)} if found else section


def with_model_files(config: Config) -> Config:
    """The config with a model's file in place of each folder of a run or an export."""
    if isinstance(place := config.get("checkpoint"), str) and place and not is_published(place):
        config = config | {"checkpoint": str(model_file(place))}
    if isinstance(model := config.get("model"), dict):
        model = _with_weights_file(model, "model.weights")
        if isinstance(backbone := model.get("backbone"), dict):
            model = model | {"backbone": _with_weights_file(backbone, "model.backbone.weights")}
        config = config | {"model": model}
    return config


def with_model_settings(
    config: Config, overrides: list[str], given: Given, composer: Composer
) -> tuple[Config, frozenset[str], list[str]]:
    """The config with what its weights and parts bring, the keys that weights decide, and notes."""
    if not isinstance(model := config.get("model"), dict) or "architecture" not in model:
        return config, frozenset(), []
    # These import the models, which a command with an export does without.
    from anydet.config.inheritance import Inheritance, inherit, on_base_of_subclass
    from anydet.config.parts import fit_to_kinds

    def compose(name: str) -> Config:
        return composer.composed([*overrides, f"model={name}"]).config

    def defaults(name: str) -> Config:
        return Composer("train").composed([f"model={name}"]).config

    is_new = not config.get("resume")
    if is_new and "model.architecture" in map(key_of, overrides) and "model" not in given:
        config = on_base_of_subclass(config, compose)
    starts = [x.get("weights") for x in (model, model.get("backbone")) if isinstance(x, dict)]
    inherits = is_new and any(isinstance(each, str) and each for each in starts)
    start = inherit(config, given, compose, defaults) if inherits else Inheritance(config)
    config, notes = fit_to_kinds(start.config, given, start.keys)
    return config, start.keys, [*start.notes, *notes]
