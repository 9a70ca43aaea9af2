"""Running one function on every device of a job."""

import functools
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch import distributed, multiprocessing

from anydet.errors import UserError, is_out_of_memory
from anydet.hardware.host_memory import keep_freed_memory
from anydet.hardware.membership import (
    Membership,
    cores_of_rank,
    find_membership,
    given_meeting_point,
    given_node,
)
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware
from anydet.signals import signals_passed_to

T = TypeVar("T")
Work = Callable[[Hardware], T]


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


def _work_within_memory(work: Work[T], hardware: Hardware) -> T:
    if hardware.backend.device_type == "cpu":
        keep_freed_memory()
    try:
        with hardware.kernel_settings():
            return work(hardware)
    except (RuntimeError, MemoryError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemory(
            f"{hardware.describe()} ran out of memory.\nLower data.batch_size (raising "
            "trainer.accumulate_grad_batches keeps the global batch), or data.min_size and "
            "data.max_size (data.image_size for a classifier), or use precision=bf16."
        ) from error


def _share_cores(member: Membership) -> None:
    chosen = os.environ.get("OMP_NUM_THREADS")
    if chosen is None or (chosen == "1" and member.launcher == "torchrun"):  # its own default
        share = cores_of_rank(member)
        share = share if chosen else min(share, torch.get_num_threads())
        os.environ["OMP_NUM_THREADS"] = str(share)  # or Lightning sets its own
        torch.set_num_threads(share)


def _run_rank(work: Work[T], request: HardwareRequest, member: Membership) -> T:
    _share_cores(member)
    hardware = select_hardware(request, member)
    hardware.backend.join(member, hardware.index)
    result = _work_within_memory(work, hardware)
    distributed.destroy_process_group()  # not after an error, when it could wait for the others
    return result


def _run_child(
    local: int, work: Work[Any], request: HardwareRequest, members: list[Membership], reports: Any
) -> None:
    member = members[local]
    # Back to the system's own way, or each loader worker would import torch anew.
    multiprocessing.set_start_method(None, force=True)
    try:
        result = _run_rank(work, request, member)
    except BaseException as error:
        if isinstance(error, UserError | KeyboardInterrupt):
            reports.put(error)
        else:
            reports.put(RuntimeError(f"rank {member.rank} failed:\n{traceback.format_exc(-12)}"))
        raise SystemExit(1) from None
    if local == 0:
        reports.put(result)


def _local_members(per_node: int, nodes: int) -> list[Membership]:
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
        Membership("anydet", first + n, nodes * per_node, n, per_node, *point)
        for n in range(per_node)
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
    work: Work[T], request: HardwareRequest, members: list[Membership], seconds: float | None
) -> T:
    """Lightning's launcher would replay the command line, and with it a whole sweep, per rank."""
    reports = multiprocessing.get_context("spawn").SimpleQueue()
    arguments = (work, request, members, reports)
    children = multiprocessing.start_processes(_run_child, arguments, len(members), join=False)
    try:
        with signals_passed_to(children.pids()):
            _wait_for(children, seconds)
    except multiprocessing.ProcessExitedException as error:
        if error.signal_name or reports.empty():
            first = f"Rank {members[error.error_index].rank}"
            raise why_it_ended(first, error.exit_code) from error
        raise reports.get() from None  # the first report is the cause; later ones lost a peer
    return reports.get()


def launch(work: Work[T], request: HardwareRequest, timeout: float | None = None) -> T:
    """Call `work` once per device, and return the first rank's result. It must be picklable.

    Ranks that anydet itself starts are killed after `timeout` seconds.
    """
    if member := find_membership():
        return _run_rank(work, request, member)
    hardware = select_hardware(request)
    if len(hardware.indices) * request.nodes == 1:
        return _work_within_memory(work, hardware)
    if launcher := hardware.backend.own_launcher():
        return launcher(functools.partial(_run_rank, work, request))
    return _spawn(work, request, _local_members(len(hardware.indices), request.nodes), timeout)
