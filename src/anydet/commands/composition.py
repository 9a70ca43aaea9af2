"""Composing a command's config with Hydra, and explaining Hydra's refusals."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anydet.commands.mistakes import mistakes_reported
from anydet.commands.overrides import is_multirun, prepare_override
from anydet.commands.resuming import resumed_config
from anydet.errors import UserError, first_line, suggestion

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel; beside `src` in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

# Given here and not in `conf`, so that they also hold for a run's saved config.yaml.
_HYDRA_DEFAULTS = {
    "hydra.run.dir": ".",
    "hydra.output_subdir": "null",
    "hydra.sweep.dir": "outputs/${now:%Y-%m-%d_%H-%M-%S}",
    "hydra/job_logging": "none",
    "hydra/hydra_logging": "none",
}


@contextmanager
def _variable(name: str, value: str | None) -> Iterator[None]:
    def put(value: str | None) -> None:
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    before = os.environ.get(name)
    put(value)
    try:
        yield
    finally:
        put(before)


def _known_keys(command: str) -> set[str]:
    def keys(node: Any, prefix: str) -> Iterator[str]:
        for key, value in node.items() if isinstance(node, dict) else ():
            yield prefix + key
            yield from keys(value, f"{prefix}{key}.")

    groups = [path for path in CONF.glob("*/*.yaml") if path.parent.name != "experiment"]
    found = {path.parent.name for path in CONF.glob("*/*.yaml")}
    for path in [CONF / f"{command}.yaml", *CONF.glob("_*.yaml"), *groups]:
        text = path.read_text(encoding="utf-8")
        at_top = path.parent == CONF or "@package _global_" in text
        found.update(keys(yaml.safe_load(text), "" if at_top else f"{path.parent.name}."))
    return {key for key in found if not re.search(r"^hydra|defaults$", key)}


def _explain(error: Exception, command: str) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        options = [option for option in error.options if not option.startswith("_")]
        return f"{group}={name} is unknown.{suggestion(name, options)} Use {', '.join(options)}."
    if match := re.match(r"Could not override '([^']+)'", text):
        key, known = match[1], _known_keys(command)
        if key in known:
            return f"{key} is not a setting of this {key.partition('.')[0]}. See --help."
        same_ending = sorted(name for name in known if name.endswith(f".{key.split('.')[-1]}"))
        near = suggestion(key, known) or "".join(f" Did you mean {n}?" for n in same_ending[:1])
        return f"{key} is not a setting.{near or ' See --help.'}"
    if isinstance(error, OverrideParseException):
        return f"{error.override} is not of the form key=value. Quote a value with odd characters."
    cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
    return re.split(r"\n+Config search path|\n +full_key", text)[0].strip() + cause


def _hydra_arguments(arguments: Sequence[str]) -> list[str]:
    multirun, given = is_multirun(arguments), {argument.split("=")[0] for argument in arguments}
    flags, overrides, pending = [], [], list(arguments)
    while pending:
        argument = pending.pop(0)
        flag, _, value = argument.partition("=")
        if flag in ("--config-path", "-cp") and (value or pending):
            # Hydra would take a relative path from this file's folder.
            flags += [flag, str(Path(value or pending.pop(0)).absolute())]
        elif argument.startswith("-") or ("=" not in argument and argument[:1] != "~" and flags):
            flags.append(argument)
        else:
            overrides.append(prepare_override(argument, multirun))
    own = Path("conf").resolve()
    if own.is_dir() and own != CONF and not given & {"--config-dir", "-cd", "--config-path", "-cp"}:
        flags += ["--config-dir", str(own)]
    defaults = [f"{key}={value}" for key, value in _HYDRA_DEFAULTS.items() if key not in given]
    return defaults + overrides + flags


def compose_and_run(
    command: str, arguments: Sequence[str], task: Callable[[dict[str, Any]], object]
) -> None:
    """Call `task` with the resolved config: once, or once per trial of a sweep."""
    full_error, single = os.environ.get("HYDRA_FULL_ERROR"), []

    def start(config: dict[str, Any], overrides: Sequence[str]) -> object:
        return task(resumed_config(config, overrides) if config.get("resume") else config)

    def composed(node: DictConfig) -> object:
        config: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
        job = HydraConfig.get()
        if job.mode != RunMode.MULTIRUN:
            # It runs after Hydra, which would repeat the command line, secrets too, at any error.
            single.append((config, list(job.overrides.task)))
            return None
        config["output_dir"] = str(Path(config["output_dir"] or job.sweep.dir) / str(job.job.num))
        with _variable("HYDRA_FULL_ERROR", full_error), mistakes_reported():
            return start(config, job.overrides.task)

    argv, sys.argv = sys.argv, [f"anydet {command}", *_hydra_arguments(arguments)]
    try:
        with _variable("HYDRA_FULL_ERROR", "1"):  # makes Hydra raise, where it would print
            hydra.main(str(CONF), command, version_base="1.3")(composed)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(_explain(error, command)) from error
    finally:
        sys.argv = argv
    for run in single:
        start(*run)
