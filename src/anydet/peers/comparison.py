"""The outcome of comparing a result with its reference."""

from typing import NamedTuple

from torch import Tensor


class Comparison(NamedTuple):
    """One result's error, and the limit that it must keep."""

    name: str
    error: float  # relative; NaN if the device gave NaN, or raised
    limit: float
    failure: str = ""

    @property
    def passed(self) -> bool:
        """Whether the error is within the limit."""
        return self.error <= self.limit

    @property
    def outcome(self) -> str:
        """The error and its limit, or the failure, in words."""
        return self.failure or f"error {self.error:.1e}, limit {self.limit:.0e}"


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The norm of the difference, over the norm of `expected`."""
    actual, expected = actual.detach().cpu().float(), expected.detach().cpu().float()
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))
