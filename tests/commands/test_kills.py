"""Real processes, ended by real signals."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.cli import Run, tiny
from support.servers import wait_until
from torch.testing import assert_close

from anydet.cli.main import run_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

KEYS = (
    "trainer.max_steps=30 trainer.val_check_interval=10 checkpoint_every_steps=4 ema_decay=0.9 "
    "trainer.log_every_n_steps=1 data.num_workers=1"
)
WAYS = [
    ("maskrcnn", ""),
    ("retinanet", "trainer.accumulate_grad_batches=2"),
    ("classifier", "model.dropout=0.3"),
    ("retinanet", "trainer.devices=2 data.batch_size=1"),
]


def start(cli, *arguments):
    """In a session of its own, so that a signal can go to all of its processes, as a terminal's."""
    return cli.start(
        "train",
        *arguments,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


def has_logged(run, step):
    journal = run.folder / ".tracking/events.jsonl"
    return journal.exists() and f'"step": {step},' in journal.read_text(encoding="utf-8")


def assert_equal_runs(cli, cut, whole):
    for name in ("last", "best"):
        assert_close(cut.weights(name), whole.weights(name), atol=0, rtol=0)
    assert cut.scores() == whole.scores() and cli.tracked(cut).info.status == "FINISHED"
    for name in ("train/loss", next(iter(whole.scores()))):
        assert cli.history(cut, name) == cli.history(whole, name)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "keys"), WAYS)
def test_a_killed_run_resumes_bit_for_bit(cli, model, keys):
    whole = cli.train(model, KEYS, keys)
    process, cut = start(cli, tiny(model, KEYS, keys))
    wait_until(lambda: has_logged(cut, 9))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert 8 <= cut.checkpoint()["global_step"] < 30
    run_command("train", [f"resume={cut.folder}"])
    assert_equal_runs(cli, cut, whole)
    assert [step for step, _ in cli.history(cut, "train/loss")] == list(range(1, 31))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("SIGINT", ""),
        ("SIGTERM", "trainer.accumulate_grad_batches=3"),
        ("SIGTERM", "trainer.devices=2 data.batch_size=1"),
    ],
)
def test_a_signal_saves_the_step_that_it_falls_in(cli, name, keys):
    keys = f"{KEYS} {keys} checkpoint_every_steps=null trainer.val_check_interval=1000"
    process, cut = start(cli, tiny("classifier", keys, "trainer.max_steps=100000"))
    wait_until(lambda: has_logged(cut, 3))
    assert "still going" in cli.refused(
        "train", [f"resume={cut.folder}", f"output_dir={cut.folder}"]
    )
    os.killpg(process.pid, getattr(signal, name))
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 130 and "Traceback" not in text, text
    step = cut.checkpoint()["global_step"]
    assert f"saved at step {step}. To go on, give resume={cut.folder}" in text
    assert (
        cli.tracked(cut).info.status == "KILLED" and cli.history(cut, "train/loss")[-1][0] == step
    )


# Forks once the imports are done, so that twenty starts do not pay for them twenty times.
RESTARTER = """
import os, sys
import anydet.config.compose, anydet.workflows.train.command, anydet.cli.main as main
import mlflow.store.tracking.sqlalchemy_store, torch._dynamo
while sys.stdin.readline():
    if not (child := os.fork()):
        os.dup2(2, 1)
        main.run_command("train", sys.argv[1:])
        os._exit(0)
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.slow
def test_twenty_kills_never_leave_a_folder_that_cannot_resume(cli):
    keys = f"{KEYS} trainer.max_steps=120 checkpoint_every_steps=1 data.num_workers=0"
    whole, cut = cli.train("classifier", keys), Run(cli.folder / "cut")
    line = [
        sys.executable,
        "-c",
        RESTARTER,
        *tiny("classifier", keys, "resume=auto output_dir=cut"),
    ]
    rng, during_a_save = np.random.default_rng(0), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(line, **pipes) as restarter:
        for kill in range(20):
            for partial in cut.folder.glob("checkpoints/.*.partial"):
                partial.unlink()
            print(file=restarter.stdin, flush=True)
            child = int(restarter.stdout.readline())
            if kill % 4:
                wait_until(lambda: any(cut.folder.glob("checkpoints/.*.partial")), pause=0.001)
            time.sleep((2, 0, 0, 0.3)[kill % 4] * rng.random())
            os.kill(child, signal.SIGKILL)
            assert int(restarter.stdout.readline()) == -signal.SIGKILL  # so it had not failed
            during_a_save += any(cut.folder.glob("checkpoints/.*.partial"))
    run_command("train", ["resume=cut"])
    assert during_a_save >= 3
    assert_equal_runs(cli, cut, whole)
