"""Making the objects that a config names with Hydra's `_target_`.

Only a config that the user runs or resumes gets here. A checkpoint or an export never does.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from anydet.base.registry import search_working_folder
from anydet_runtime.errors import UserError, first_line, suggestion

TARGET = "_target_"


def locate(target: str, key: str) -> Callable[..., Any]:
    """The class or function that `key` names by its dotted path."""
    from hydra._internal.utils import _locate  # `get_object` would also log its error

    search_working_folder()
    try:
        return _locate(str(target))
    except (ImportError, ValueError) as error:
        raise UserError(
            f"{key}.{TARGET}={target} cannot be imported: {first_line(error.__cause__ or error)}. "
            "Check its spelling, or install its package."
        ) from error


def takes(make: Callable[..., Any], name: str) -> bool:
    """Whether `make` has an argument of this name."""
    return name in inspect.signature(make).parameters


def call(make: Callable[..., Any], key: str, *first: Any, **arguments: Any) -> Any:
    """Call `make`, and report a refusal of its arguments as a mistake in `key`."""
    try:
        return make(*first, **arguments)
    except UserError:
        raise
    except Exception as error:  # whatever another package raises for its arguments
        known = list(inspect.signature(make).parameters)
        near = "".join(suggestion(name, known) for name in arguments if name not in known)
        raise UserError(f"{key} cannot be made: {first_line(error)}.{near}") from error


def instantiate(value: Any, key: str) -> Any:
    """`value` with each mapping that has a `_target_` replaced by its object, innermost first.

    It follows `hydra.utils.instantiate`, which would resolve `${...}` in users' text a second
    time, and would hand lists over as OmegaConf's own.
    """
    if isinstance(value, list | tuple):
        return [instantiate(item, f"{key}[{n}]") for n, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    nested = value.get("_recursive_", True)
    arguments = {
        name: instantiate(item, f"{key}.{name}") if nested else item for name, item in value.items()
    }
    if TARGET not in arguments:
        return arguments
    make, first = locate(arguments.pop(TARGET), key), arguments.pop("_args_", ())
    for name in ("_recursive_", "_convert_"):
        arguments.pop(name, None)
    if arguments.pop("_partial_", False):
        return partial(make, *first, **arguments)
    return call(make, key, *first, **arguments)
