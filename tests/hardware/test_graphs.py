"""Each vendor's graphs, on mocks that have the signatures of torch's own functions."""

import inspect
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from support.simulated_xpu import mock_xpu

from anydet.hardware.backends.cpu import Cpu
from anydet.hardware.backends.cuda import Cuda
from anydet.hardware.backends.rocm import Rocm
from anydet.hardware.backends.xpu import Xpu
from anydet.ops.recording import outside_graph

RESULTS = {
    "get_device_properties": SimpleNamespace(total_memory=100),
    "max_memory_allocated": 7,
    "memory_reserved": 60,
    "graph_pool_handle": (0, 1),
    "stream": nullcontext(),
    "current_stream": mock.Mock(["wait_stream"]),
    **dict.fromkeys(("synchronize", "empty_cache")),
}


@pytest.mark.parametrize(
    ("backend", "runtime", "graph", "options"),
    [
        (Cuda, torch.cuda, "CUDAGraph", {"capture_error_mode": "thread_local"}),
        (Rocm, torch.cuda, "CUDAGraph", {"capture_error_mode": "thread_local"}),
        (Xpu, torch.xpu, "XPUGraph", {}),
    ],
)
def test_a_recording_makes_calls_that_the_vendors_module_takes(
    monkeypatch, backend, runtime, graph, options
):
    if not hasattr(runtime, graph):
        pytest.skip("this torch has no graphs on an XPU")
    for name, result in RESULTS.items():
        monkeypatch.setattr(
            runtime, name, mock.create_autospec(getattr(runtime, name), return_value=result)
        )
    inspect.signature(getattr(runtime, graph).capture_begin).bind(None, (0, 1), **options)
    calls = mock.Mock()
    monkeypatch.setattr(runtime, graph, lambda: calls)
    monkeypatch.setattr(runtime, "Stream", lambda device: mock.Mock(["wait_stream"]))

    graphs = backend().graphs(0)
    with graphs.recording(None) as recording:
        outside_graph(calls.collective)
    recording.replay()
    captured = [mock.call.capture_begin((0, 1), **options), mock.call.capture_end()] * 2
    replayed = [mock.call.replay(), mock.call.collective(), mock.call.replay()]
    assert calls.mock_calls == captured + replayed
    assert graphs.peak_memory() == 7 and runtime.empty_cache.call_count == 1


def test_a_cpu_and_an_xpu_with_an_older_torch_have_no_graphs(monkeypatch):
    monkeypatch.delattr(torch.xpu, "XPUGraph", raising=False)
    assert Cpu().graphs(0) is None and Xpu().graphs(0) is None


@pytest.mark.parametrize(
    ("version", "has_fp64", "refused"),
    [
        ("2.9.1+xpu", False, True),
        ("2.12.1", False, True),
        ("2.12.1", True, False),
        ("2.13.0+xpu", False, False),
    ],
)
def test_an_xpu_without_float64_compiles_from_torch_2_13(monkeypatch, version, has_fp64, refused):
    mock_xpu(monkeypatch.setattr, has_fp64=has_fp64)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    assert bool(Xpu().why_not_compiled(0)) == refused
