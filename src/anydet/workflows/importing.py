"""Importing a command's workflow, which is most of the wait before its work begins."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from anydet.base.process_state import collector_paused

_PACKAGES = "benchmark", "export", "label", "review", "train"  # commands of several files
_MODULES = {"doctor": "doctor.examine", **{name: f"{name}.command" for name in _PACKAGES}}


@contextmanager
def _hidden(name: str) -> Iterator[None]:
    """Make a package look absent for a while, to libraries that import it only if it is there."""
    if name in sys.modules:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]


def import_workflow(command: str, owns_process: bool) -> ModuleType:
    """The module of a command. A caller's own process gets none of the shortcuts."""
    name = f"anydet.workflows.{_MODULES.get(command, command)}"
    with collector_paused():
        if not owns_process or name in sys.modules:
            return import_module(name)
        with _hidden("wandb"):  # which timm would import for nothing
            module = import_module(name)
        gc.freeze()  # the libraries' objects then stay out of every later collection
    return module
