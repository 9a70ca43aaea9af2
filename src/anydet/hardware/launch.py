"""Running one function on every device of a job."""

import functools
import os
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch import distributed, multiprocessing

from anydet.errors import UserError
from anydet.hardware.host_memory import keep_freed_memory
from anydet.hardware.membership import Membership, find_membership, given_meeting_point
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware
from anydet.signals import signals_passed_to

T = TypeVar("T")
Work = Callable[[Hardware], T]

_OUT_OF_MEMORY = ("out of memory", "out_of_device_memory", "resource_exhausted", "allocate memory")


class OutOfMemory(UserError):
    """A device ran out of memory, or a rank was killed as if its machine had."""


def is_out_of_memory(error: BaseException) -> bool:
    """Lightning's own test matches CUDA's wording alone."""
    by_type = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return by_type or any(words in str(error).lower() for words in _OUT_OF_MEMORY)


def _work_within_memory(work: Work[T], hardware: Hardware) -> T:
    if hardware.backend.device_type == "cpu":
        keep_freed_memory()
    try:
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
        own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        cores = os.cpu_count() or 1
        if member.launcher in ("anydet", "torchrun"):  # the others pin each rank to its own cores
            cores = own or cores
        share = max(1, min(own or cores, cores // member.count_on_node))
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
    node, point = os.environ.get("NODE_RANK"), given_meeting_point()
    if nodes == 1:
        node, point = "0", ("127.0.0.1", find_free_network_port())
    if node is None or point is None:
        raise UserError(
            f"trainer.num_nodes={nodes} needs MASTER_ADDR, MASTER_PORT and NODE_RANK on each "
            "node. Set them, or start the job with torchrun, srun or mpirun."
        )
    first = int(node) * per_node
    return [
        Membership("anydet", first + n, nodes * per_node, n, per_node, *point)
        for n in range(per_node)
    ]


def _spawn(work: Work[T], request: HardwareRequest, members: list[Membership]) -> T:
    """Lightning's launcher would replay the command line, and with it a whole sweep, per rank."""
    reports = multiprocessing.get_context("spawn").SimpleQueue()
    arguments = (work, request, members, reports)
    children = multiprocessing.start_processes(_run_child, arguments, len(members), join=False)
    try:
        with signals_passed_to(children.pids()):
            while not children.join(grace_period=30):  # time for the first rank to close its run
                pass
    except multiprocessing.ProcessExitedException as error:
        killed = [(n, -p.exitcode) for n, p in enumerate(children.processes) if p.exitcode < 0]
        if error.signal_name or reports.empty():
            rank = members[killed[0][0] if killed else error.error_index].rank
            raise OutOfMemory(
                f"Rank {rank} ended with {error.signal_name or error.exit_code}, so the job "
                "stopped. A SIGKILL usually means that the machine ran out of memory."
            ) from error
        raise reports.get() from None  # the first report is the cause; later ones lost a peer
    return reports.get()


def launch(work: Work[T], request: HardwareRequest) -> T:
    """Call `work` once per device, and return the first rank's result. It must be picklable."""
    if member := find_membership():
        return _run_rank(work, request, member)
    hardware = select_hardware(request)
    if len(hardware.indices) * request.nodes == 1:
        return _work_within_memory(work, hardware)
    if launcher := hardware.backend.own_launcher():
        return launcher(functools.partial(_run_rank, work, request))
    return _spawn(work, request, _local_members(len(hardware.indices), request.nodes))
