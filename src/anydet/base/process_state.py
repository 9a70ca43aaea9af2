"""Settings of the whole process: those that a run wants, and putting back those that it found."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from anydet_runtime.stop_requests import handlers_restored

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_QUIET_LOGGERS = {
    logging.WARNING: ("lightning.pytorch", "lightning.fabric", "httpx", "botocore", "aiobotocore"),
    logging.ERROR: (
        *("timm", "huggingface_hub", "matplotlib", "mlflow", "alembic", "urllib3.connectionpool"),
        *("torch.onnx", "onnxscript", "onnx_ir", "torch.utils.cpp_extension", "torch_xla"),
    ),
}
# Lightning's and torch's advice on choices that are deliberate.
_IGNORED_WARNINGS = (
    ".*LeafSpec",
    "Dynamo detected a call to a `functools.lru_cache`",  # ours hold only constants
    ".*GPU available but not used",
    r"barrier\(\): using the device under current context",
    r"Detected call of `lr_scheduler.step\(\)` before",  # fp16 skips its first updates
    "Total length of .* across ranks is zero",  # a resumed run that had finished
    "Checkpoint directory .* exists and is not empty",  # a resumed run
)


def quiet_libraries() -> None:
    """Silence banners and tips. Call it after the imports, which set levels of their own."""
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for level, names in _QUIET_LOGGERS.items():
        for name in names:
            logging.getLogger(name).setLevel(level)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # odd EXIF data and palettes
    for message in _IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    if advice := sys.modules.get("lightning.fabric.utilities.warnings"):
        warnings.filterwarnings("ignore", category=advice.PossibleUserWarning)


def ask_for_huge_pages() -> None:
    """Have torch put large tensors in Linux's huge pages. It reads this at its first allocation."""
    if HUGE_PAGES.exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@contextmanager
def variable_set(name: str, value: str | None) -> Iterator[None]:
    """Within this, an environment variable has `value`, or with None is unset."""

    def put(value: str | None) -> None:
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

    before = os.environ.get(name)
    put(value)
    try:
        yield
    finally:
        put(before)


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


@contextmanager
def process_state_restored() -> Iterator[None]:
    """Put back the warnings, log levels, signal handlers, environment and torch's switches."""
    names = [name for group in _QUIET_LOGGERS.values() for name in group]
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        # Importing tqdm asks a notebook for widgets, which our bars do not need.
        warnings.filterwarnings("ignore", "IProgress not found")
        undo.enter_context(handlers_restored())
        undo.callback(_restore_environment, dict(os.environ))
        for logger in map(logging.getLogger, [None, *names]):  # OpenVINO changes the root's level
            undo.callback(logger.setLevel, logger.level)
        with collector_paused():
            import torch  # after the others, so that what its import changes is put back too

        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        undo.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        yield


@contextmanager
def collector_paused() -> Iterator[None]:
    """For large imports and millions of labels, which it would walk again and again in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
