"""Composing a command's config with Hydra."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from anydet.commands.hydra_errors import CONF, explain
from anydet.commands.locations import local_outputs
from anydet.commands.mistakes import mistakes_reported
from anydet.commands.multirun import HYDRA_FOLDER, run_trial, sweep_folder
from anydet.commands.overrides import is_multirun, prepare_override, quoted
from anydet.commands.resuming import resumed_config
from anydet.errors import UserError
from anydet.redaction import without_credentials
from anydet.tracking.provenance import COMMAND_LINE

# Given here and not in `conf`, so that they also hold for a run's saved config.yaml.
_HYDRA_DEFAULTS = {
    "hydra.run.dir": ".",
    "hydra.output_subdir": "null",
    "hydra/job_logging": "none",
    "hydra/hydra_logging": "none",
}
_ONLY_PRINTING = {"--help", "-h", "--hydra-help", "--cfg", "-c", "--info", "-i"}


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


@contextmanager
def _help_texts_unchecked() -> Iterator[None]:
    """From Python 3.14, argparse refuses a help text that is no string, and Hydra 1.3 has one."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda *_: None  # hides the inherited method
    try:
        yield
    finally:
        del parser._check_help


def _hydra_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the overrides, and the flags."""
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
    return defaults + overrides, flags


def _call_hydra(command: str, arguments: list[str], task: Callable[[DictConfig], object]) -> None:
    argv, sys.argv = sys.argv, [f"anydet {command}", *arguments]
    try:
        # The variable makes Hydra raise, where it would print.
        with _variable("HYDRA_FULL_ERROR", "1"), _help_texts_unchecked():
            hydra.main(str(CONF), command, version_base="1.3")(task)()
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(explain(error, command)) from error
    finally:
        sys.argv = argv


def _plain(node: DictConfig) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)


def _run_sweep(command: str, arguments: Sequence[str]) -> None:
    (overrides, flags), full_error = _hydra_arguments(arguments), os.environ.get("HYDRA_FULL_ERROR")
    with sweep_folder(command, arguments) as folder:

        def trial(node: DictConfig) -> float:
            with _variable("HYDRA_FULL_ERROR", full_error), mistakes_reported():
                return run_trial(command, folder, overrides, _plain(node), HydraConfig.get())

        place = f"hydra.sweep.dir={quoted(str(folder / HYDRA_FOLDER))}"
        _call_hydra(command, [*overrides, place, *flags], trial)


def _run_once(
    command: str, arguments: Sequence[str], task: Callable[[dict[str, Any]], object]
) -> None:
    composed, (overrides, flags) = [], _hydra_arguments(arguments)

    def keep(node: DictConfig) -> None:
        job = HydraConfig.get()
        sweeps = job.mode == RunMode.MULTIRUN or job.sweeper.get("params")
        composed.append((_plain(node), list(job.overrides.task), sweeps))

    _call_hydra(command, overrides + flags, keep)
    # It runs after Hydra, which would repeat the command line, secrets too, at any error.
    for config, given, sweeps in composed:
        if sweeps:
            raise UserError("This config describes a sweep. Add -m to the command.")
        repeats = "--config-path" in flags or "-cp" in flags
        if repeats and not any(each.startswith("output_dir=") for each in given):
            taken = Path(config.get("output_dir") or "", "config.yaml").exists()
            config |= {"output_dir": None} if taken and not config.get("resume") else {}
        with local_outputs(config) as local:
            task(resumed_config(local, given) if local.get("resume") else local)


def compose_and_run(
    command: str, arguments: Sequence[str], task: Callable[[dict[str, Any]], object]
) -> None:
    """Call `task` with the resolved config. A sweep's trials get processes of their own instead."""
    arguments = list(arguments)
    with ExitStack() as stack:
        for n, (key, _, value) in enumerate(argument.partition("=") for argument in arguments):
            # Launchers write the overrides to disk, so credentials go by the environment.
            if key == "tracking.uri" and without_credentials(value) != value:
                stack.enter_context(_variable("MLFLOW_TRACKING_URI", value.strip("'\"")))
                arguments[n] = f"{key}={without_credentials(value)}"
        line = shlex.join(["anydet", command, *map(without_credentials, arguments)])
        stack.enter_context(_variable(COMMAND_LINE, line))
        if is_multirun(arguments) and _ONLY_PRINTING.isdisjoint(arguments):
            _run_sweep(command, arguments)
        else:
            _run_once(command, arguments, task)
