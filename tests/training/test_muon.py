"""Muon for the heads' hidden convolutions, beside AdamW."""

import copy

import pytest
import timm.optim
import torch
from lightning.pytorch.callbacks import LambdaCallback
from support.batches import narrow_model
from support.cli import Run, tiny
from torch import nn
from torch.testing import assert_close

import anydet
from anydet.training.muon import AdamWWithMuon
from anydet.training.optim import OptimizerSettings, build_optimizer
from anydet_runtime.errors import UserError


@pytest.mark.parametrize("shape", [(64, 96), (96, 64), (64, 32, 3, 3)])
@pytest.mark.parametrize("fused", [False, True])
def test_each_group_moves_as_with_timms_muon_or_torchs_adamw(shape, fused):
    torch.manual_seed(0)
    start = torch.randn(shape)
    if start.ndim == 4:
        start = start.contiguous(memory_format=torch.channels_last)
    hidden, other, by_timm, by_torch = (nn.Parameter(start.clone()) for _ in range(4))
    groups = [{"params": [hidden], "muon": True}, {"params": [other]}]
    optimizers = (
        AdamWWithMuon(groups, lr=0.01, weight_decay=0.2, fused=fused),
        # timm's update is half as large, and its decay follows the learning rate.
        timm.optim.Muon([by_timm], 0.02, 0.1, 0.9, nesterov=True, ns_coefficients="original"),
        torch.optim.AdamW([by_torch], lr=0.01, weight_decay=0.2, fused=fused),
    )
    for _ in range(4):
        gradient = torch.randn_like(start)
        for parameter in (hidden, other, by_timm, by_torch):
            parameter.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
        optimizers[0].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
    assert torch.equal(other, by_torch)
    moved = (by_timm - start * (1 - 0.002) ** 4).norm()
    assert (hidden - by_timm).norm() < 0.05 * moved  # timm computes in bf16


def test_a_layer_without_a_gradient_stays_and_one_with_zeros_only_decays():
    unused, idle = nn.Parameter(torch.ones(64, 64)), nn.Parameter(torch.ones(64, 64))
    idle.grad = torch.zeros_like(idle)
    optimizer = AdamWWithMuon([{"params": [unused, idle], "muon": True}], lr=0.1, weight_decay=1)
    assert optimizer.step(lambda: 7) == 7
    assert_close(unused.detach(), torch.ones(64, 64))
    assert_close(idle.detach(), torch.full((64, 64), 0.9))


def test_muon_gets_the_hidden_convolutions_outside_the_backbone():
    model = narrow_model("maskrcnn_small", "model.channels=64", "model.box_head.hidden_width=64")
    optimizer = build_optimizer(model, OptimizerSettings(lr=1.0, muon_heads=True), [], 1.0, False)
    names = {n for group in optimizer.param_groups if "muon" in group for n in group["param_names"]}
    assert {name.partition(".")[0] for name in names} == {"pyramid", "rpn", "mask_head"}
    assert "mask_head.upsample.weight" in names
    assert not any("classes" in name or "bias" in name for name in names)


@pytest.mark.parametrize(
    "keys", ["optimizer.kind=lamb", "+optimizer._target_=torch.optim.Adam", "ipex=true"]
)
def test_it_is_refused_beside_another_optimiser(cli, keys):
    error = cli.refused("train", tiny("retinanet", "optimizer.muon_heads=true", keys))
    assert "optimizer.muon_heads" in error and "adamw" in error.lower()


def test_a_head_that_starts_near_the_identity_keeps_each_feature_in_its_place():
    def likeness(*keys):
        head = narrow_model("maskrcnn_small", *keys).mask_head
        features = torch.rand(2, 16, 14, 14)
        enlarged = head.upsample(head.tower(features))[..., ::2, ::2]
        pair = torch.stack([maps - maps.mean((2, 3), True) for maps in (features, enlarged)])
        return torch.corrcoef(pair.flatten(1))[0, 1]

    assert abs(likeness()) < 0.2 and likeness("model.mask_head.identity_init=true") > 0.5


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_and_keeps_its_optimiser(cli):
    def fail(trainer, *_):
        if trainer.global_step == 3:
            raise ZeroDivisionError

    keys = "optimizer.muon_heads=true model.mask_head.identity_init=true model.channels=64"
    keys = tiny("maskrcnn", keys, "trainer.max_steps=5 checkpoint_every_steps=1")
    whole = anydet.train(keys)
    with pytest.raises(ZeroDivisionError):
        failing = LambdaCallback(on_train_batch_start=fail)
        anydet.train([*keys, "output_dir=cut"], callbacks=[failing])
    with pytest.raises(UserError, match=r"cannot change .*muon_heads"):
        anydet.train(["resume=cut", "optimizer.muon_heads=false"])
    resumed = anydet.train(["resume=cut"])
    assert_close(Run(resumed.output_dir).weights(), Run(whole.output_dir).weights(), atol=0, rtol=0)
