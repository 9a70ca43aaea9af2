"""Lightning's loggers beside MLflow, and a run without MLflow."""

import csv
import subprocess
import sys

import pytest
from lightning.pytorch.loggers import CSVLogger
from support.cli import Run, tiny

import anydet

KEYS = "trainer.max_steps=4 trainer.log_every_n_steps=2 trainer.val_check_interval=2"


def csv_history(path, name):
    with path.open(encoding="utf-8") as file:
        return [(int(row["step"]), float(row[name])) for row in csv.DictReader(file) if row[name]]


def test_csv_and_tensorboard_get_what_mlflow_gets(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = cli.train("classifier", KEYS, "logger=[csv,tensorboard]")
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    for name in ("train/loss", "val/top1"):
        expected = cli.history(run, name)
        assert csv_history(run.folder / "csv/version_0/metrics.csv", name) == expected
        assert [(e.step, pytest.approx(e.value)) for e in events.Scalars(name)] == expected
    assert "test_resnet" in (run.folder / "csv/version_0/hparams.yaml").read_text(encoding="utf-8")


def test_a_logger_by_its_target_and_one_from_python(cli):
    named = "+logger.own._target_=lightning.pytorch.loggers.CSVLogger +logger.own.save_dir=named"
    result = anydet.train(tiny("classifier", KEYS, named), loggers=[CSVLogger("given")])
    for folder in ("named", "given"):
        path = cli.folder / folder / "lightning_logs/version_0/metrics.csv"
        assert csv_history(path, "val/top1")[-1] == (4, result.metrics["val/top1"])


@pytest.mark.slow
def test_each_call_gets_an_offline_wandb_run_of_its_own(cli, monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(cli.folder / "wandb_home"))
    for _ in range(2):
        run = cli.train("classifier", KEYS, "logger=wandb logger.wandb.offline=true")
        (record,) = run.folder.glob("wandb/offline-run-*/*.wandb")
        assert all(text in record.read_bytes() for text in (b"val/top1", b"test_resnet"))
        assert cli.tracked(run).info.status == "FINISHED"


def test_without_tracking_nothing_reaches_a_store(cli, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    result = anydet.train(tiny("classifier", "tracking.enabled=false output_dir=run"))
    anydet.train(["resume=run", "trainer.max_steps=3"])
    scored = cli.evaluate(Run(result.output_dir), "tracking.enabled=false")
    assert result.run_id is None and "MLflow" not in scored.text
    assert {path.name for path in cli.folder.iterdir()} == {"run", "run0"}


@pytest.mark.slow
def test_without_tracking_mlflow_is_not_imported(cli):
    script = "import anydet, sys; anydet.train(sys.argv[1:]); assert 'mlflow' not in sys.modules"
    keys = tiny("classifier", "tracking.enabled=false")
    subprocess.run([sys.executable, "-c", script, *keys], check=True)
