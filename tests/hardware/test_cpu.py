import pytest
import torch
from torch.testing import assert_close

from anydet.hardware import launch
from anydet.hardware.backends.cpu import Cpu, WidenProducts
from anydet.hardware.selection import HardwareRequest, select_hardware


@pytest.mark.parametrize("native", [False, True])
def test_auto_picks_bf16_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setattr(Cpu, "runs_natively", lambda *_: native)
    assert select_hardware(HardwareRequest("cpu", "auto")).precision == (
        "bf16" if native else "fp32"
    )
    assert bool(select_hardware(HardwareRequest("cpu", "bf16")).notices) != native


def test_emulated_bf16_equals_torchs_own_kernels():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(4, 8, 3), torch.nn.Flatten(), torch.nn.Linear(32, 3)
    network, x = torch.nn.Sequential(*layers), torch.randn(2, 4, 4, 4)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            output = network(x)
        return output, torch.autograd.grad(output.float().square().sum(), network.parameters())

    with WidenProducts(torch.bfloat16):
        emulated = step()
    assert emulated[0].dtype == torch.bfloat16
    assert_close(emulated, step(), atol=0.02, rtol=0.02)


@pytest.mark.parametrize(("precision", "compact"), [("fp32", True), ("bf16", False)])
def test_only_a_float32_step_hands_large_blocks_back(monkeypatch, precision, compact):
    calls = []
    monkeypatch.setattr(launch, "keep_freed_memory", calls.append)
    request = HardwareRequest("cpu", precision, owns_process=True, compact_heap=True)
    launch.launch(lambda hardware: None, request)
    assert calls == [compact]
