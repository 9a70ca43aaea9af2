import pytest
from support.cli import Run, tiny
from torch.testing import assert_close

from anydet.cli.main import run_command
from anydet.training.module import TrainingModule

KEYS = (
    "trainer.max_steps=8 trainer.val_check_interval=4 checkpoint_every_steps=3 ema_decay=0.9 "
    "trainer.log_every_n_steps=1 finetune.train=1 finetune.unfreeze_at=0.7"
)


def crash(cli, monkeypatch, hook, step, *arguments):
    original = getattr(TrainingModule, hook)

    def crashing(self, *args):
        return 1 / 0 if self.global_step == step else original(self, *args)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TrainingModule, hook, crashing)
        run_command("train", tiny(*arguments, [f"output_dir={cli.folder / 'cut'}"]))
    return Run(cli.folder / "cut")


@pytest.mark.parametrize(
    ("model", "hook", "step"),
    [
        ("maskrcnn", "training_step", 5),
        ("retinanet", "validation_step", 4),
        ("classifier", "training_step", 7),
        ("classifier", "validation_step", 8),
    ],
)
def test_a_resumed_run_equals_an_uninterrupted_one(cli, monkeypatch, model, hook, step):
    keys = KEYS + " model.dropout=0.3 data.num_workers=1" * (model == "classifier")
    whole, cut = cli.train(model, keys), crash(cli, monkeypatch, hook, step, model, keys)
    run_command("train", ["resume=cut"])
    for name in ("last", "best"):
        assert_close(cut.weights(name), whole.weights(name), atol=0, rtol=0)
    assert cut.scores() == whole.scores() and cli.tracked(cut).info.status == "FINISHED"
    for name in ("train/loss", next(iter(whole.scores()))):
        assert cli.history(cut, name) == cli.history(whole, name)


def test_auto_starts_a_run_then_extends_it(cli):
    keys = ["resume=auto", f"output_dir={cli.folder / 'fixed'}"]
    assert cli.train("classifier", keys).metrics["train/steps"] == 2
    run = cli.train("classifier", keys, "trainer.max_steps=3")
    assert "Resuming after step 2" in run.text and "spans 3 steps instead of 2" in run.text
    assert cli.tracked(run).data.tags["resumed.trainer.max_steps"] == "3"


def test_changes_that_cannot_work_are_refused_by_name(cli):
    run = cli.train("retinanet")
    place = [f"resume={run.folder}", f"output_dir={run.folder}"]
    for change, name in (
        ("model.backbone.name=resnet18", "model.backbone.name"),
        ("optimizer=sgd", "optimizer.kind"),
        ("data.classes=[circle]", "the data's classes"),
        ("trainer.max_steps=1", "has done 2 steps"),
        ("output_dir=other", "its own folder"),
    ):
        assert name in cli.refused("train", place, change)


def test_a_run_says_what_changes_with_its_device(cli):
    run = cli.train("classifier")
    place = [f"resume={run.folder}", f"output_dir={run.folder}"]
    text = cli.run("train", place, "precision=bf16 trainer.max_steps=3 data.batch_size=3").text
    assert "from 1 x cpu in fp32 to 1 x cpu in bf16" in text and "3 images instead of 2" in text


def test_a_config_alone_repeats_its_run(cli):
    run = cli.train("maskrcnn", "seed=5 augment.color_jitter=0.2")
    run_command("train", ["--config-path", str(run.folder), "--config-name", "config"])
    (again,) = map(Run, (cli.folder / "outputs").iterdir())
    timed = ("train/images_per_second", "train/data_wait")
    assert again.metrics | dict.fromkeys(timed) == run.metrics | dict.fromkeys(timed)
    assert_close(again.weights(), run.weights(), atol=0, rtol=0)
