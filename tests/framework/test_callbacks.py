"""Lightning's own callbacks and profilers, and a user's."""

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping
from support.cli import Run, tiny
from torch.testing import assert_close

import anydet

THREE_EPOCHS = "data.synthetic.train_images=6 trainer.max_steps=9 trainer.val_check_interval=3"
NO_PROGRESS = "optimizer.lr=0 model.backbone.norm=group trainer.val_check_interval=2"


class Diary(Callback):
    """Notes each hook with its epoch and step. Its state is the whole diary."""

    def __init__(self, fails_at=None):
        self.entries, self.fails_at = [], fails_at

    def note(self, hook, trainer, *more):
        if self.fails_at == (hook, trainer.global_step):
            raise ZeroDivisionError
        self.entries.append((hook, trainer.current_epoch, trainer.global_step, *more))

    def on_train_epoch_start(self, trainer, module):
        self.note("epoch", trainer, trainer.num_training_batches, trainer.max_epochs)

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.note("batch", trainer, batch_idx)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.note("loss", trainer, float(trainer.callback_metrics["train/loss"]))

    def on_validation_end(self, trainer, module):
        self.note("score", trainer, float(trainer.callback_metrics["val/top1"]))

    def on_train_epoch_end(self, trainer, module):
        self.note("end", trainer)

    def state_dict(self):
        return {"entries": list(self.entries)}

    def load_state_dict(self, state_dict):
        self.entries = state_dict["entries"]

    def of(self, hook):
        return [entry[1:] for entry in self.entries if entry[0] == hook]


def test_a_callback_sees_true_steps_epochs_losses_and_scores(cli):
    keys = tiny("classifier", THREE_EPOCHS, "trainer.log_every_n_steps=1")
    run = Run(anydet.train(keys, callbacks=[diary := Diary()]).output_dir)
    assert diary.of("epoch") == [(0, 0, 3, 3), (1, 3, 3, 3), (2, 6, 3, 3)]
    assert diary.of("batch") == [(step // 3, step, step % 3) for step in range(9)]
    assert diary.of("end") == [(0, 3), (1, 6), (2, 9)]
    for hook, name in (("loss", "train/loss"), ("score", "val/top1")):
        steps, values = zip(*cli.history(run, name), strict=True)
        assert [entry[1] for entry in diary.of(hook)] == list(steps)
        assert [entry[2] for entry in diary.of(hook)] == pytest.approx(values)


@pytest.mark.parametrize(
    ("moment", "keys"),
    [
        (("batch", 5), ""),  # within an epoch
        (("batch", 6), ""),  # after an epoch and its validation
        (("score", 6), ""),  # with a validation owed
        (("score", 9), ""),  # at the very end
        (("batch", 4), "trainer.accumulate_grad_batches=2"),
    ],
)
@pytest.mark.slow
def test_a_resumed_callback_has_seen_what_an_uninterrupted_one_has(cli, moment, keys):
    keys = tiny("classifier", THREE_EPOCHS, "checkpoint_every_steps=1 tracking.enabled=false", keys)
    whole = anydet.train(keys, callbacks=[expected := Diary()])
    with pytest.raises(ZeroDivisionError):
        anydet.train([*keys, "output_dir=cut"], callbacks=[Diary(moment)])
    resumed = anydet.train(["resume=cut"], callbacks=[actual := Diary()])
    assert actual.entries == expected.entries
    assert_close(Run(resumed.output_dir).weights(), Run(whole.output_dir).weights(), atol=0, rtol=0)


def test_early_stopping_counts_on_after_a_resume_and_stays_stopped(cli):
    keys = tiny("classifier", NO_PROGRESS, "trainer.max_steps=40 callbacks=early_stopping")
    assert anydet.train(keys).metrics["train/steps"] == 8  # the best, and three more

    with pytest.raises(ZeroDivisionError):
        anydet.train([*keys, "output_dir=cut"], callbacks=[Diary(("batch", 5))])
    for _ in range(2):
        assert anydet.train(["resume=cut"], callbacks=[Diary()]).metrics["train/steps"] == 8


def test_early_stopping_by_its_target_and_with_a_metric_that_is_not_there(cli):
    stopper = "+callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping"
    keys = f"{NO_PROGRESS} trainer.max_steps=40 {stopper} +callbacks.stop.patience=1"
    run = cli.train(
        "retinanet", keys, "+callbacks.stop.monitor=val/bbox/AP +callbacks.stop.mode=max"
    )
    assert run.metrics["train/steps"] == run.checkpoint()["global_step"] == 4
    with pytest.raises(anydet.UserError, match=r"val_loss.*val/top1"):
        anydet.train(tiny("classifier"), callbacks=[EarlyStopping("val_loss")])


def test_model_checkpoint_keeps_files_that_the_commands_open(cli):
    keys = "callbacks=model_checkpoint callbacks.model_checkpoint.save_top_k=2"
    run = cli.train("classifier", THREE_EPOCHS, keys, "optimizer.lr=0.02")
    files = sorted((run.folder / "checkpoints" / "lightning").iterdir())
    scores = dict(cli.history(run, "val/top1"))
    steps = [torch.load(file, weights_only=True)["global_step"] for file in files]
    assert [file.name for file in files] == [f"epoch={n // 3 - 1}-step={n}.ckpt" for n in steps]
    assert sorted(scores[step] for step in steps) == sorted(scores.values())[-2:]
    scored = cli.run("evaluate", [f"checkpoint={files[0]}"], "precision=fp32 report=false")
    assert scored.metrics["val/top1"] == scores[steps[0]]


def test_the_learning_rate_monitor_sees_the_schedule(cli):
    keys = "callbacks=lr_monitor trainer.log_every_n_steps=1 finetune.backbone_lr_factor=0.5"
    run = cli.train("classifier", THREE_EPOCHS, keys)
    own = [value for _, value in cli.history(run, "train/lr")]
    for group, factor in (("head_decay", 1), ("backbone_decay", 0.5)):
        seen = cli.history(run, f"lr-AdamW/{group}")
        assert [value / factor for _, value in seen] == pytest.approx(own)


@pytest.mark.parametrize("profiler", ["simple", "advanced"])
def test_a_profiler_reports_into_the_folder(cli, profiler):
    run = cli.train("classifier", f"trainer.profiler={profiler}")
    assert "training_step" in (run.folder / "fit-profile.txt").read_text(encoding="utf-8")


def test_state_that_a_checkpoint_cannot_hold_does_not_end_the_run(cli, caplog):
    class Hoarder(Callback):
        def state_dict(self):
            return {"thing": object()}

    run = Run(anydet.train(tiny("classifier"), callbacks=[Hoarder()]).output_dir)
    assert "Hoarder holds a object" in caplog.text and run.checkpoint()["global_step"] == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("+callbacks.a._target_=nowhere.Thing", "callbacks.a._target_=nowhere.Thing cannot be"),
        ("+callbacks.a._target_=collections.Counter", "callbacks.a is not a Callback"),
        ("+callbacks.a.patience=1", "callbacks.a has no _target_"),
        ("callbacks=early_stopping callbacks.early_stopping.patiense=1", "Did you mean patience"),
        ("ddp.find_unused=true", "Did you mean ddp.find_unused_parameters"),
    ],
)
def test_a_wrong_callback_or_option(cli, keys, message):
    assert message in cli.refused("train", tiny("classifier", keys))
    assert not list(cli.folder.iterdir())


@pytest.mark.slow
def test_two_ranks_take_ddps_options_and_stop_early_together(cli):
    class Witness(Callback):
        def on_train_start(self, trainer, module):
            ddp = trainer.strategy.model
            assert ddp.find_unused_parameters and ddp.bucket_bytes_cap == 2 * 2**20
            module.log("witnessed", 1.0)

    keys = "trainer.devices=2 ddp.find_unused_parameters=true ddp.bucket_cap_mb=2"
    stock = "callbacks=[early_stopping,model_checkpoint,lr_monitor] logger=csv trainer.max_steps=40"
    result = anydet.train(tiny("classifier", NO_PROGRESS, keys, stock), callbacks=[Witness()])
    assert result.metrics["train/steps"] == 8
    assert "witnessed" in cli.tracked(Run(result.output_dir)).data.metrics
    assert len(list(result.output_dir.glob("checkpoints/lightning/*.ckpt"))) == 3
