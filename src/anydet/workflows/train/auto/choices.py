"""A training's settings, to which choices are added beneath the keys that its user gave."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

from anydet.base.nested import flatten, put
from anydet.config.given import Given
from anydet.config.overrides import as_override
from anydet.config.presets import has_preset, model_preset, preset
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.models.registry import base_architecture

_DEFAULT_MODEL = "maskrcnn_small"


class Choice(NamedTuple):
    """Some overrides, and why they were chosen."""

    overrides: str
    reason: str


def _set_by_groups(values: dict[str, Any]) -> set[str]:
    """The keys that a user's own model, or another choice of `data=`, has given other values."""
    name = values["model_name"]
    presets = name, base_architecture(values["model.architecture"]), _DEFAULT_MODEL
    neutral = model_preset(next(each for each in presets if has_preset("model", each)))
    neutral |= flatten(preset("data", "custom"), "data.")
    keys = {key for key in values if key.startswith(("model.", "data."))}
    changed = {key for key in keys if values[key] != neutral.get(key, ...)}
    return changed if name == _DEFAULT_MODEL else changed | {"model"}


class Choices:
    """Settings by their dotted keys, and the choices that have been made in them.

    No choice changes a key that is `given`, or that an earlier choice has set. Of the keys that are
    `inherited` from starting weights, the model, the backbone and the sizes stay too.
    """

    def __init__(self, config: dict[str, Any], given: Given, inherited: Iterable[str] = ()) -> None:
        self.made: list[Choice] = []
        self._config: dict[str, Any] = copy.deepcopy(config) | {"auto_settings": False}
        self._given, self._chosen = given, set[str]()
        self._kept = _set_by_groups(self._values)
        for key in inherited:
            if key.startswith("model.") and key != "model.backbone.name":
                self._kept.discard(key)
            else:
                self._kept.add(key)

    @property
    def _values(self) -> dict[str, Any]:
        return dict(flatten(self._config))

    def _has(self, key: str) -> bool:
        """An empty section, such as `model.config`, takes any key."""
        return key in self._values or self._values.get(key.rpartition(".")[0]) == {}

    def _set(self, values: dict[str, Any]) -> None:
        for key, value in values.items():
            put(self._config, key, value)

    def is_given(self, *keys: str) -> bool:
        """Whether the user, or an earlier choice, has set any of these keys."""
        return any(key in self._given or key in self._kept or key in self._chosen for key in keys)

    def given_keys(self) -> list[str]:
        """All keys that are no longer open."""
        return [key for key in self._values if self.is_given(key)]

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def get(self, key: str, default: Any) -> Any:
        """A key's value, or `default` if this model has no such key."""
        return self._values.get(key, default)

    def choose(self, reason: str, values: dict[str, Any]) -> None:
        """Set those of the keys that these settings have, and that are still open."""
        values = {k: v for k, v in values.items() if self._has(k) and not self.is_given(k)}
        self._set(values)
        self._chosen |= values.keys()
        if values:
            overrides = " ".join(as_override(key, value) for key, value in values.items())
            self.made.append(Choice(overrides, reason))

    def revise(self, reason: str, key: str, value: Any) -> None:
        """Choose again a key that was chosen by itself."""
        self.made = [each for each in self.made if not each.overrides.startswith(f"{key}=")]
        self._chosen.discard(key)
        self.choose(reason, {key: value})

    def choose_model(self, reason: str, name: str) -> None:
        """Take the open keys from the preset of another model, as `model=NAME` would."""
        values, self._config["model"] = self._values, {}
        kept = {k: v for k, v in values.items() if k.startswith("model.") and self.is_given(k)}
        own = model_preset(name).items()
        self._set({k: v for k, v in own if k not in values or not self.is_given(k)} | kept)
        self._chosen.add("model")
        self.made.append(Choice(f"model={name}", reason))

    def job(self) -> TrainJob:
        """The settings as they stand, typed and checked like a user's own."""
        return parse_recipe_job(TrainJob, self._config)
