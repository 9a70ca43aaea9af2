"""Output that outlives its terminal, so that a command can still save its work."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

# From a closed terminal, from a pipe whose reader has ended, and from such a pipe on Windows.
_NOBODY_READS = (errno.EIO, errno.EPIPE, errno.EINVAL)


class _LastingStream:
    """A standard stream that goes to the null device from the moment that nobody reads it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, output: Callable[[], object]) -> None:
        try:
            output()
        except OSError as error:
            if error.errno not in _NOBODY_READS:
                raise
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, self._stream.fileno())
            os.close(null)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)


@contextmanager
def lasting_output() -> Iterator[None]:
    """Within this, printing to a closed terminal or pipe does not end the work."""
    with ExitStack() as held:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream and not isinstance(stream, _LastingStream):
                lasting: Any = _LastingStream(stream)
                held.enter_context(redirect(lasting))
                held.callback(lasting.flush)
        yield
