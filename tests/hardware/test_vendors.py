"""Each vendor's decisions, on mocks built from torch's own signatures."""

import os
import sys
from importlib import metadata
from unittest import mock

import pytest
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.rank_zero import rank_zero_only
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from support.cli import tiny
from support.simulated_xpu import declared_properties, mock_xpu

from anydet.hardware import machine
from anydet.hardware.backends import xpu
from anydet.hardware.distributed import ddp
from anydet.hardware.distributed.cluster import Cluster, find_cluster
from anydet.hardware.ipex import why_ipex_missing
from anydet.hardware.launch import launch
from anydet.hardware.selection import HardwareRequest, all_backends, select_hardware
from anydet.models.classifier import Classifier
from anydet.training.module import why_not_fused
from anydet.training.timeline import TrainerSettings
from anydet.training.trainer import build_trainer
from anydet_runtime.errors import UserError

REAL_CUDA = dict(vars(torch.cuda))
SECOND_OF_TWO = Cluster("torchrun", 1, 2, 1, 2, "127.0.0.1", 1)


def select(*request, cluster=None):
    return select_hardware(HardwareRequest(*request), cluster)


@pytest.fixture(autouse=True)
def restore_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def two_xpus(monkeypatch):
    mock_xpu(monkeypatch.setattr, count=2)
    monkeypatch.setattr(xpu.distributed, "is_backend_available", lambda backend: True)


def mock_gpu(monkeypatch, hip=None, **properties):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.version, "cuda", None if hip else "13.0")
    found = declared_properties(
        "_CudaDeviceProperties", name="GPU", total_memory=2**34, **properties
    )
    for name, result in {
        "is_available": True,
        "device_count": 1,
        "get_device_properties": found,
    }.items():
        stand_in = mock.create_autospec(REAL_CUDA[name], return_value=result)
        monkeypatch.setattr(torch.cuda, name, stand_in)


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("xpu", "whl/xpu"),
        ("rocm", "whl/rocm"),
        ("cuda", "Install"),
        ("tpu", "[tpu]"),
        ("mps", "Mac"),
    ],
)
def test_an_absent_accelerator_says_what_was_found_and_what_to_install(cli, name, cure):
    if next(backend for backend in all_backends() if backend.name == name).why_missing() is None:
        pytest.skip(f"this machine has {name}")
    error = cli.refused("train", f"accelerator={name}")
    assert f"accelerator={name} is not available" in error
    assert torch.__version__ in error and cure in error


def test_one_xpu_is_the_root_device_and_the_autocast_device(two_xpus):
    trainer = build_trainer(select("xpu", "bf16", (1,)), TrainerSettings(), [])
    assert trainer.strategy.root_device == torch.device("xpu", 1)
    assert trainer.precision_plugin.device == "xpu"
    assert trainer.accelerator.get_device_stats("xpu:1") == {"allocated_bytes.all.peak": 7}


def test_many_xpus_talk_through_xccl(two_xpus):
    hardware = select("xpu", "bf16", cluster=SECOND_OF_TWO)
    strategy = build_trainer(hardware, TrainerSettings(), []).strategy
    assert (strategy.root_device, strategy.world_size) == (torch.device("xpu", 1), 2)
    assert strategy._get_process_group_backend() == "xccl"


def test_an_xpu_group_is_bound_to_no_device_in_anyones_trainer_or_in_ours(two_xpus, monkeypatch):
    """torch would pass the device on to each later group, and gloo knows no XPU."""
    join = mock.create_autospec(torch.distributed.init_process_group)
    monkeypatch.setattr(torch.distributed, "init_process_group", join)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: join.called)
    monkeypatch.setattr(xpu.atexit, "register", mock.Mock())
    devices = [torch.device("xpu", n) for n in (0, 1)]
    strategy = xpu.XPUDDPStrategy(None, devices, SECOND_OF_TWO)
    with mock.patch.object(rank_zero_only, "rank", 0):
        strategy.setup_environment()
    assert join.call_args.args == ("xccl",) and "device_id" not in join.call_args.kwargs
    torch.xpu.set_device.assert_called_with(devices[1])
    xpu.Xpu().join(SECOND_OF_TWO, 1)
    assert join.call_count == 2 and join.call_args.kwargs["device_id"] is None


@pytest.mark.parametrize("hip", [None, "7.2"])
def test_ddp_on_a_gpu_is_built_on_the_current_stream(monkeypatch, hip):
    mock_gpu(monkeypatch, hip, major=8, gcnArchName="gfx90a")
    monkeypatch.setattr(ddp, "DistributedDataParallel", wrapper := mock.Mock())
    monkeypatch.setattr(torch.cuda, "Stream", stream := mock.Mock())
    strategy = select().backend.strategy(1, SECOND_OF_TWO)
    strategy.parallel_devices = [torch.device("cuda", n) for n in (0, 1)]
    strategy._setup_model(model := torch.nn.Identity())
    assert wrapper.call_args.args == (model, [1]) and not stream.called


@pytest.mark.filterwarnings("ignore")
def test_the_xpu_classes_in_anyones_trainer(two_xpus):
    # Left to detect its cluster, Lightning fails where mpi4py is installed without an MPI library.
    plain = {"logger": False, "plugins": [xpu.XPUMixedPrecision("bf16"), LightningEnvironment()]}
    single = Trainer(strategy=xpu.SingleXPUStrategy(), devices=1, **plain)
    assert single.strategy.root_device == torch.device("xpu", 0)
    many = Trainer(strategy=xpu.XPUDDPStrategy(), devices="auto", **plain)
    assert many.strategy.parallel_devices == [torch.device("xpu", n) for n in (0, 1)]
    naive = Trainer(accelerator=xpu.XPUAccelerator(), devices=1, **plain)
    with pytest.raises(MisconfigurationException, match="would train on the CPU"):
        naive.strategy.setup_environment()
    parsed = [xpu.XPUAccelerator.parse_devices(d) for d in (1, "2", -1, "1,", [1, 0])]
    assert parsed == [[0], [0, 1], [0, 1], [1], [1, 0]]
    with pytest.raises(MisconfigurationException):
        xpu.XPUAccelerator.parse_devices(3)


def test_a_sanity_check_leaves_the_xpus_generator_as_it_was(two_xpus):
    strategy = xpu.SingleXPUStrategy()
    strategy.connect(mock.Mock(trainer=mock.Mock(sanity_checking=True)))
    strategy.on_validation_start(), strategy.on_validation_end()
    torch.xpu.set_rng_state.assert_called_once_with(torch.xpu.get_rng_state(), strategy.root_device)


@pytest.mark.parametrize("has_fp64", [False, True])
def test_an_xpu_gets_fused_optimisers_only_with_float64(monkeypatch, has_fp64):
    mock_xpu(monkeypatch.setattr, has_fp64=has_fp64)
    assert (why_not_fused(select("xpu", "bf16"), use_ipex=False) is None) == has_fp64


def test_what_an_xpu_cannot_do_is_refused(monkeypatch):
    mock_xpu(monkeypatch.setattr, count=2)
    monkeypatch.setattr(xpu.distributed, "is_backend_available", lambda backend: False)  # Windows
    for request, message in (
        (("xpu", "fp16"), "Use precision=bf16"),
        (("xpu", "bf16", 2), "Only one xpu device .* no xccl"),
        (("xpu", "bf16", (2,)), "there are 2"),
    ):
        with pytest.raises(UserError, match=message):
            select(*request)
    mock_xpu(monkeypatch.setattr, has_fp64=True, has_subgroup_matrix_multiply_accumulate=False)
    assert (select("xpu", "fp16").precision, select("xpu", "auto").precision) == ("fp16", "fp32")


@pytest.mark.parametrize(
    ("architecture", "precision"),
    [
        ("gfx1030", "fp32"),
        ("gfx906:xnack-", "fp32"),
        ("gfx90a:sramecc+", "bf16"),
        ("gfx1100", "bf16"),
    ],
)
def test_rocm_reads_bf16_from_the_architecture(monkeypatch, architecture, precision):
    mock_gpu(monkeypatch, hip="7.2", gcnArchName=architecture)
    os.environ["MIOPEN_FIND_MODE"] = "NORMAL"
    hardware = select("auto", "auto")
    assert (hardware.backend.name, hardware.precision) == ("rocm", precision)
    assert hardware.device == torch.device("cuda", 0) and "MIOpen" in hardware.notices[0]
    assert os.environ["MIOPEN_FIND_MODE"] == "NORMAL"
    instinct = architecture.startswith("gfx90a")
    assert os.environ.get("PYTORCH_MIOPEN_SUGGEST_NHWC") == ("1" if instinct else None)
    assert isinstance(build_trainer(hardware, TrainerSettings(), []).accelerator, CUDAAccelerator)


@pytest.mark.parametrize(
    ("hip", "precision", "tf32", "expected"),
    [
        (None, "bf16", None, (True, True, False)),
        (None, "fp32", None, (False, False, False)),
        (None, "fp32", True, (True, True, False)),
        (None, "fp16", False, (False, False, False)),
        ("7.2", "bf16", None, (True, True, False)),
    ],
)
def test_tf32_follows_the_precision_and_cudnn_does_not_search(
    monkeypatch, hip, precision, tf32, expected
):
    def flags(hardware=None):
        cudnn = torch.backends.cudnn
        return torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark

    mock_gpu(monkeypatch, hip, major=8, gcnArchName="gfx942")
    before = flags()
    assert launch(flags, HardwareRequest("auto", precision, tf32=tf32)) == expected
    assert flags() == before


@pytest.mark.parametrize(
    ("keys", "fused"), [("", True), ("optimizer.fused=false", False), ("precision=fp16", False)]
)
def test_the_optimiser_is_fused_unless_that_is_turned_off_or_cannot_work(cli, keys, fused):
    groups = cli.train("classifier", keys).checkpoint()["training"]["optimizer"]["param_groups"]
    assert {bool(group["fused"]) for group in groups} == {fused}


def test_rocm_and_cuda_builds_are_not_taken_for_each_other(monkeypatch):
    mock_gpu(monkeypatch, major=7)
    assert (select().backend.name, select().precision) == ("cuda", "fp32")
    with pytest.raises(UserError, match=r"is a CUDA 13\.0 build"):
        select("rocm")
    mock_gpu(monkeypatch, hip="7.2")
    with pytest.raises(UserError, match="use accelerator=rocm"):
        select("cuda")
    torch.cuda.device_count.return_value, os.environ["HIP_VISIBLE_DEVICES"] = 0, "3"
    with pytest.raises(UserError, match="Check HIP_VISIBLE_DEVICES=3"):
        select("rocm")


@pytest.mark.parametrize(("vendor", "index"), [("0x8086", "whl/xpu"), ("0x1002", "whl/rocm")])
def test_auto_names_a_gpu_that_this_torch_cannot_use(monkeypatch, tmp_path, vendor, index):
    if select().backend.name != "cpu":
        pytest.skip("this machine has a usable accelerator")
    monkeypatch.setattr(machine, "PCI_DEVICES", tmp_path)
    (card := tmp_path / "card").mkdir()
    (card / "vendor").write_text(f"{vendor}\n", encoding="utf-8")
    for kind, notices in (("0x060000", 0), ("0x030000", 1)):
        (card / "class").write_text(f"{kind}\n", encoding="utf-8")
        assert [index in notice for notice in select().notices] == [True] * notices


def test_ipex_beside_another_torch_is_refused_without_importing_it(cli, monkeypatch):
    versions, version = (
        {"intel-extension-for-pytorch": "2.8.0", "torch": "2.14.1"},
        metadata.version,
    )
    monkeypatch.setattr(metadata, "version", lambda name: versions.get(name) or version(name))
    assert "IPEX 2.8.0 needs torch 2.8, not 2.14.1" in cli.refused(
        "train", tiny("classifier", "ipex=true")
    )
    versions.update({"intel-extension-for-pytorch": "2.10.10+xpu", "torch": "2.10.0+xpu"})
    assert why_ipex_missing() is None


def test_out_of_memory_names_the_keys_to_lower(cli, monkeypatch):
    monkeypatch.setattr(Classifier, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "Lower data.batch_size" in cli.refused("train", tiny("classifier"))


def test_a_slurm_step_is_a_job_and_its_batch_script_is_not():
    os.environ.update(SLURM_NTASKS="4", SLURM_PROCID="3", SLURM_LOCALID="1", SLURM_JOB_ID="7")
    assert find_cluster() is None
    os.environ.update(SLURM_STEP_NUM_TASKS="4", SLURM_NNODES="2", SLURM_NODELIST="node[05-06]")
    assert find_cluster() == Cluster("SLURM", 3, 4, 1, 2, "node05", 15007)
    with pytest.raises(UserError, match="contradict"):
        select("cpu", "fp32", 4, cluster=find_cluster())


def test_mpi_ranks_that_cannot_meet_refuse_to_run_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    os.environ.update(PMI_RANK="1", PMI_SIZE="2", MPI_LOCALRANKID="0", MPI_LOCALNRANKS="1")
    with pytest.raises(UserError, match="cannot find the others"):
        find_cluster()
    os.environ["MASTER_ADDR"] = "first"
    assert find_cluster() == Cluster("mpirun", 1, 2, 0, 1, "first", 29500)
