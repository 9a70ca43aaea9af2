"""A data loader that goes on waiting for its workers through a Ctrl-C."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader


def _retrying(batches: Iterator[Any]) -> Iterator[Any]:
    while True:
        try:
            batch = next(batches)
        except InterruptedError:
            continue
        except StopIteration:
            return
        yield batch


class PatientLoader(DataLoader):
    """Training only notes a Ctrl-C, and saves after its step.

    On Windows the wait for a worker then ends with InterruptedError, which would lose that step
    and all since the last checkpoint. Elsewhere Python itself waits again.
    """

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return _retrying(super().__iter__())
