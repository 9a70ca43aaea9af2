"""A command runs MLflow's client in a second process, which must lose nothing and never linger."""

import logging
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
from support.cli import Run, tiny
from support.imports import run_listing_imports
from support.servers import wait_until

from anydet.errors import UserError
from anydet.tracking.process import call_with_mlflow, mlflow_process
from anydet.workflows import importing

STEPS = "trainer.max_steps=6 trainer.log_every_n_steps=1"
# A callback that holds a run at its third step, until a file lets it go on.
GATE = """
import time
from pathlib import Path
from lightning.pytorch import Callback

class Gate(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 2:
            Path("waiting").touch()
            while not Path("go").exists():
                time.sleep(0.02)
"""


def test_results_errors_warnings_and_variables_cross_over(monkeypatch, caplog):
    with mlflow_process(with_database=False):
        pid = call_with_mlflow(os.getpid)
        assert pid != os.getpid()
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "set later")
        assert call_with_mlflow(os.getenv, "MLFLOW_TRACKING_TOKEN") == "set later"
        assert call_with_mlflow(print, "a library's banner", flush=True) is None
        call_with_mlflow(logging.getLogger("anydet.tracking").warning, "100%% of %s", "it")
        assert "100% of it" in caplog.text
        with pytest.raises(RuntimeError, match="ValueError: invalid literal"):
            call_with_mlflow(int, "one")
        with pytest.raises(UserError, match=r"^Check tracking\.uri\.$"):
            call_with_mlflow(exec, "import anydet; raise anydet.UserError('Check tracking.uri.')")
    assert not psutil.pid_exists(pid) and call_with_mlflow(os.getpid) == os.getpid()


def test_calls_are_made_here_once_the_process_has_died():
    others = psutil.Process().children()
    with mlflow_process(with_database=False):
        (child,) = (each for each in psutil.Process().children() if each not in others)
        child.kill()
        assert [call_with_mlflow(os.getpid) for _ in range(2)] == [os.getpid()] * 2


@pytest.mark.parametrize(
    ("changes", "owns_process", "expected"),
    [
        ({}, True, [True]),
        ({"tracking": {"uri": "http://127.0.0.1:5000"}}, True, [False]),
        ({}, False, []),
        ({"tracking": {"enabled": False}}, True, []),
        ({"tracking": None}, True, []),
        ({"trainer": {"devices": 2}}, True, []),
        ({"trainer": {"devices": 1, "num_nodes": 2}}, True, []),
        ({"imports": ["my_plugin"]}, True, []),
    ],
)
def test_which_commands_get_one(monkeypatch, changes, owns_process, expected):
    started = []
    monkeypatch.delitem(sys.modules, "mlflow")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(
        importing, "mlflow_process", lambda with_database: started.append(with_database)
    )
    importing.mlflow_imported_meanwhile({"tracking": {}} | changes, owns_process)
    assert started == expected


def test_a_tracked_training_imports_neither_mlflow_nor_matplotlib(cli):
    folder = cli.folder / "run"
    arguments = tiny("classifier", STEPS, [f"output_dir={folder}"])
    done, imported = run_listing_imports(cli.folder, "train", *arguments)
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert "lightning" in imported and not {"mlflow", "matplotlib"} & imported
    run = Run(folder)
    tracked = cli.tracked(run)
    assert tracked.info.status == "FINISHED" and len(cli.history(run, "train/loss")) == 6
    assert tracked.info.run_id == run.checkpoint()["run_id"]
    assert "trainer.max_steps=6" in tracked.data.tags["command_line"]
    (monitor := CPUMonitor()).collect_metrics()
    assert {f"system/{name}" for name in monitor.aggregate_metrics()} <= tracked.data.metrics.keys()


@pytest.fixture
def waiting(cli):
    """A training that waits at its gate: its process, its run, and MLflow's process."""
    Path("gate.py").write_text(GATE, encoding="utf-8")
    process, run = cli.start("train", tiny("classifier", STEPS, "+callbacks.a._target_=gate.Gate"))
    try:
        wait_until(Path("waiting").exists, seconds=300)
        children = psutil.Process(process.pid).children(recursive=True)
        *_, second = (each for each in children if "tracking.process" in " ".join(each.cmdline()))
        yield process, run, second
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_a_run_whose_mlflow_process_is_killed_is_tracked_in_full(cli, waiting):
    process, run, second = waiting
    second.kill()
    Path("go").touch()
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0 and "Traceback" not in output, output
    assert cli.tracked(run).info.status == "FINISHED"
    assert [step for step, _ in cli.history(run, "train/loss")] == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGTERM")
def test_a_signal_to_the_whole_job_leaves_it_to_close_the_run(cli, waiting):
    process, run, second = waiting
    for each in (second, process):
        each.send_signal(signal.SIGTERM)
    assert not psutil.wait_procs([second], timeout=1)[0]
    Path("go").touch()
    process.communicate(timeout=300)
    assert cli.tracked(run).info.status == "KILLED" and not second.is_running()


@pytest.mark.slow
def test_it_ends_with_a_command_that_is_killed(waiting):
    process, _, second = waiting
    process.kill()

    def has_ended():
        try:
            return second.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)
