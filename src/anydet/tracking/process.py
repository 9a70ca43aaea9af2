"""A second process that runs MLflow's client for a command.

Importing MLflow and its database layer takes a quarter of a command's start-up. Here that happens
on another core, while the command imports Lightning and builds its model.
"""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import IO, Any, ParamSpec, TypeVar

from anydet.errors import UserError
from anydet.process_state import collector_paused
from anydet.tracking.provenance import provenance

P = ParamSpec("P")
T = TypeVar("T")

_MAIN = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class _Ended(Exception):
    """The process is gone."""


def _messages(pipe: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, pickle.UnpicklingError):  # the other end has gone
        while True:
            yield pickle.load(pipe)


class _Process:
    """Makes calls in a new interpreter, one after another. Its log records become ours.

    `multiprocessing` would run the main script again there, which a user's script may not expect.
    """

    def __init__(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-c", _MAIN, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # A Ctrl-C must not reach it, since it has yet to report that run as killed.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._waiting: deque[Future[Any]] = deque()
        self._lock, self._ended = threading.Lock(), False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._child.stdout
        with self._child.stdout as pipe:
            for message in _messages(pipe):
                if isinstance(message, logging.LogRecord):
                    logging.getLogger(message.name).handle(message)
                elif isinstance(message, Exception):
                    self._waiting.popleft().set_exception(message)
                else:
                    self._waiting.popleft().set_result(message)
        with self._lock:
            self._ended = True
        for answer in self._waiting:
            answer.set_exception(_Ended())

    def submit(self, function: Callable[..., T], *arguments: Any, **options: Any) -> Future[T]:
        """Start a call, which sees this process's present environment variables."""
        request = pickle.dumps((function, arguments, options, dict(os.environ)))
        assert self._child.stdin
        with self._lock:
            if self._ended:
                raise _Ended
            self._waiting.append(answer := Future[T]())
            with suppress(OSError):  # the reader finds out too
                pickle.dump(request, self._child.stdin)
                self._child.stdin.flush()
        return answer

    def end(self) -> None:
        """Stop it at once. What it has not sent is still in the run's journal."""
        self._child.kill()
        self._child.wait()
        self._reader.join()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()


_process: _Process | None = None


def _import_mlflow(with_database: bool) -> None:
    with collector_paused():
        import anydet.tracking.sender  # noqa: F401

        provenance("")  # which imports GitPython
        if with_database:
            import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
    gc.freeze()


@contextmanager
def mlflow_process(with_database: bool) -> Iterator[None]:
    """Within this, `call_with_mlflow` goes to a process that starts to import MLflow now."""
    global _process
    _process = _Process()
    try:
        with suppress(_Ended):
            _process.submit(_import_mlflow, with_database)
        yield
    finally:
        end_mlflow_process()


def end_mlflow_process() -> None:
    """End that process, if there is one."""
    global _process
    if process := _process:
        _process = None
        process.end()


def call_with_mlflow(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Call a function that uses MLflow: in its process if that is alive, and otherwise here."""
    if process := _process:
        with suppress(_Ended):
            return process.submit(function, *arguments, **options).result()
    return function(*arguments, **options)


def _answer(request: bytes) -> Any:
    try:
        function, arguments, options, variables = pickle.loads(request)
        os.environ.update(variables)
        return function(*arguments, **options)
    except UserError as error:
        return UserError(str(error))
    except BaseException:  # not every error can be pickled
        return RuntimeError(f"MLflow's process failed:\n{traceback.format_exc()}")


def _write_all(messages: SimpleQueue[Any], pipe: IO[bytes]) -> None:
    try:
        while True:
            pickle.dump(messages.get(), pipe)
            pipe.flush()
    finally:  # or the command would wait for an answer forever
        os._exit(0)


def serve() -> None:
    """The second process's main function. It ends with the command, even in the midst of a call."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to all of a job
    # The pipes leave the standard streams, where a library might read or print.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    outgoing = SimpleQueue[Any]()
    logging.getLogger().addHandler(QueueHandler(outgoing))
    threading.Thread(target=_write_all, args=(outgoing, replies), daemon=True).start()
    caller = ThreadPoolExecutor(1)
    try:
        for request in _messages(requests):
            caller.submit(lambda request: outgoing.put(_answer(request)), request)
    finally:
        os._exit(0)
