"""Keeping geometry and losses in float32 under autocast."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

_HALF = (torch.bfloat16, torch.float16)


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """A context in which operators on `device` keep their inputs' type."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype in _HALF:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALF else value


def call_in_float32(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Call `function` without autocast, and with float32 for each 16-bit tensor or type."""
    tensors = [each for each in tree_leaves((arguments, named)) if isinstance(each, Tensor)]
    arguments, named = tree_map(_widened, (arguments, named))
    with without_autocast(tensors[0].device) if tensors else nullcontext():
        return function(*arguments, **named)


def _forward_in_float32(module: nn.Module, *arguments: Any, **named: Any) -> Any:
    return call_in_float32(partial(type(module).forward, module), *arguments, **named)


def keep_in_float32(module: nn.Module) -> None:
    """Make another library's module run in float32. Its parameters keep their names."""
    module.forward = partial(_forward_in_float32, module)
