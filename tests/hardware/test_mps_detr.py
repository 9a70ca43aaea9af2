"""Before torch 2.13, a Mac's GPU cannot train deformable attention."""

import pytest
import torch
from support.detr_family import keys_of, publish
from torch.torch_version import TorchVersion

from anydet.hardware.backends.cpu import Cpu
from anydet.hardware.backends.mps import Mps


@pytest.mark.parametrize(("version", "refused"), [("2.12.1", True), ("2.13.0", False)])
def test_the_version_decides(monkeypatch, version, refused):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert bool(Mps().why_not_grid_sample()) == refused


@pytest.mark.slow
def test_training_stops_before_its_first_step(cli, monkeypatch):
    monkeypatch.setattr(Cpu, "why_not_grid_sample", lambda _: "Install 2.13 or later.")
    publish("rf_detr", folder := cli.folder / "weights")
    assert "Install 2.13" in cli.refused("train", keys_of("rf_detr", folder), "data.min_size=96")
