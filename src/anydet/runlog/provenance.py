"""The tags that say what made a run."""

import os
import platform
from importlib import metadata
from pathlib import Path

from anydet.base.version import __version__

# Set by the command line, so that they reach every rank and every trial.
COMMAND_LINE = "ANYDET_COMMAND_LINE"
SWEEP_RUN = "ANYDET_SWEEP_RUN"

_LIBRARIES = ("torch", "torchvision", "timm", "lightning", "hydra-core", "mlflow", "hotcoco")


def library_versions() -> dict[str, str]:
    """The versions of anydet, Python and the libraries that decide a result."""
    own = {"anydet": __version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


def _git_state() -> dict[str, str]:
    """Of the working folder, which holds the user's configs."""
    from mlflow.utils.git_utils import get_git_branch, get_git_commit

    folder = str(Path.cwd())
    if not (commit := get_git_commit(folder)):
        return {}
    import git

    with git.Repo(folder, search_parent_directories=True) as repository:
        changed = repository.is_dirty()
    return {
        "mlflow.source.git.commit": commit,
        "mlflow.source.git.branch": get_git_branch(folder) or "(detached)",
        "git.changed": str(changed).lower(),
    }


def in_sweep() -> bool:
    """Whether this process is a trial of a sweep."""
    return SWEEP_RUN in os.environ


def provenance(command: str) -> dict[str, str]:
    """The user, the versions, the command line, the git commit and any parent run."""
    from mlflow.tracking.context.default_context import DefaultRunContext

    tags = {f"version.{name}": version for name, version in library_versions().items()}
    tags |= {"command": command, "mlflow.source.name": f"anydet {command}", **_git_state()}
    tags["mlflow.user"] = DefaultRunContext().tags()["mlflow.user"]
    for tag, variable in (("command_line", COMMAND_LINE), ("mlflow.parentRunId", SWEEP_RUN)):
        if value := os.environ.get(variable):
            tags[tag] = value
    return tags
