"""A training config to which choices are added, beneath the keys that its user gave."""

import copy
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from anydet.base.nested import flatten, put
from anydet.config.compose import Composer
from anydet.config.hydra_errors import CONF
from anydet.config.overrides import key_of
from anydet.config.schema import TrainJob, parse_recipe_job


class Choice(NamedTuple):
    """Some overrides, and why they were chosen."""

    overrides: str
    reason: str


def _written(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_written, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _composed(model: str | None = None) -> dict[str, Any]:
    return Composer("train").compose(["experiment=auto", *([f"model={model}"] if model else [])])[0]


class Choices:
    """A config, and the choices that have been made in it.

    A key counts as given if an override names it, or if it differs from what `experiment=auto`
    alone composes. So the values of a user's own config files win too. So do the model, the
    backbone and the sizes that are `inherited` from starting weights; their other keys may change.
    """

    def __init__(
        self, config: dict[str, Any], overrides: Iterable[str], inherited: Iterable[str] = ()
    ) -> None:
        self.config: dict[str, Any] = copy.deepcopy(config) | {"auto_settings": False}
        self.made: list[Choice] = []
        self._composed = cache(_composed)  # which copies of these choices share
        neutral = dict(flatten(_composed()))
        self._given = {key_of(each) for each in overrides}
        if config.get("model_name") != neutral["model_name"]:
            self._given.add("model")
            # A user's own model is not among these, so all of its keys count as given.
            if (CONF / "model" / f"{config.get('model_name')}.yaml").is_file():
                neutral |= dict(flatten(_composed(config["model_name"])["model"], "model."))
        self._given |= {key for key, value in flatten(config) if neutral.get(key, ...) != value}
        for key in inherited:
            if key.startswith("model.") and key != "model.backbone.name":
                self._given.discard(key)
            else:
                self._given.add(key)

    def is_given(self, *keys: str) -> bool:
        """Whether the user has given any of these keys."""
        return not self._given.isdisjoint(keys)

    def __getitem__(self, key: str) -> Any:
        return dict(flatten(self.config))[key]

    def get(self, key: str, default: Any) -> Any:
        """A key's value, or `default` if this model has no such key."""
        return dict(flatten(self.config)).get(key, default)

    def choose(self, reason: str, values: dict[str, Any]) -> None:
        """Set the keys that this config has, and that the user has not given."""
        present = dict(flatten(self.config))
        values = {k: v for k, v in values.items() if k in present and not self.is_given(k)}
        for key, value in values.items():
            put(self.config, key, value)
        if values:
            overrides = " ".join(f"{key}={_written(value)}" for key, value in values.items())
            self.made.append(Choice(overrides, reason))

    def revise(self, reason: str, key: str, value: Any) -> None:
        """Choose again a key that was chosen by itself."""
        self.made = [each for each in self.made if not each.overrides.startswith(f"{key}=")]
        self.choose(reason, {key: value})

    def choose_model(self, reason: str, name: str) -> None:
        """Start again from the defaults of another model. This must be the first choice."""
        given = [(key, value) for key, value in flatten(self.config) if self.is_given(key)]
        self.config = copy.deepcopy(self._composed(name)) | {"auto_settings": False}
        for key, value in given:
            put(self.config, key, value)
        self.made.append(Choice(f"model={name}", reason))

    def job(self) -> TrainJob:
        """The config as it stands, typed."""
        return parse_recipe_job(TrainJob, self.config)
