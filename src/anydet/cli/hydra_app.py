"""A command's arguments: Hydra's flags, a single run, or a sweep."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from anydet.base.process_state import variable_set
from anydet.base.redaction import storable_source, withhold, without_credentials
from anydet.cli.mistakes import mistakes_reported
from anydet.config.compose import Composer, resolved
from anydet.config.hydra_errors import CONF
from anydet.config.interpolations import withheld_values
from anydet.config.overrides import (
    check_swept_source,
    key_of,
    prepare_override,
    quoted,
    storable_override,
)
from anydet.runlog.provenance import COMMAND_LINE
from anydet_runtime.errors import UserError

# Given here and not in `conf`, so that they also hold for a run's saved config.yaml.
_WITHOUT_HYDRAS_FILES = {
    "hydra.output_subdir": "null",
    "hydra/job_logging": "none",
    "hydra/hydra_logging": "none",
}


@contextmanager
def _help_texts_unchecked() -> Iterator[None]:
    """From Python 3.14, argparse refuses a help text that is no string, and Hydra 1.3 has one."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda *_: None  # hides the inherited method
    try:
        yield
    finally:
        del parser._check_help


def _hydra_main(
    composer: Composer, overrides: list[str], flags: list[str], task: Callable[[DictConfig], object]
) -> None:
    """Let Hydra print what a flag asks for, or run a sweep."""
    given = set(map(key_of, overrides))
    own = _WITHOUT_HYDRAS_FILES.copy()
    if folders := [quoted(f"file://{folder}") for folder in composer.folders]:
        own["hydra.searchpath"] = f"[{','.join(folders)}]"
    defaults = [f"{key}={value}" for key, value in own.items() if key not in given]
    # Hydra would take a relative path from this file's folder.
    primary = ["--config-path", str(composer.config_path)] if composer.config_path else []
    argv, sys.argv = (
        sys.argv,
        [f"anydet {composer.command}", *defaults, *overrides, *flags, *primary],
    )
    try:
        # The variable makes Hydra raise, where it would print.
        with variable_set("HYDRA_FULL_ERROR", "1"), _help_texts_unchecked():
            hydra.main(str(CONF), composer.command, version_base="1.3")(task)()
    finally:
        sys.argv = argv


def _run_sweep(composer: Composer, overrides: list[str], flags: list[str]) -> None:
    from anydet.sweeps.runner import HYDRA_FOLDER, run_trial, sweep_folder

    command, full_error = composer.command, os.environ.get("HYDRA_FULL_ERROR")
    with ExitStack() as held:
        for n, (key, _, value) in enumerate(each.partition("=") for each in overrides):
            # Launchers write the overrides to disk, so credentials go by the environment.
            if key == "tracking.uri" and without_credentials(value) != value:
                held.enter_context(variable_set("MLFLOW_TRACKING_URI", value.strip("'\"")))
                overrides[n] = f"{key}={without_credentials(value)}"
        check_swept_source(composer.source(overrides))
        folder = held.enter_context(sweep_folder(command, *composer.sweep_places(overrides)))

        def trial(node: DictConfig) -> float:
            with variable_set("HYDRA_FULL_ERROR", full_error), mistakes_reported():
                config = resolved(node)
                withhold(withheld_values(node, config))
                return run_trial(composer, folder, overrides, config, HydraConfig.get())

        places = [f"hydra.sweep.dir={quoted(str(folder / HYDRA_FOLDER))}"]
        if any(key_of(each) == "source" and "${oc.env:" in each for each in overrides):
            # A folder that is named after the overrides would show a camera's password.
            places.append("hydra.job.config.override_dirname.exclude_keys=[source,output_dir]")
        with composer.hydra_state():
            _hydra_main(composer, [*overrides, *places], flags, trial)


def _run_once(composer: Composer, overrides: list[str]) -> None:
    config, notes = composer.compose(overrides)
    from anydet.workflows.invocation import Invocation, run_workflow

    call = Invocation(composer.command, config, overrides, owns_process=True, notes=notes)
    run_workflow(call, composer)


def _print(composer: Composer, overrides: list[str], flags: list[str], resolve: bool) -> None:
    """Let Hydra print help or a config, in which a camera's address shows no password."""
    if "://" in (source := composer.source(overrides, resolve)):
        overrides = [each for each in overrides if key_of(each) != "source"]
        overrides.append(f"source={quoted(storable_source(source))}")
    composer.attempt(overrides, lambda: _hydra_main(composer, overrides, flags, print))


def _check_actions(options: argparse.Namespace) -> None:
    """Hydra does one thing at a time, and would refuse two with a traceback."""
    actions = {
        "--run": options.run,
        "-m": options.multirun,
        "--cfg": options.cfg,
        "--info": options.info,
        "--shell-completion": options.shell_completion,
    }
    given = [flag for flag, value in actions.items() if value]
    if len(given) > 1 and not (options.help or options.hydra_help):
        raise UserError(
            f"{' and '.join(given)} cannot be given together. Drop {' and '.join(given[:-1])}."
        )


def run_arguments(command: str, arguments: Sequence[str]) -> None:
    """Do what follows `anydet COMMAND`. Nothing heavy is imported until a config has composed."""
    with _help_texts_unchecked():
        parser = get_args_parser()
        parser.prog = f"anydet {command}"
        options = parser.parse_intermixed_args(arguments)
    _check_actions(options)
    path, folder = (p and Path(p).absolute() for p in (options.config_path, options.config_dir))
    composer = Composer(command, path, options.config_name, folder)
    multirun = options.multirun or "hydra.mode=MULTIRUN" in options.overrides
    overrides = [prepare_override(each, multirun) for each in options.overrides]
    flags = [each for each in arguments if each not in options.overrides]
    shown = (without_credentials(storable_override(each)) for each in arguments)
    line = shlex.join(["anydet", command, *shown])
    with variable_set(COMMAND_LINE, line):
        if options.hydra_help or options.shell_completion:
            composer.attempt(overrides, lambda: _hydra_main(composer, overrides, flags, print))
        elif options.help or options.cfg or options.info:
            _print(composer, overrides, flags, options.resolve)
        elif multirun:
            _run_sweep(composer, overrides, flags)
        else:
            _run_once(composer, overrides)
