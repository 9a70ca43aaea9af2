"""Apple silicon, as far as it can be checked without it."""

from pathlib import Path
from unittest import mock

import pytest
import torch
import torchgen
import yaml
from lightning.fabric.accelerators import MPSAccelerator
from support.batches import batch_for, narrow_model
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from anydet.hardware.distributed.cluster import Cluster
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.ops.sampling import sample_balanced
from anydet.training.timeline import TrainerSettings
from anydet.training.trainer import build_trainer
from anydet_runtime.errors import UserError

needs_recent_torch = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="accelerator=mps refuses this torch"
)


def mock_mac(monkeypatch, chip="Apple M3 Pro"):
    results = {
        (torch.backends.mps, "is_built"): True,
        (torch.backends.mps, "is_available"): True,
        (torch.backends.mps, "is_macos_or_newer"): True,
        (torch.backends.mps, "get_name"): chip,
        (torch.mps, "recommended_max_memory"): 12 * 2**30,
        (MPSAccelerator, "is_available"): True,
        (torch.cuda, "is_available"): False,
    }
    for (owner, name), result in results.items():
        monkeypatch.setattr(owner, name, mock.Mock(return_value=result))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        devices = {x.device.type for x in tree_leaves(args) if isinstance(x, torch.Tensor)}
        self.seen |= {(func, device) for device in devices}
        return func(*args, **(kwargs or {}))


@needs_recent_torch
@pytest.mark.parametrize(("chip", "precision"), [("Apple M1 Max", "fp32"), ("Apple M3", "bf16")])
def test_auto_picks_the_gpu_of_a_mac(monkeypatch, chip, precision):
    mock_mac(monkeypatch, chip)
    hardware = select_hardware(HardwareRequest())
    assert (hardware.describe(), hardware.precision) == (f"mps ({chip}, 12 GiB)", precision)
    trainer = build_trainer(hardware, TrainerSettings(), [])
    assert trainer.strategy.root_device == torch.device("mps", 0)
    assert getattr(trainer.precision_plugin, "device", None) == {"bf16": "mps"}.get(precision)
    with pytest.raises(UserError, match="a Mac has one GPU"):
        select_hardware(HardwareRequest("mps", devices=2))


@needs_recent_torch
def test_a_mac_can_run_several_processes_on_its_cpu(monkeypatch):
    mock_mac(monkeypatch)
    cluster = Cluster("anydet", 1, 2, 1, 2, "127.0.0.1", 1)
    hardware = select_hardware(HardwareRequest("cpu", "fp32", 2), cluster)
    strategy = build_trainer(hardware, TrainerSettings(), []).strategy
    assert (strategy.root_device.type, strategy.world_size) == ("cpu", 2)


def operators_without_an_mps_kernel():
    """From torch's own table: those with a CPU kernel, and none for MPS or for every device."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(table.read_bytes(), yaml.CSafeLoader)
    entries = {entry["func"].partition("(")[0]: entry for entry in entries}
    lacking = set()
    for name, entry in entries.items():
        delegate = entries.get(entry.get("structured_delegate"), {})
        keys = [key for each in (entry, delegate) for key in each.get("dispatch", {})]
        devices = {device.strip() for key in keys for device in key.split(",")}
        if "CPU" in devices and not any(d == "MPS" or d.startswith("Composite") for d in devices):
            lacking.add(name)
    return lacking


@needs_recent_torch
def test_every_operator_of_a_step_has_an_mps_kernel():
    with Operators() as operators:
        for name in ("maskrcnn", "keypointrcnn_small", "retinanet_v2", "classifier"):
            model, batch = narrow_model(name), batch_for(name)
            sum(model(batch).values()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            torch.optim.AdamW(model.parameters(), fused=True).step()
            model.eval().predict(batch)
    used = {func.name().removeprefix("aten::") for func, _ in operators.seen}
    lacking = operators_without_an_mps_kernel()
    assert len(lacking) > 50 and "_embedding_bag" in used and not used & lacking


def test_samples_are_drawn_on_the_host_whose_integers_keep_all_their_bits():
    with FakeTensorMode():
        flags = torch.empty(2, 50, dtype=torch.bool, device="mps")
        seeds = torch.empty(2, dtype=torch.int64, device="mps")
        with Operators() as operators:
            samples = sample_balanced(flags, flags, seeds, 16, 8)
    assert {field.device.type for field in samples} == {"mps"}
    on_gpu = {func for func, device in operators.seen if device == "mps"}
    assert on_gpu <= {torch.ops.aten._to_copy.default, torch.ops.prim.device.default}
