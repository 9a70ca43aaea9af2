"""Real torch_xla, with the CPU as its device. `.ci/vendor-checks tpu` runs these."""

import os

import pytest
from support.cli import MODELS, REPOSITORY, timed, tiny

from anydet.training.module import TrainingModule

pytestmark = pytest.mark.tpu
TWO_CORES = {
    "module": "support.xla_host_collectives",
    "env": os.environ | {"CPU_NUM_DEVICES": "2", "PYTHONPATH": str(REPOSITORY / "tests")},
}
KEYS = "optimizer=sgd augment.scales=[1.0] trainer.log_every_n_steps=1 data.synthetic.val_images=3"


@pytest.mark.parametrize("model", MODELS)
def test_bf16_compiles_nothing_after_warm_up_and_never_falls_back(cli, monkeypatch, model):
    import torch_xla.debug.metrics as metrics

    start, compilations, objects, products = TrainingModule.on_train_batch_start, {}, set(), set()

    def watch(self, batch, batch_idx):
        start(self, batch, batch_idx)
        compilations[self.global_step] = (metrics.metric_data("CompileTime") or [0])[0]
        if self.global_step == 0:
            first = self.model.backbone.body.layer1[0].conv1
            first.register_forward_hook(
                lambda _, __, x: products.add((x.device.type, str(x.dtype)))
            )
        if self.global_step >= 4 and model != "classifier":
            objects.add(int(batch.targets.valid.cpu().sum()))

    monkeypatch.setattr(TrainingModule, "on_train_batch_start", watch)
    metrics.clear_all()
    keys = "accelerator=tpu precision=bf16 trainer.max_steps=8 trainer.val_check_interval=4"
    run = cli.train(model, keys, "ema_decay=0.9 data.synthetic.val_images=3")
    assert not [name for name in metrics.counter_names() if name.startswith("aten::")]
    assert compilations[4] == metrics.metric_data("CompileTime")[0], compilations
    assert products == {("xla", "torch.bfloat16")} and (model == "classifier" or len(objects) > 1)
    assert run.config["fixed_shapes"] and run.scores()
    assert run.config["data"]["canvas"] == (None if model == "classifier" else [64, 96])


@pytest.mark.parametrize("model", MODELS)
def test_fp32_losses_match_eager_ones(cli, model):
    xla, eager = (cli.train(model, KEYS, f"accelerator={name}") for name in ("tpu", "cpu"))
    losses = [dict(cli.history(run, "train/loss")) for run in (xla, eager)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert xla.scores() == pytest.approx(eager.scores(), abs=1e-3)


def test_the_benchmark_times_and_traces(cli):
    run = cli.run("benchmark", timed("classifier", "accelerator=tpu profile=true"))
    assert run.metrics["benchmark/images_per_second"] > 0
    assert list((run.folder / "profile").rglob("*.xplane.pb"))


def test_a_mistake_on_the_cores_ends_the_job(cli):
    arguments = tiny("classifier", "accelerator=tpu trainer.devices=auto data=custom data.root=no")
    process, _ = cli.start("train", arguments, **TWO_CORES)
    text = process.communicate(timeout=300)[0]
    assert process.returncode == 1 and "does not exist" in text and "Traceback" not in text, text


def test_all_cores_of_a_host_train_as_one_large_batch(cli):
    keys = f"{KEYS} model.loss_normalizer=batch"
    arguments = tiny("retinanet", keys, "accelerator=tpu trainer.devices=auto data.batch_size=1")
    run = cli.process("train", arguments, [f"tracking.uri={cli.tracking_uri}"], **TWO_CORES)
    single = cli.train("retinanet", keys)
    assert "2 x tpu" in run.text
    losses = [dict(cli.history(each, "train/loss")) for each in (run, single)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert run.scores() == pytest.approx(single.scores(), abs=1e-3)
