"""Real servers on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import traceback


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _stacks():
    return "\n".join("".join(traceback.format_stack(f, 12)) for f in sys._current_frames().values())


def wait_until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain. The threads are at:\n{_stacks()}"
        time.sleep(pause)
    return result


@contextlib.contextmanager
def serving(command, port, **options):
    """Run `command` until the block ends, which starts once it listens."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **quiet, **options)

    def listens():
        assert process.poll() is None, f"{command} has ended"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True
        return False

    try:
        wait_until(listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
        process.wait()


@contextlib.contextmanager
def mlflow_server(store, port, artifacts=None):
    command = [sys.executable, "-m", "mlflow", "server", "--workers", 1, "--port", port]
    command += [
        "--backend-store-uri",
        store,
        *(["--artifacts-destination", artifacts] if artifacts else []),
    ]
    # Without its job runners and its catalogue of hosted models, which it would fetch.
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    with serving(command, port, env=os.environ | quiet) as url:
        yield url
