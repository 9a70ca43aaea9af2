"""Telling a lack of memory from a crash."""

import os
import signal
import sys
from functools import partial

import pytest
import torch

from anydet.hardware.launch import OutOfMemory, launch, why_it_ended
from anydet.hardware.selection import HardwareRequest
from anydet.workflows.benchmark.batch_search import completes
from anydet_runtime.errors import UserError

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


@pytest.mark.parametrize(
    "message",
    [
        "level_zero backend failed with error: 40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)",
        "Native API failed. Native API returns: 38 (UR_RESULT_ERROR_OUT_OF_HOST_MEMORY)",
        "MPS backend out of memory (MPS allocated: 9.02 GB)",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.",
    ],
)
def test_each_runtimes_wording_is_seen_as_out_of_memory(message):
    def work(hardware):
        raise RuntimeError(message)

    with pytest.raises(OutOfMemory, match=r"Lower data\.batch_size"):
        launch(work, HardwareRequest("cpu"))


def hand_over_and_die(pipe):
    pipe.send(torch.zeros(4))  # only a handle, by which the receiver asks for the memory
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="tensors are shared in another way")
def test_a_worker_that_dies_in_the_middle_of_a_batch_is_named():
    context = torch.multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    worker = context.Process(target=hand_over_and_die, args=(theirs,))
    worker.start()
    worker.join()
    with pytest.raises(UserError, match="worker that loads images has died: it hung up"):
        launch(lambda hardware: ours.recv(), HardwareRequest("cpu"))


def test_another_broken_connection_is_not_taken_for_a_worker():
    def work(hardware):
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        launch(work, HardwareRequest("cpu"))


@posix
def test_only_a_kill_is_taken_for_a_lack_of_memory():
    assert isinstance(why_it_ended("Rank 1", -signal.SIGKILL), OutOfMemory)
    for code in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGHUP, 3):
        error = why_it_ended("Rank 1", code)
        assert not isinstance(error, OutOfMemory) and "memory" not in str(error)


@posix
@pytest.mark.slow
def test_a_crash_ends_the_batch_search_where_a_kill_is_a_batch_too_large():
    assert not completes(partial(signal.raise_signal, signal.SIGKILL))
    with pytest.raises(UserError, match=r"SIGABRT.*crashed"):
        completes(os.abort)


@pytest.mark.slow
def test_ranks_that_overrun_their_time_are_stopped():
    with pytest.raises(UserError, match="had not finished after"):
        launch(print, HardwareRequest("cpu", devices=2), timeout=0.05)
