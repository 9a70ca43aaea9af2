"""The process of one trial. Its order comes on standard input, and its answer goes to a file."""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from time import sleep
from typing import Any

import psutil
from filelock import FileLock, Timeout

from anydet.base.redaction import without_secrets
from anydet.base.signals import stops_as_interrupts
from anydet.cli.mistakes import mistakes_reported
from anydet.config.compose import Composer
from anydet.console.display import escape_what_cannot_be_printed
from anydet.hardware.distributed.cluster import find_cluster
from anydet.hardware.selection import select_backend
from anydet.sweeps.pruning import Pruning
from anydet.sweeps.stopping import SECONDS_TO_SAVE
from anydet.workflows.invocation import Invocation, run_workflow
from anydet_runtime.errors import UserError
from anydet_runtime.terminal import lasting_output


def _interrupt_on_windows() -> None:
    """There `os.kill` would end this process unsaved, and leave its workers and ranks running."""
    signal.raise_signal(signal.SIGTERM)
    sleep(SECONDS_TO_SAVE)  # no signal reaches a trial's ranks, so it may still be here
    own = psutil.Process()
    for process in (*own.children(recursive=True), own):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _stop_with_the_sweep(pid: int) -> None:
    """A trial that outlived a killed sweep would keep its folder locked.

    It does not wait for the end of standard input: on Windows, a loader's worker inherits that
    pipe, and cannot start while a thread is reading it (python/cpython#78961).
    """
    with suppress(psutil.NoSuchProcess):
        sweep = psutil.Process(pid)
        while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
            sleep(0.5)
    if sys.platform == "win32":
        _interrupt_on_windows()
    else:
        os.kill(os.getpid(), signal.SIGTERM)


def take_devices(config: dict[str, Any], sweep: Path) -> FileLock | None:
    """Wait for devices that no other trial has, and put them in `config`."""
    backend, count = select_backend(config["accelerator"])[0], config["trainer"]["devices"]
    if backend.name == "cpu" or not isinstance(count, int) or count < 1:
        return None
    for slot in cycle(range(max(1, backend.device_count() // count))):
        try:
            (lock := FileLock(sweep / f".devices-{slot}.lock")).acquire(timeout=0)
        except Timeout:
            sleep(0.2)
        else:
            config["trainer"]["devices"] = list(range(slot * count, (slot + 1) * count))
            return lock
    return None


def _run(
    command: str,
    config: dict[str, Any],
    overrides: list[str],
    sweep: str,
    key: str,
    shares_devices: bool,
    composer: dict[str, Any],
) -> dict[str, Any]:
    if cluster := find_cluster():
        raise UserError(
            f"A sweep cannot run under {cluster.launcher} with several tasks. Start one task, and "
            "give each trial its ranks with trainer.devices."
        )
    lock = take_devices(config, Path(sweep)) if shares_devices and "trainer" in config else None
    pruner = config.get("pruner")
    objects = {"callbacks": [Pruning(pruner, Path(sweep), key)]} if pruner else {}
    # The devices are this attempt's, and the credentials are not in the stored config.
    changes = ["trainer.devices", "tracking.uri", "data.root"]
    call = Invocation(command, config, overrides, owns_process=True)
    result = run_workflow(call, Composer.from_arguments(command, composer), changes, **objects)
    if lock:
        lock.release()
    return {"metric": result.monitored, "score": result.metrics.get(result.monitored)}


def main() -> None:
    """Run the trial that standard input describes, and write its answer to the named file."""
    escape_what_cannot_be_printed()
    with lasting_output(), mistakes_reported(), stops_as_interrupts():
        order, answer = json.load(sys.stdin), Path(sys.argv[1])
        sweep = order.pop("parent")
        threading.Thread(target=_stop_with_the_sweep, args=(sweep,), daemon=True).start()
        try:
            answer.write_text(json.dumps(_run(**order)), encoding="utf-8")
        except Exception as error:
            cause = str(error) if isinstance(error, UserError) else repr(error)
            answer.write_text(json.dumps({"error": without_secrets(cause)}), encoding="utf-8")
            raise


if __name__ == "__main__":
    main()
