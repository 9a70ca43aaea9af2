"""The user's own callbacks and loggers: those that the config names, and those given in Python."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from lightning.pytorch.loggers import Logger, WandbLogger

from anydet.base.instantiation import TARGET, instantiate
from anydet.base.nested import with_texts_changed
from anydet.config.compose import OUTPUT_DIR
from anydet_runtime.errors import UserError

T = TypeVar("T")


def made(
    key: str, section: Mapping[str, Any], given: Sequence[T], kind: type[T], folder: Path
) -> list[T]:
    """The objects of the config's section `key`, followed by the `given` ones."""
    named = {f"{key}.{name}": entry for name, entry in section.items() if entry is not None}
    objects = {}
    for name, entry in named.items():
        if TARGET not in entry:
            raise UserError(f"{name} has no {TARGET}. Give its class, as {name}.{TARGET}=CLASS.")
        placed = with_texts_changed(entry, lambda text: text.replace(OUTPUT_DIR, str(folder)))
        objects[name] = instantiate(placed, name)
    objects |= {
        f"The given {type(each).__name__} number {n}": each for n, each in enumerate(given, 1)
    }
    for name, each in objects.items():
        if not isinstance(each, kind):
            raise UserError(f"{name} is not a {kind.__name__} of lightning.pytorch.")
    return list(objects.values())


@contextmanager
def own_loggers(
    section: Mapping[str, Any], given: Sequence[Logger], folder: Path
) -> Iterator[list[Logger]]:
    """Yield the user's loggers. A W&B run that the config has started ends with the context."""
    loggers = made("logger", section, given, Logger, folder)  # type: ignore[type-abstract]
    exit_code = 1
    try:
        yield loggers
        exit_code = 0
    finally:
        for logger in loggers[: len(loggers) - len(given)]:
            # Lightning leaves it open, and the next run in this process would then join it.
            if isinstance(logger, WandbLogger) and logger._experiment:
                logger.experiment.finish(exit_code)
