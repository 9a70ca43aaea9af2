"""A sweep's folder, and its side of Hydra's multirun."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from anydet.commands.locations import is_remote
from anydet.redaction import without_credentials

HYDRA_FOLDER = ".hydra"  # for the launchers' own files and logs


def _key_and_value(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    return key.lstrip("+"), without_credentials(value.strip("'"))


def run_trial(
    command: str, folder: Path, overrides: Sequence[str], config: dict[str, Any], hydra: Any
) -> float:
    """`overrides` are the whole sweep's, and `hydra` is this job's part of the config."""
    from anydet.commands.sweep import SweepTrial

    # It repeats the command line, which may hold credentials.
    (folder / HYDRA_FOLDER / "multirun.yaml").unlink(missing_ok=True)
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    varied = [override.key_or_group for override in parsed if override.is_sweep_override()]
    varied += [key.lstrip("+") for key in hydra.sweeper.get("params") or ()]
    settings = dict(map(_key_and_value, hydra.overrides.task))
    settings.pop("output_dir", None)
    shares_devices = "joblib" in hydra.launcher._target_
    return SweepTrial(command, folder, config, settings, varied, shares_devices).run()


@contextmanager
def sweep_folder(command: str, arguments: Sequence[str]) -> Iterator[Path]:
    """Yield the folder, locked, and end with the ranking of the trials that it then holds."""
    from anydet.commands.outputs import check_output_dir, lock_folder
    from anydet.commands.sweep_book import BOOK

    given = dict(argument.partition("=")[::2] for argument in arguments)
    named = (given.get(key, "").strip("'\"") for key in ("resume", "output_dir", "hydra.sweep.dir"))
    place = next((p for p in named if p not in ("", "null", "auto")), None)
    place = place or f"outputs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_sweep"
    with ExitStack() as stack:
        if is_remote(place):
            from anydet.commands.remote_outputs import mirrored

            place = str(stack.enter_context(mirrored(place, continues=True)))
        folder = Path(place).expanduser().absolute()
        if not ((folder / BOOK).exists() or (folder / HYDRA_FOLDER).exists()):
            check_output_dir(place, [given.get("data.root")])
        stack.callback(lock_folder(folder).release)
        interrupted = True
        try:
            yield folder
            interrupted = False
        finally:
            (folder / HYDRA_FOLDER / "multirun.yaml").unlink(missing_ok=True)
            if (folder / BOOK).exists():
                from anydet.commands.sweep_summary import summarise_sweep

                summarise_sweep(folder, command, interrupted)
