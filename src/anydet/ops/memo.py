"""Keeping a result for as long as the tensors that it was computed from stay as they are."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

from anydet.ops.dispatch import is_traced

T = TypeVar("T")


class Memo(Generic[T]):
    """Holds one result."""

    _result: T

    def __init__(self) -> None:
        self._stamps: list[tuple[int, int]] = []  # the identity and the version of each input
        self._inputs: tuple[Tensor, ...] = ()  # held, so that no others can take their identities

    def get(self, compute: Callable[[], T], inputs: tuple[Tensor, ...]) -> T:
        """The result of `compute`, which reads `inputs` and no other tensor."""
        if is_traced(inputs[0]) or inputs[0].is_inference():  # no count of their changes
            return compute()
        stamps = [(id(tensor), tensor._version) for tensor in inputs]
        if stamps != self._stamps:
            with torch.inference_mode(False):  # values made in validation also serve training
                self._result, self._stamps, self._inputs = compute(), stamps, inputs
        return self._result
