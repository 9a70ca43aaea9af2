"""A checkpoint that is given as starting weights brings its model, its sizes and its class map."""

import copy
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from anydet.base.nested import flatten, put
from anydet.base.redaction import SECRET_NAME
from anydet.config.data import data_for
from anydet.config.given import Given
from anydet.config.hydra_errors import CONF
from anydet.config.overrides import as_override
from anydet.models.parts.registry import PARTS, part_sections
from anydet.models.registry import base_architecture, model_class
from anydet.tasks import task_named
from anydet.weights.checkpoints import Checkpoint, load_checkpoint
from anydet.weights.places import is_published
from anydet.weights.published import published
from anydet_runtime.errors import UserError
from anydet_runtime.preprocessing import Preprocessing

Config = dict[str, Any]
Compose = Callable[[str], Config]  # the command's config with this choice of model=

# These say where a model starts from, and are nothing that it has learnt with.
_STARTING_KEYS = ("weights", "backbone.weights", "backbone.pretrained", "size", "network")
_WHOLE_KEYS = ("min_size", "max_size", "canvas")
_TILE_KEYS = ("tile", "tile_scale", "tile_overlap", "tile_whole_image")


class Inheritance(NamedTuple):
    """A config with what its starting weights bring."""

    config: Config
    keys: frozenset[str] = frozenset()  # that the weights have decided; `model` is the choice
    notes: tuple[str, ...] = ()


def _model_keys(section: Config) -> Config:
    """A `model` section's dotted keys, with lists for tuples, as a composed config has them."""
    return dict(flatten(json.loads(json.dumps(section, default=str))))


def _defaults_of(name: str, compose: Compose) -> Config:
    return _model_keys(compose(name)["model"])


def _choice_of(stored: Checkpoint, defaults: Compose) -> str:
    """The choice of `model=` whose defaults the checkpoint's run has started from.

    If it has no name, or that of a user's file, it is the one that differs in the fewest keys.
    """
    architecture, own = stored.model.architecture, _model_keys(asdict(stored.model))
    base = base_architecture(architecture)
    files = [CONF / "model" / f"{base}{end}.yaml" for end in ("", "_small", "_v2")]
    names = list(dict.fromkeys([*(file.stem for file in files if file.is_file()), architecture]))
    if stored.model_name in names or len(names) == 1:
        return stored.model_name if stored.model_name in names else names[0]

    def distance(name: str) -> int:
        return sum(own.get(key) != value for key, value in _defaults_of(name, defaults).items())

    return min(names, key=distance)


def _is_secret(key: str) -> bool:
    return bool(SECRET_NAME.search(key.rpartition(".")[2]))


def _model_values(stored: Checkpoint, chosen: Config, trained_from: Config) -> Config:
    """The stored `model.*` values, where the `chosen` model has the defaults of the stored one.

    A key at `auto` is settled later, from the batch size and the stored value.
    """
    return {
        f"model.{key}": value
        for key, value in _model_keys(asdict(stored.model)).items()
        if key in chosen
        and chosen[key] == trained_from.get(key)
        and chosen[key] != "auto"
        and key not in _STARTING_KEYS
        and not _is_secret(key)
    }


def _with_added_keys(values: Config, stored: Checkpoint, chosen: Config, given: Given) -> Config:
    """`values` with the settings that a subclass or a part adds, where that is still the same."""
    own, values = _model_keys(asdict(stored.model)), dict(values)

    def outcome(key: str) -> Any:
        is_given = f"model.{key}" in given
        return chosen.get(key) if is_given else values.get(f"model.{key}", chosen.get(key))

    added = []
    if outcome("architecture") == stored.model.architecture:
        sections = {key.partition(".")[0] for key in chosen}
        added = [key for key in own if key.partition(".")[0] not in sections]
    for slot, section in part_sections(stored.model).items():
        if kind := outcome(f"{slot}.kind"):
            keys = [f"{slot}.{each.name}" for each in PARTS[slot].get(kind).signature.settings]
            values = {k: v for k, v in values.items() if k.removeprefix("model.") not in keys}
            added += [key for key in keys if key in own and kind == section.kind]
    return values | {f"model.{key}": own[key] for key in added if not _is_secret(key)}


def _data_values(stored: Checkpoint, data: Config, given: Given) -> Config:
    """The stored sizes, adjusted to those that are given."""
    own = {key: value for key, value in data.items() if f"data.{key}" in given}
    settled = data_for(own, stored.data)
    keys = [*asdict(Preprocessing()), "bands"]
    resized = any(own.get(key) not in (None, getattr(stored.data, key)) for key in _WHOLE_KEYS)
    if not stored.data.tile or (resized and "tile" not in own):  # tiles would ignore those sizes
        keys = [key for key in keys if key not in _TILE_KEYS]
    elif own.get("tile", stored.data.tile) != stored.data.tile:
        keys.remove("tile_whole_image")
    keys = [key for key in keys if key in settled and key not in stored.model.preprocessing]
    return {f"data.{key}": settled[key] for key in keys}


def _with_choice(config: Config, before: Config, after: Config) -> Config:
    """`config` with the changes that another choice of `model=` makes to its composed form."""
    model = after["model"] | {"weights": config["model"]["weights"]}  # its file has been found
    config, earlier = copy.deepcopy(config) | {"model": model}, dict(flatten(before))
    for key, value in flatten(after):
        if not key.startswith("model.") and earlier.get(key) != value:
            put(config, key, value)
    return config


def on_base_of_subclass(config: Config, compose: Compose) -> Config:
    """The config on the choice of `model=` that its `model.architecture` derives from."""
    name, base = config.get("model_name"), base_architecture(config["model"]["architecture"])
    if name is None or name.startswith(base):
        return config
    return _with_choice(config, compose(name), compose(base))


def _from_whole_model(
    config: Config, stored: Checkpoint, given: Given, compose: Compose, defaults: Compose
) -> tuple[Config, Config]:
    """The config on the stored model's choice, unless another is given; and the values to set."""
    values: Config = {}
    name, own = config.get("model_name"), config["model"]["architecture"]
    is_kin = base_architecture(own) == base_architecture(stored.model.architecture)
    is_chosen = "model" in given or ("model.architecture" in given and not is_kin)
    if not is_chosen:
        choice = _choice_of(stored, defaults)
        if choice != name:
            config = _with_choice(config, compose(str(name)), compose(choice))
        values["model_name"] = stored.model_name or choice
    chosen = trained_from = _model_keys(config["model"])
    same_kind = chosen["architecture"] == stored.model.architecture
    # Some commands' configs, and older checkpoints, have no name.
    if is_chosen and not (same_kind and (stored.model_name or name) == (name or stored.model_name)):
        trained_from = _defaults_of(_choice_of(stored, defaults), defaults)
    values |= _model_values(stored, chosen, trained_from)
    if is_chosen:
        values.pop("model.architecture", None)
    values = _with_added_keys(values, stored, chosen, given)
    if "data.min_size" in given or "data.tile" in given:
        values.pop("model.resolution", None)  # which would win over them
    if task_named(model_class(chosen["architecture"]).task).family == stored.task.family:
        values |= _data_values(stored, config["data"], given)
    values = {key: value for key, value in values.items() if key not in given}
    class_map = config["data"].get("class_map")
    if stored.data.class_map and (class_map is not None or "data.class_map" not in given):
        values["data.class_map"] = data_for({"class_map": class_map}, stored.data)["class_map"]
    return config, values


def _on_published_model(config: Config, given: Given, compose: Compose) -> Inheritance:
    """The config on the choice of `model=` that its published weights were trained as."""
    if "model" in given or "model_name" in given:  # a run's config.yaml has the latter
        return Inheritance(config)
    start, name = published(config["model"]["weights"]), str(config.get("model_name"))
    is_kin = base_architecture(config["model"]["architecture"]) == start.architecture
    if "model.architecture" in given and not is_kin:
        return Inheritance(config)
    config = _with_choice(config, compose(name), compose(start.model))
    note = f"{start.address} brings model={start.model}. Its licence: {start.licence}."
    return Inheritance(config, frozenset({"model"}), (note,))


def inherit(config: Config, given: Given, compose: Compose, defaults: Compose) -> Inheritance:
    """Fill the keys that are not `given` from the checkpoint that the model starts from.

    `compose` gives this command's config with a choice of `model=`, and `defaults` a plain one.
    """
    model = config["model"]
    if is_published(model.get("weights") or ""):
        return _on_published_model(config, given, compose)
    path = Path(model.get("weights") or model["backbone"]["weights"]).expanduser()
    try:
        stored = load_checkpoint(path)
    except UserError:  # they are someone else's weights, or loading them will say what is wrong
        return Inheritance(config)
    named, values = config.get("model_name"), dict[str, Any]()
    if model.get("weights"):
        config, values = _from_whole_model(config, stored, given, compose, defaults)
    elif stored.model.timm_backbone and "model.backbone.name" not in given:
        values = {"model.backbone.name": stored.model.timm_backbone.name}
    config, before = copy.deepcopy(config), _model_keys(config) | {"model_name": named}
    for key, value in values.items():
        put(config, key, value)
    shown = {"model" if key == "model_name" else key: value for key, value in values.items()}
    changed = [
        as_override(name, value)
        for key, (name, value) in zip(values, shown.items(), strict=True)
        if json.loads(json.dumps(value)) != before.get(key)
    ]
    notes = (f"As in the training of {path}: {' '.join(changed)}",) if changed else ()
    return Inheritance(config, frozenset(shown), notes)
