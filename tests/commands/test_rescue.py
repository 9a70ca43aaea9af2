"""What a training keeps when it is cut short, and what it says when it has kept nothing."""

import os
import signal
import sys
import time

import psutil
import pytest
from lightning.pytorch import Callback
from support.cli import Run, tiny
from torch.testing import assert_close
from torch.utils.data._utils import signal_handling

import anydet
from anydet.base.signals import stops_as_interrupts

linux = pytest.mark.skipif(sys.platform != "linux", reason="sends POSIX signals, and forks")


@linux
def test_a_worker_that_dies_during_an_update_costs_no_step(cli, monkeypatch):
    monkeypatch.setattr(signal_handling, "_SIGCHLD_handler_set", False)  # as in a new process
    others = psutil.Process().children(recursive=True)

    class Killer(Callback):
        def on_train_start(self, trainer, module):
            self.trainer = trainer
            module.optimizer.register_step_post_hook(self.kill)

        def kill(self, *_):
            """The weights have moved, and the step has yet to be counted."""
            if self.trainer.global_step == 3:
                *_, worker = (p for p in psutil.Process().children(True) if p not in others)
                worker.kill()
                time.sleep(0.3)  # for torch's signal handler to run here

    keys = tiny("classifier", "data.num_workers=1 trainer.max_steps=12 tracking.enabled=false")
    keys.append("trainer.val_check_interval=12")
    with pytest.raises(anydet.UserError, match=r"(?s)has died.*saved at step 4.*resume=.*cut$"):
        anydet.train([*keys, "output_dir=cut"], callbacks=[Killer()])
    anydet.train(["resume=cut"])
    whole = cli.run("train", keys)
    assert_close(Run(cli.folder / "cut").weights(), whole.weights(), atol=0, rtol=0)


@linux
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_after_a_validation_saves_its_step(cli, name):
    class Signaller(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 3:
                signal.raise_signal(getattr(signal, name))

    keys = "trainer.max_steps=9 trainer.val_check_interval=3 tracking.enabled=false output_dir=cut"
    keys = tiny("classifier", keys)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        with pytest.raises(KeyboardInterrupt, match="saved at step 4"):
            anydet.train(keys, callbacks=[Signaller()])
    finally:
        signal.signal(signal.SIGHUP, before)
    assert Run(cli.folder / "cut").checkpoint()["global_step"] == 4


@linux
def test_the_echo_of_a_signal_does_not_cut_the_closing_short():
    with stops_as_interrupts():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            pytest.fail("it was interrupted twice")


def test_a_training_outlives_the_reader_of_its_output(cli, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", encoding="utf-8") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        result = anydet.train(tiny("classifier", "tracking.enabled=false"))
    assert "Outputs" in (result.output_dir / "train.log").read_text(encoding="utf-8")


def test_resuming_without_a_checkpoint_says_so_and_replaces_no_finished_model(cli):
    run = cli.train("classifier", "tracking.enabled=false")
    again, best = [f"resume={run.folder}", f"output_dir={run.folder}"], run.path("best")
    assert "step 0" not in cli.run("train", again).text
    run.path().unlink()
    before = best.read_bytes()
    assert "last.ckpt is gone" in cli.refused("train", again) and best.read_bytes() == before
    for path in (best, run.folder / "metrics.json"):
        path.unlink()
    assert "no checkpoint to resume from, so training starts from step 0" in (
        cli.run("train", again).text
    )
