"""The state of an optimiser, a scheduler and callbacks, in a form that loads without code."""

import logging
from collections import Counter, OrderedDict
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor

log = logging.getLogger(__name__)

_PLAIN = (str, bytes, bool, int, float, type(None), torch.dtype)
# The format has a place of its own for the state of these two callbacks.
OWN_PLACES = {"BestCheckpoint": "standing", "LossMonitor": "losses"}
_unstored: set[str] = set()


def on_host(value: Any) -> Any:
    """`value` in the types that load with `weights_only=True`. Raises TypeError for others."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        items = {on_host(key): on_host(item) for key, item in value.items()}
        return type(value)(items) if type(value) in (Counter, OrderedDict) else items
    if type(value) in (list, tuple, set, torch.Size):
        return type(value)(map(on_host, value))
    if type(value) in _PLAIN:
        return value
    raise TypeError(type(value).__name__)


def storable(state: dict[str, Any], owner: str) -> dict[str, Any] | None:
    """A checkpoint runs no code, so it cannot hold a user's objects. That must not end the run."""
    try:
        return on_host(state)
    except TypeError as error:
        if owner not in _unstored:
            _unstored.add(owner)
            log.warning(
                f"The state of {owner} holds a {error}, so it is not saved and cannot be resumed. "
                "A checkpoint takes tensors, numbers, text, lists and dicts."
            )
        return None


def stateful_callbacks(trainer: Trainer) -> dict[str, Callback]:
    """The callbacks by key. `trainer.max_time` limits each attempt, so its timer starts anew."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return {each.state_key: each for each in callbacks if not isinstance(each, Timer)}


def trainer_state(trainer: Trainer) -> dict[str, Any]:
    """The part of a checkpoint's `training` that has the loss scale and the callbacks."""
    callbacks = stateful_callbacks(trainer)
    states = {key: storable(each.state_dict(), key) for key, each in callbacks.items()}
    return {
        "precision": trainer.precision_plugin.state_dict(),
        **{place: states.pop(key) for key, place in OWN_PLACES.items()},
        "callbacks": {key: state for key, state in states.items() if state},
    }
