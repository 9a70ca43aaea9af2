"""Moving values between the slots of a padded batch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.dispatch import Op
from anydet.structures import Detections, Objects, slotted


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Pick slots per image: `values` [B, N, ...] and `indices` [B, n] give [B, n, ...]."""
    trailing = values.shape[2:]
    expanded = indices.reshape(*indices.shape, *[1] * len(trailing)).expand(-1, -1, *trailing)
    return values.gather(1, expanded)


def zero_padding(values: Tensor, valid: Tensor) -> Tensor:
    """Zero the slots of `values` [..., *] where `valid` [...] is false, even if they hold NaN."""
    return values.masked_fill(~valid.reshape(*valid.shape, *[1] * (values.ndim - valid.ndim)), 0)


def keep(objects: Objects, valid: Tensor) -> Objects:
    """`objects` [B, N], of which only the slots that are `valid` [B, N] remain; the rest are 0."""
    return _refilled(objects, valid, lambda field: zero_padding(field, valid))


def select(objects: Objects, indices: Tensor, valid: Tensor) -> Objects:
    """The slots `indices` [B, n] of each field of `objects` [B, N], where `valid` [B, n]."""
    return _refilled(objects, valid, lambda field: zero_padding(take(field, indices), valid))


def with_slots(objects: Objects, slots: int) -> Objects:
    """Pad each field of `objects` [B, N] to [B, slots]."""

    def padded(field: Tensor) -> Tensor:
        return functional.pad(field, (0, 0) * (field.ndim - 2) + (0, slots - field.shape[1]))

    return _refilled(objects, padded(objects.valid), padded)


def _refilled(objects: Objects, valid: Tensor, change: Callable[[Tensor], Tensor]) -> Objects:
    fields = {name: change(field) for name, field in slotted(objects).items() if name != "valid"}
    return objects._replace(valid=valid, **fields)


def concatenate(parts: Sequence[Detections], dim: int) -> Detections:
    """Join each field of `parts` [B, N]: their images if `dim` is 0, or their slots if it is 1."""
    names = slotted(parts[0])
    return Detections(**{name: torch.cat([getattr(x, name) for x in parts], dim) for name in names})


@Op
def occupied_slots(valid: Tensor, fixed_shapes: bool, training: bool = False) -> Tensor:
    """Return flat indices [R] that cover every true slot of `valid` [B, N].

    With `fixed_shapes`, R is B * N. Otherwise one host read shrinks R to the true count, rounded
    up so that kernels see few shapes. R is never 0, so that every parameter downstream gets a
    gradient. While `training`, a device that has no other wait for its host does without this one.
    """
    if fixed_shapes:
        return torch.arange(valid.numel(), device=valid.device)
    order = torch.argsort((~valid).flatten().to(torch.uint8), stable=True)
    count = max(int(valid.sum()), 1)
    # A CPU pays for each slot; an accelerator searches for kernels at each new count.
    step = max(4, 2 ** (count.bit_length() - (4 if valid.device.type == "cpu" else 2)))
    return order[: -(-count // step) * step]
