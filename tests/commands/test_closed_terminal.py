"""Commands in a real terminal that closes: a hangup comes, and all printing fails."""

import os
import signal
import sys
from contextlib import contextmanager, suppress

import pytest
from support.cli import Run, tiny
from support.datasets import write_image
from support.servers import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="has no pty")]

ENDLESS = "trainer.max_steps=100000 trainer.val_check_interval=100000 trainer.log_every_n_steps=1"


@contextmanager
def terminal(cli, command, arguments, hangup=signal.SIG_DFL):
    """Yield the run, and a function that closes the terminal once a condition holds."""
    import fcntl
    import termios

    def take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGHUP, hangup)

    window, tty = os.openpty()
    os.set_blocking(window, False)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), tty)
    process, run = cli.start(
        command, arguments, start_new_session=True, preexec_fn=take_terminal, **streams
    )
    os.close(tty)

    def close_when(condition):
        def holds():
            with suppress(OSError):
                run.text += os.read(window, 1 << 16).decode(errors="replace")
            assert process.poll() is None, run.text
            return condition()

        wait_until(holds, seconds=600)
        os.close(window)
        os.killpg(process.pid, signal.SIGHUP)  # a shell passes it on to its jobs
        return process.wait(timeout=300)

    try:
        yield run, close_when
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def trains(run):
    journal = run.folder / ".tracking/events.jsonl"
    return journal.exists() and b'"step": 3,' in journal.read_bytes()


def assert_saved(cli, run):
    step = run.checkpoint()["global_step"]
    assert cli.tracked(run).info.status == "KILLED"
    assert cli.history(run, "train/loss")[-1][0] == step >= 3
    log = (run.folder / "train.log").read_text(encoding="utf-8")
    assert f"saved at step {step}. To go on, give resume={run.folder}" in log


@pytest.mark.parametrize("keys", ["data.num_workers=1", "trainer.devices=2 data.batch_size=1"])
def test_a_training_saves_its_step(cli, keys):
    with terminal(cli, "train", tiny("classifier", ENDLESS, keys)) as (run, close_when):
        assert close_when(lambda: trains(run)) == 130
    assert_saved(cli, run)


def test_under_nohup_a_training_goes_on_to_its_end(cli):
    keys = tiny("classifier", ENDLESS, "trainer.max_steps=60 data.num_workers=1")
    with terminal(cli, "train", keys, signal.SIG_IGN) as (run, close_when):
        assert close_when(lambda: trains(run)) == 0
    assert run.metrics["train/steps"] == 60 and cli.tracked(run).info.status == "FINISHED"
    assert "Outputs" not in run.text


@pytest.mark.parametrize("launcher", ["", "hydra/launcher=joblib hydra.launcher.n_jobs=2"])
def test_a_sweeps_trial_saves_its_step(cli, launcher):
    """The second of joblib's workers is idle, and its end would make joblib kill the first."""
    with terminal(cli, "train", tiny("classifier", ENDLESS, launcher, "-m")) as (sweep, close_when):
        trial = Run(sweep.folder / "0")
        assert close_when(lambda: trains(trial)) == 130
    assert_saved(cli, trial)
    parent = cli.tracked(trial).data.tags["mlflow.parentRunId"]
    assert cli.client.get_run(parent).info.status == "KILLED"


def test_predict_leaves_whole_files_of_what_it_has_done(cli, tmp_path):
    photo = write_image(tmp_path / "photos/0.png")
    for number in range(1, 3000):
        photo.with_stem(str(number)).hardlink_to(photo)
    model = cli.train("retinanet", "tracking.enabled=false").path()
    keys = [f"checkpoint={model}", f"source={photo.parent}"]
    with terminal(cli, "predict", keys) as (run, close_when):
        assert close_when(lambda: len(list(run.folder.glob("pictures/*"))) > 3) == 130
    assert isinstance(run.read("predictions.json"), list)
    assert 3 < len((run.folder / "counts.csv").read_bytes().splitlines()) < 3000
