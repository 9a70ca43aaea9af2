"""timm's optimisers, a user's, their schedulers, and the parameter groups."""

import pytest
import timm
import torch
from lightning.pytorch import Callback
from support.batches import narrow_model
from support.cli import Run, tiny
from timm.optim import param_groups_layer_decay
from torch.testing import assert_close

import anydet
from anydet.training.optim import OptimizerSettings, build_optimizer

SCHEDULERS = "+schedule._target_=torch.optim.lr_scheduler"


class Watch(Callback):
    def __init__(self, fails_at=None):
        self.fails_at = fails_at

    def on_train_batch_start(self, trainer, *_):
        (self.optimizer,) = trainer.optimizers
        if trainer.global_step == self.fails_at:
            raise ZeroDivisionError


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ("optimizer.kind=lamb optimizer.layer_decay=0.8", "Lamb"),
        ("optimizer.kind=muon", "Muon"),
        ("+optimizer._target_=torch.optim.RMSprop +optimizer.alpha=0.9", "RMSprop"),
        (f"{SCHEDULERS}.OneCycleLR", "AdamW"),
        (
            f"{SCHEDULERS}.StepLR +schedule.step_size=1 +schedule.interval=epoch optimizer=sgd",
            "SGD",
        ),
        (f"{SCHEDULERS}.ReduceLROnPlateau +schedule.patience=0 +schedule.threshold=9", "AdamW"),
    ],
)
@pytest.mark.slow
def test_it_trains_and_resumes_bit_for_bit(cli, keys, name):
    length = "trainer.max_steps=7 data.synthetic.train_images=4 trainer.val_check_interval=2"
    keys = tiny("classifier", length, keys, "checkpoint_every_steps=1 tracking.enabled=false")
    whole = anydet.train(keys, callbacks=[watch := Watch()])
    assert type(watch.optimizer).__name__ == name
    with pytest.raises(ZeroDivisionError):
        anydet.train([*keys, "output_dir=cut"], callbacks=[Watch(fails_at=5)])
    resumed = anydet.train(["resume=cut"])
    assert resumed.metrics["train/lr"] == whole.metrics["train/lr"]
    assert whole.metrics["train/lr"] < Run(whole.output_dir).config["optimizer"]["lr"] / 2
    assert_close(Run(resumed.output_dir).weights(), Run(whole.output_dir).weights(), atol=0, rtol=0)


def test_a_scheduler_gives_the_learning_rates_that_it_gives_alone(cli):
    keys = "optimizer.lr=0.1 trainer.max_steps=5 trainer.log_every_n_steps=1"
    run = cli.train("classifier", keys, f"{SCHEDULERS}.ExponentialLR +schedule.gamma=0.5")
    assert cli.history(run, "train/lr") == [(n + 1, pytest.approx(0.1 / 2**n)) for n in range(5)]


@pytest.mark.slow
def test_a_plateau_does_not_begin_at_the_starting_weights(cli):
    keys = f"{SCHEDULERS}.ReduceLROnPlateau +schedule.patience=0 +schedule.threshold=1e9"
    keys += " +schedule.threshold_mode=abs optimizer.lr=0.1 trainer.max_steps=3"
    keys += " trainer.val_check_interval=1 trainer.log_every_n_steps=1"
    run = cli.train("classifier", keys, [f"model.weights={cli.train('classifier').folder}"])
    assert cli.history(run, "val/top1")[0][0] == 0
    assert [lr for _, lr in cli.history(run, "train/lr")] == pytest.approx([0.1, 0.1, 0.01])


def group_of_each(model, **keys):
    optimizer = build_optimizer(model, OptimizerSettings(lr=1.0, **keys), [], 1.0, fused=False)
    return {name: group for group in optimizer.param_groups for name in group["param_names"]}


def test_decay_and_layer_decay_are_timms():
    groups = group_of_each(
        narrow_model("classifier", "model.backbone.name=test_vit"), layer_decay=0.5
    )
    network = timm.create_model("test_vit")
    names = {parameter: name for name, parameter in network.named_parameters()}
    for expected in param_groups_layer_decay(
        network, 0.05, network.no_weight_decay(), layer_decay=0.5
    ):
        for name in map(names.get, expected["params"]):
            group = groups.pop(f"backbone.body.{name}")
            assert (group["lr"], group["weight_decay"]) == (
                expected["lr_scale"],
                expected["weight_decay"],
            )
    assert not groups


@pytest.mark.parametrize(
    ("model", "backbone", "tensor"),
    [
        ("classifier", "test_vit", "pos_embed"),
        ("retinanet_small", "swin_tiny_patch4_window7_224", "relative_position_bias_table"),
    ],
)
def test_what_timm_lists_does_not_decay(model, backbone, tensor):
    groups = group_of_each(narrow_model(model, f"model.backbone.name={backbone}"))
    assert {group["weight_decay"] for name, group in groups.items() if tensor in name} == {0}
    assert {group["weight_decay"] for name, group in groups.items() if "qkv.weight" in name} == {
        0.05
    }


def test_a_backbone_that_computes_its_widths_with_tensors_gets_an_optimiser():
    model = narrow_model("classifier", "model.backbone.name=regnetx_002")
    assert set(group_of_each(model)) == {name for name, _ in model.named_parameters()}


def test_a_detectors_heads_are_its_last_layer():
    groups = group_of_each(narrow_model("maskrcnn_small"), layer_decay=0.5)
    assert {group["lr"] for name, group in groups.items() if "backbone" not in name} == {1}
    body = [group["lr"] for name, group in groups.items() if "backbone" in name]
    assert groups["backbone.body.conv1.0.weight"]["lr"] == min(body) < max(body) < 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("optimizer.kind=lamp", "Did you mean lamb"),
        ("optimizer.kind=adahessian", "second derivatives"),
        ("+optimizer._target_=torch.optim.Adam +optimizer.beta=1", "Did you mean betas"),
        ("+optimizer._target_=torch.nn.Identity", "not a torch optimiser"),
        ("+schedule.gamma=0.5", "except beside schedule._target_"),
        (f"{SCHEDULERS}.StepLR", "step_size"),
    ],
)
def test_a_wrong_optimiser_or_scheduler(cli, keys, message):
    assert message in cli.refused("train", tiny("classifier", keys))
    assert not list(cli.folder.iterdir())


def test_a_stored_sgd_state_follows_its_parameters_into_new_groups(cli):
    run = cli.train("classifier", "optimizer=sgd")
    place = [f"resume={run.folder}", f"output_dir={run.folder}"]

    def momenta():
        stored = run.checkpoint()["training"]["optimizer"]
        pairs = (zip(g["param_names"], g["params"], strict=True) for g in stored["param_groups"])
        return {name: stored["state"][n]["momentum_buffer"] for each in pairs for name, n in each}

    before = momenta()
    cli.run(
        "train",
        place,
        "optimizer.layer_decay=0.5 trainer.max_steps=3",
        "trainer.gradient_clip_val=1e-12 optimizer.weight_decay=0",
    )
    assert_close(momenta(), {name: torch.mul(tensor, 0.9) for name, tensor in before.items()})
