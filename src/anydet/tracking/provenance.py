"""The tags that say what made a run."""

import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata

import anydet

# Set by the command line, so that they reach every rank and every trial.
COMMAND_LINE = "ANYDET_COMMAND_LINE"
SWEEP_RUN = "ANYDET_SWEEP_RUN"

_LIBRARIES = ("torch", "torchvision", "timm", "lightning", "hydra-core", "mlflow", "hotcoco")


def library_versions() -> dict[str, str]:
    own = {"anydet": anydet.__version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


def _git_state() -> dict[str, str]:
    """Of the working folder, which holds the user's configs."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
        done = subprocess.run(command, capture_output=True, timeout=10, check=True)
        lines = done.stdout.decode("utf-8", "replace").splitlines()
        head = {line.split()[1]: line.split()[2] for line in lines if line.startswith("# branch.")}
        return {
            "mlflow.source.git.commit": head["branch.oid"],
            "mlflow.source.git.branch": head["branch.head"],
            "git.changed": str(any(line[0] != "#" for line in lines)).lower(),
        }
    return {}


def in_sweep() -> bool:
    return SWEEP_RUN in os.environ


def provenance(command: str) -> dict[str, str]:
    tags = {f"version.{name}": version for name, version in library_versions().items()}
    tags |= {"command": command, "mlflow.source.name": f"anydet {command}", **_git_state()}
    for tag, variable in (("command_line", COMMAND_LINE), ("mlflow.parentRunId", SWEEP_RUN)):
        if value := os.environ.get(variable):
            tags[tag] = value
    return tags
