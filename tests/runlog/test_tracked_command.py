"""A tracked training as a real process."""

import os

import pytest
from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
from support.cli import tiny


@pytest.mark.slow
def test_a_training_is_tracked_in_full_whatever_python_prints_as_it_starts(cli):
    (site := cli.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text('print("Using proxy", flush=True)', encoding="utf-8")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    keys = tiny("classifier", "trainer.max_steps=6 trainer.log_every_n_steps=1")
    run = cli.process("train", keys, env=os.environ | {"PYTHONPATH": path})
    assert run.text.count("Using proxy") == 1 and "Warning" not in run.text
    tracked = cli.tracked(run)
    assert tracked.info.status == "FINISHED" and len(cli.history(run, "train/loss")) == 6
    assert tracked.info.run_id == run.checkpoint()["run_id"]
    assert "trainer.max_steps=6" in tracked.data.tags["command_line"]
    (monitor := CPUMonitor()).collect_metrics()
    assert {f"system/{name}" for name in monitor.aggregate_metrics()} <= tracked.data.metrics.keys()
    page = f"experiments/{tracked.info.experiment_id}/runs/{tracked.info.run_id}"
    command, link = run.text.splitlines()[-2:]
    assert "mlflow ui --backend-store-uri" in command
    assert link.endswith(f" http://127.0.0.1:5000/#/{page}?workflowType=machine_learning")
