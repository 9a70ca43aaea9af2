"""Running one function on every device of a job."""

import functools
import os
import pickle
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch import distributed, multiprocessing

from anydet.base.signals import signals_passed_to, stops_as_interrupts
from anydet.hardware.dead_workers import death_of_a_worker
from anydet.hardware.distributed.cluster import (
    Cluster,
    cores_of_rank,
    find_cluster,
    given_meeting_point,
    given_node,
)
from anydet.hardware.host_memory import keep_freed_memory
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware
from anydet_runtime.errors import UserError, first_line, is_out_of_memory
from anydet_runtime.terminal import lasting_output

T = TypeVar("T")
Work = Callable[[Hardware], T]

_FROM_A_DEVICE = RuntimeError, MemoryError, ValueError


class OutOfMemory(UserError):
    """A device ran out of memory, or a process was killed as if its machine had."""


def why_it_ended(process: str, exit_code: int) -> UserError:
    """The error for a `process` that ended without a report. A negative code is a signal."""
    if exit_code >= 0:
        return UserError(f"{process} ended with exit code {exit_code}, so the job stopped.")
    name = signal.Signals(-exit_code).name
    what = f"{process} ended with {name}, so the job stopped."
    if name == "SIGKILL":
        return OutOfMemory(f"{what} That usually means that the machine ran out of memory.")
    if name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE"):
        return UserError(f"{what} A driver or a library has crashed. Run anydet doctor.")
    return UserError(what)


def _work_within_memory(work: Work[T], request: HardwareRequest, hardware: Hardware) -> T:
    if request.owns_process and hardware.backend.device_type == "cpu":
        # A 16-bit step is smaller and shorter, so page faults would cost it more than they save.
        keep_freed_memory(request.compact_heap and hardware.precision == "fp32")
    try:
        with hardware.kernel_settings():
            return work(hardware)
    except Exception as error:
        if (death := death_of_a_worker(error)) and death is not error:
            raise death from error
        if not (isinstance(error, _FROM_A_DEVICE) and is_out_of_memory(error)):
            raise
        raise OutOfMemory(
            f"{hardware.describe()} ran out of memory.\nLower data.batch_size (raising "
            "trainer.accumulate_grad_batches keeps the global batch), or data.min_size and "
            "data.max_size (data.image_size for a classifier), or use precision=bf16."
        ) from error


def _share_cores(cluster: Cluster) -> None:
    chosen = os.environ.get("OMP_NUM_THREADS")
    if chosen is None or (chosen == "1" and cluster.launcher == "torchrun"):  # its own default
        share = cores_of_rank(cluster)
        share = share if chosen else min(share, torch.get_num_threads())
        os.environ["OMP_NUM_THREADS"] = str(share)  # or Lightning sets its own
        torch.set_num_threads(share)


def _run_rank(work: Work[T], request: HardwareRequest, cluster: Cluster) -> T:
    _share_cores(cluster)
    hardware = select_hardware(request, cluster)
    hardware.backend.join(cluster, hardware.index)
    with lasting_output(), stops_as_interrupts():
        result = _work_within_memory(work, request, hardware)
    distributed.destroy_process_group()  # not after an error, when it could wait for the others
    return result


def _run_child(
    local: int, scratch: Path, request: HardwareRequest, ranks: list[Cluster], errors: Any
) -> None:
    cluster = ranks[local]
    # Back to the system's own way, or each loader worker would import torch anew.
    multiprocessing.set_start_method(None, force=True)
    try:
        work = pickle.loads((scratch / "work").read_bytes())
        result = _run_rank(work, replace(request, owns_process=True), cluster)
    except BaseException as error:
        if isinstance(error, UserError | KeyboardInterrupt):
            errors.put(error)
        else:
            errors.put(RuntimeError(f"rank {cluster.rank} failed:\n{traceback.format_exc(-12)}"))
        raise SystemExit(1) from None
    if local == 0:  # in a file, since a pipe would hold too little until the parent reads it
        (scratch / "result").write_bytes(pickle.dumps(result))


class _Pickler(cloudpickle.Pickler):
    """cloudpickle also carries the classes that a notebook has defined."""

    def reducer_override(self, value: Any) -> Any:
        # It takes `torch.classes` along with any code that says "classes", and cannot pickle it.
        if isinstance(value, ModuleType) and value.__name__.startswith("torch."):
            return import_module, (value.__name__,)
        return super().reducer_override(value)


def _pack(work: Work[Any], path: Path) -> None:
    try:
        with path.open("wb") as file:
            _Pickler(file).dump(work)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UserError(
            f"Each device gets a copy of the callbacks and loggers, and one cannot be copied: "
            f"{first_line(error)}. Name it in the config instead, with _target_."
        ) from error


def _local_ranks(per_node: int, nodes: int) -> list[Cluster]:
    node, point = given_node(), given_meeting_point()
    if nodes == 1:
        node, point = 0, ("127.0.0.1", find_free_network_port())
    if node is None or point is None:
        raise UserError(
            f"trainer.num_nodes={nodes} needs MASTER_ADDR, MASTER_PORT and NODE_RANK on each "
            "node. Set them, or start the job with torchrun, srun or mpirun."
        )
    first = node * per_node
    return [
        Cluster("anydet", first + n, nodes * per_node, n, per_node, *point) for n in range(per_node)
    ]


def _wait_for(children: multiprocessing.ProcessContext, seconds: float | None) -> None:
    started = time.monotonic()
    while True:
        with suppress(InterruptedError):  # a Ctrl-C on Windows; the ranks get it too
            # The grace period is for the first rank to close its run.
            if children.join(timeout=seconds, grace_period=30):
                return
        if seconds and time.monotonic() - started >= seconds:
            for process in children.processes:
                process.kill()
            raise UserError(f"The ranks had not finished after {seconds:g} seconds.")


def _spawn(
    work: Work[T], request: HardwareRequest, ranks: list[Cluster], seconds: float | None
) -> T:
    """Lightning's launcher would replay the command line, and with it a whole sweep, per rank."""
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as scratch:
        _pack(work, Path(scratch, "work"))
        arguments = (Path(scratch), request, ranks, errors)
        children = multiprocessing.start_processes(_run_child, arguments, len(ranks), join=False)
        try:
            with signals_passed_to(children.pids()) as received:
                _wait_for(children, seconds)
        except multiprocessing.ProcessExitedException as error:
            if -error.exit_code in received:  # it was still starting
                raise KeyboardInterrupt from None
            if error.signal_name or errors.empty():
                first = f"Rank {ranks[error.error_index].rank}"
                raise why_it_ended(first, error.exit_code) from error
            raise errors.get() from None  # the first is the cause; later ones lost a peer
        return pickle.loads(Path(scratch, "result").read_bytes())


def launch(work: Work[T], request: HardwareRequest, timeout: float | None = None) -> T:
    """Call `work` once per device, and return the first rank's result. It must be picklable.

    Ranks that anydet itself starts are killed after `timeout` seconds.
    """
    if cluster := find_cluster():
        return _run_rank(work, request, cluster)
    hardware = select_hardware(request)
    if len(hardware.indices) * request.nodes == 1:
        return _work_within_memory(work, request, hardware)
    if launcher := hardware.backend.own_launcher():
        return launcher(functools.partial(_run_rank, work, request))
    return _spawn(work, request, _local_ranks(len(hardware.indices), request.nodes), timeout)
