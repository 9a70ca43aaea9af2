"""Importing a command's workflow, which is most of the wait before its work begins."""

import gc
import importlib.util
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from anydet.base.process_state import collector_paused

_MODULES = {"doctor": "doctor.examine", "export": "export.command"}  # where the names differ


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


@contextmanager
def _plotting_put_off() -> Iterator[None]:
    """Stand in for the module of torchmetrics that imports Matplotlib, until a metric plots."""
    name = "torchmetrics.utilities.plot"

    def plot(*arguments: Any, **options: Any) -> Any:
        return import_module(name).plot_single_or_multi_val(*arguments, **options)

    sys.modules[name] = stand_in = ModuleType(name)
    vars(stand_in).update(_AX_TYPE=object, _PLOT_OUT_TYPE=object, plot_single_or_multi_val=plot)
    try:
        yield
    finally:
        del sys.modules[name]


def _import_only_base_metrics() -> None:
    """Lightning wants two classes of torchmetrics. The rest bring scipy.signal and transformers.

    So the package's `__init__` waits until something else is asked of it. This relies on the
    package's layout, which is why pyproject.toml bounds its version.
    """
    spec = None if "torchmetrics" in sys.modules else importlib.util.find_spec("torchmetrics")
    if spec is None or (loader := spec.loader) is None:
        return
    package = sys.modules["torchmetrics"] = importlib.util.module_from_spec(spec)
    names = vars(package)

    def import_the_rest(attribute: str) -> Any:
        del names["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    names["__getattr__"] = import_the_rest
    names["_logger"] = logging.getLogger("torchmetrics")
    names["__version__"] = import_module("torchmetrics.__about__").__version__
    with _plotting_put_off():
        import_module("torchmetrics.utilities")  # its circular imports work only from here
        names["Metric"] = import_module("torchmetrics.metric").Metric
        names["MetricCollection"] = import_module("torchmetrics.collections").MetricCollection


def _needs_lightning(command: str, config: dict[str, Any]) -> bool:
    if command == "predict":
        from anydet.deploy.runtime.opening import is_export

        return not is_export(Path(str(config["checkpoint"])))
    return command != "inspect"


def import_workflow(command: str, config: dict[str, Any], owns_process: bool) -> ModuleType:
    """The module of a command. A caller's own process gets none of the shortcuts."""
    name = f"anydet.workflows.{_MODULES.get(command, command)}"
    with collector_paused():
        if not owns_process or name in sys.modules:
            return import_module(name)
        with _hidden("wandb"):  # which timm would import for nothing
            if _needs_lightning(command, config):
                _import_only_base_metrics()
            module = import_module(name)
        gc.freeze()  # the libraries' objects then stay out of every later collection
    return module
