"""The config and the overrides in a run's folder: writing them, and resuming from them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anydet.base.nested import KeyPath, flatten, leaves, with_leaves_changed, with_texts_changed
from anydet.base.redaction import (
    NOT_STORED,
    Withheld,
    withheld_text,
    without_credentials,
    without_secrets,
)
from anydet.config.interpolations import (
    escaped,
    has_secret_name,
    is_interpolation,
    unescaped,
    value_at,
    withheld_values,
)
from anydet.config.overrides import key_of, storable_override
from anydet.runlog.settings import database_of
from anydet.storage.outputs import HYDRA_FOLDER, write_output
from anydet_runtime.errors import UserError, first_few, first_line

Config = dict[str, Any]

_OVERRIDES = Path(HYDRA_FOLDER, "overrides.yaml")
_LENGTHS = ("trainer.max_steps", "trainer.max_epochs", "trainer.earlier_lengths", "budget_minutes")
# The key that tells which kind of thing a group's section describes.
_KINDS = {"model": "architecture", "optimizer": "kind", "schedule": "kind", "data": "format"}


def _as_written(key: KeyPath, value: Any) -> Any:
    """What reads back as this value, or for a secret as whatever the environment then has."""
    literal = escaped(without_credentials(value)) if isinstance(value, str) else value
    return withheld_text(key, value) or literal


def write_config(folder: Path, config: Config) -> Path:
    """Write `config.yaml`, without secrets."""
    written = with_leaves_changed(config | {"output_dir": str(folder)}, _as_written)
    return write_output(folder / "config.yaml", OmegaConf.to_yaml(written))


def _read_overrides(folder: Path) -> list[str]:
    """An older run's folder may lack them."""
    path = folder / _OVERRIDES
    return yaml.safe_load(path.read_bytes()) if path.is_file() else []


def keys_given_to(folder: Path) -> set[str]:
    """The keys of the overrides that the run in `folder` has had so far."""
    return set(map(key_of, _read_overrides(folder)))


def write_overrides(folder: Path, overrides: Iterable[str]) -> None:
    """Write `.hydra/overrides.yaml`. A resumed run's replace the earlier ones of the same keys."""
    every = [*_read_overrides(folder), *(without_secrets(storable_override(x)) for x in overrides)]
    latest = {key_of(each): each for each in every if not re.match(r"\W*(resume=|hydra[./])", each)}
    write_output(folder / _OVERRIDES, yaml.safe_dump(list(latest.values()), allow_unicode=True))


def _load(folder: Path) -> DictConfig:
    try:
        node = OmegaConf.load(path := folder / "config.yaml")
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{folder / 'config.yaml'} cannot be read: {first_line(error)}.") from error
    if not isinstance(node, DictConfig):
        raise UserError(f"{path} is not a config. Give an earlier run's output_dir.")
    return node


def read_config(folder: Path) -> Config:
    """The config of the run in `folder`, of this or of an earlier version.

    The folder may be someone else's, so `${oc.env:NAME}` stays text until `with_environment`.
    """
    stored = with_texts_changed(OmegaConf.to_container(_load(folder)), unescaped)
    database = database_of(stored.get("tracking", {}).get("uri") or "")
    if database and not database.exists():
        stored["tracking"]["uri"] = None  # the store has moved, so the default is the better guess
    if stored.get("trainer", {}).get("max_epochs") == -1:  # older configs mean unset by it
        stored["trainer"]["max_epochs"] = None
    return {"model_name": None} | stored


def with_environment(config: Config, folder: Path) -> tuple[Config, list[Withheld]]:
    """Resolve the interpolations that `config` still has from `folder`, which the user trusts.

    Also returns the values that must not be stored.
    """
    node = _load(folder)
    written = dict(leaves(OmegaConf.to_container(node)))
    kept = set[KeyPath]()

    def value_of(key: KeyPath, value: Any) -> Any:
        name, text = ".".join(map(str, key)), written.get(key)
        if value == text == NOT_STORED and has_secret_name(key):
            raise UserError(f"{name} is a secret, so {folder} does not store it. Give it again.")
        if not is_interpolation(text) or value != unescaped(str(text)):
            return value
        kept.add(key)
        try:
            return value_at(node, key)
        except OmegaConfBaseException as error:
            raise UserError(
                f"{folder / 'config.yaml'} has {name}={text}, which cannot be resolved: "
                f"{first_line(error)}.\nSet its variable, or give that key again."
            ) from error

    resolved = with_leaves_changed(config, value_of)
    withheld = withheld_values(node, resolved)
    return resolved, [x for x in withheld if any(x.key[: len(key)] == key for key in kept)]


def _copy_key(key: str, source: Config, target: Config) -> None:
    """A key that `source` lacks is removed from `target`."""
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(source.get(section), dict):  # a list, or nothing: it goes as a whole
            name = section
            break
        if not isinstance(target.get(section), dict):
            target[section] = {}
        source, target = source[section], target[section]
    if name in source:
        target[name] = source[name]
    else:
        target.pop(name, None)


def _kind(config: Config, section: str) -> object:
    kind = config[section].get(_KINDS[section])
    return kind == "synthetic" if section == "data" else kind


def _keys_set_by(
    new: list[str], old: list[str], config: Config, stored: Config, compose: Callable[..., Config]
) -> list[str]:
    """The keys that the `new` choices of groups set. Defaults that they leave alone do not count.

    `old` are the choices that the run was started with, which have had their effect.
    """
    neutral = compose(old)
    if _kind(neutral, "data") and not _kind(config, "data"):  # synthetic data has sizes of its own
        neutral = compose([*old, "data=custom"])
    defaults = dict(flatten(neutral))
    keys = [key for key, value in flatten(config) if defaults.get(key, ...) != value]
    for section, name in _KINDS.items():
        chosen = section in map(key_of, new) or f"{section}.{name}" in keys
        if chosen and _kind(config, section) != _kind(stored, section):
            keys.append(section)  # the stored keys describe another kind of thing
    return keys


def resumed_config(
    config: Config, overrides: Sequence[str], compose: Callable[[list[str]], Config]
) -> tuple[Config, list[str]]:
    """The stored config of the run that `resume` names, changed by `overrides`; and notes.

    `config` is what the overrides give by themselves, and `compose` gives that for others.
    """
    automatic = config["resume"] == "auto"
    if automatic and not config["output_dir"]:
        raise UserError("resume=auto needs a fixed output_dir, where it looks for an earlier run.")
    folder = Path(config["output_dir"] if automatic else config["resume"]).expanduser().absolute()
    if automatic and not (folder / "config.yaml").is_file():
        return config | {"resume": None}, []
    if not (folder / "config.yaml").is_file():
        raise UserError(f"resume={folder} has no config.yaml. Give an earlier run's output_dir.")
    if config["output_dir"] and Path(config["output_dir"]).resolve() != folder.resolve():
        raise UserError(
            "A resumed run goes on in its own folder, so drop output_dir. To start a new run "
            "from its weights, use model.weights=CHECKPOINT."
        )
    stored, earlier, notes = read_config(folder), _read_overrides(folder), []
    before = dict(flatten(stored))
    # The run has settled these: a budget into a length, and a class map behind that of its weights.
    settled = ["data.class_map", *(["budget_minutes"] if automatic else [])]
    overrides = [each for each in overrides if key_of(each) not in settled or each not in earlier]
    # A name without a dot is a group if it stands for a section, or for no key at all.
    tops = [each for each in overrides if not {".", "/"} & set(key_of(each))]
    groups = [each for each in tops if isinstance(config.get(key_of(each), {}), dict)]
    keys = given = [key_of(each) for each in overrides if each not in groups]
    if new := [each for each in groups if each not in earlier]:
        old = [each for each in overrides if each in groups and each in earlier]
        keys = _keys_set_by(new, old, config, stored, compose) + given
    if set(_LENGTHS) & set(keys):  # one length replaces the other
        keys = [*keys, *_LENGTHS]
    for key in keys:
        if key.partition(".")[0] in config:
            _copy_key(key, config, stored)
    if new:
        changes = [
            f"{key} from {before.get(key)} to {value}"
            for key, value in flatten(stored)
            if before.get(key, ...) != value and key not in given
        ]
        effect = first_few(changes, 12) or "none of the stored keys; give any one by itself"
        notes.append(f"On this resumed run, {' '.join(new)} changes {effect}.")
    return config | stored | {"resume": str(folder), "output_dir": str(folder)}, notes
