"""Recognising that a loader's worker has died, from the errors that torch then raises."""

import re
import traceback

from anydet_runtime.errors import UserError, first_line

_HUNG_UP = EOFError, ConnectionError, FileNotFoundError


class WorkerDied(UserError):
    """A process that loads images has ended."""


def death_of_a_worker(error: BaseException | None) -> WorkerDied | None:
    """What `error`, or an error behind it, says of a loader's worker that has died.

    torch raises its own error from a signal handler, so that can be the cause of any other. If the
    worker dies while it hands over a batch, the broken connection can show before the signal does.
    """
    while error:
        if isinstance(error, WorkerDied):
            return error
        if re.match(r"DataLoader worker \(pid.*(killed by|exited)", str(error)):
            return _died(first_line(error))
        functions = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
        if isinstance(error, _HUNG_UP) and "rebuild_storage_fd" in functions:
            return _died("it hung up in the middle of a batch")
        error = error.__context__
    return None


def _died(cause: str) -> WorkerDied:
    return WorkerDied(
        f"A worker that loads images has died: {cause}.\nThat usually means that memory or "
        "/dev/shm ran out, so lower data.num_workers."
    )
