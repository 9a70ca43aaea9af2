"""Hydra's refusals, as a cause and a cure."""

import re
from functools import cache
from pathlib import Path

import yaml
from hydra.errors import MissingConfigException, OverrideParseException

from anydet.base.nested import flatten
from anydet_runtime.errors import first_line, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel; beside `src` in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
_GROUPS_WITH_KEYS = ("model", "data", "optimizer", "schedule", "accelerator", "precision")
_WITH_A_CHECKPOINT = "To score a checkpoint with other settings, give model= and model.weights=. "
_OTHER_CHOICES = {
    "optimizer": "; any of timm's goes by optimizer.kind=NAME",
    "model": "; or install the package that has it, or name its module in imports=[...]",
}


@cache
def known_keys(command: str) -> frozenset[str]:
    """Every group, and every key that `conf` has for this command under some choice of groups."""
    groups = [p for p in CONF.glob("*/*.yaml") if p.parent.name in _GROUPS_WITH_KEYS]
    found = {path.parent.name for path in CONF.glob("*/*.yaml")}
    for path in [CONF / f"{command}.yaml", *CONF.glob("_*.yaml"), *groups]:
        text = path.read_text(encoding="utf-8")
        at_top = path.parent == CONF or "@package _global_" in text
        found.update(dict(flatten(yaml.safe_load(text), "" if at_top else f"{path.parent.name}.")))
    return frozenset(key for key in found if not re.search(r"^hydra|defaults$", key))


def explain(error: Exception, command: str) -> str:
    """The message for an error in composing this command's config."""
    text = str(error)
    if plugin := re.search(r"hydra/(?:launcher|sweeper)/(joblib|optuna|submitit)", text):
        return f'The {plugin[1]} plugin comes with the sweep extra: pip install "anydet[sweep]".'
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        cure = f"Use {', '.join(options)}{_OTHER_CHOICES.get(group, '')}."
        return f"{group}={name} is unknown.{suggestion(name, options)} {cure}"
    if match := re.match(r"Could not override '([^']+)'", text):
        key, known = match[1], known_keys(command)
        if key in known:
            owner = f"this {key.partition('.')[0]}" if "." in key else f"anydet {command}"
            cure = _WITH_A_CHECKPOINT if (command, owner) == ("evaluate", "this model") else ""
            return f"{key} is not a setting of {owner}. {cure}See --help."
        same_ending = sorted(name for name in known if name.endswith(f".{key.split('.')[-1]}"))
        near = suggestion(key, known) or "".join(f" Did you mean {n}?" for n in same_ending[:1])
        return f"{key} is not a setting.{near or ' See --help.'}"
    if isinstance(error, OverrideParseException):
        return f"{error.override} is not of the form key=value. Quote a value with odd characters."
    cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
    return re.split(r"\n+Config search path|\n +full_key", text)[0].strip() + cause
