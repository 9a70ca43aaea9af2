"""Stores that go away, move, or lose what they held."""

import shutil
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.tracking._tracking_service import utils
from support.cli import tiny
from support.servers import free_port, mlflow_server, wait_until

from anydet.base import extras
from anydet.base.redaction import without_credentials
from anydet.cli.main import run_command
from anydet.runlog.sender import Sender
from anydet.training.module import TrainingModule

KEYS = "trainer.max_steps=12 trainer.log_every_n_steps=1 trainer.val_check_interval=4 report=true"


def assert_whole(cli, run):
    tracked = cli.tracked(run)
    assert tracked.info.status == "FINISHED"
    assert [step for step, _ in cli.history(run, "train/loss")] == list(range(1, 13))
    assert [step for step, _ in cli.history(run, "val/top1")] == [4, 8, 12]
    copy = Path(cli.client.download_artifacts(tracked.info.run_id, "", str(cli.folder)))
    names = [p.relative_to(run.folder) for p in run.folder.glob("[!.]*/*.*") if p.suffix != ".ckpt"]
    assert len(names) >= 8
    for name in (*names, "metrics.json", "audit.json", "config.yaml"):
        assert (copy / name).read_bytes() == (run.folder / name).read_bytes()


def at_steps(monkeypatch, actions):
    step = TrainingModule.training_step

    def acting(self, *arguments):
        actions.pop(self.global_step, lambda: None)()
        return step(self, *arguments)

    monkeypatch.setattr(TrainingModule, "training_step", acting)


# A callback that holds a run at two of its steps, until a file lets it go on.
GATES = """
import time
from pathlib import Path
from lightning.pytorch import Callback

class Gates(Callback):
    def on_train_batch_start(self, trainer, *_):
        if (step := trainer.global_step) in (2, 10):
            Path(f"at_{step}").touch()
            while not Path(f"go_{step}").exists():
                time.sleep(0.02)
"""


@pytest.mark.slow
def test_a_server_that_stops_and_returns_misses_nothing(cli, tracking_uri):
    server = partial(mlflow_server, tracking_uri, free_port(), cli.folder / "artifacts")
    Path("gates.py").write_text(GATES, encoding="utf-8")
    with ExitStack() as held:
        with server() as cli.tracking_uri:
            place = [f"tracking.uri={cli.tracking_uri}", "tracking.experiment=served"]
            keys = tiny("classifier", KEYS, "+callbacks.gates._target_=gates.Gates", place)
            process, run = cli.start("train", keys)
            held.callback(process.kill)
            wait_until(Path("at_2").exists, seconds=300)
        Path("go_2").touch()
        wait_until(lambda: "out of reach" in (run.folder / "train.log").read_text("utf-8"))
        with server():
            Path("go_10").touch()
            output = process.communicate(timeout=300)[0]
            assert process.returncode == 0, output
            assert_whole(cli, run)


def test_steps_do_not_wait_for_a_store_that_hangs(cli, monkeypatch):
    """The store answers only once the last step has begun, which a waiting run never reaches."""
    free, catch_up, hung = threading.Event(), Sender.catch_up, threading.Event()

    def hanging(self, *arguments):
        hung.set()
        assert free.wait(120)
        catch_up(self, *arguments)

    def hang():
        monkeypatch.setattr(Sender, "catch_up", hanging)
        assert hung.wait(120)

    monkeypatch.setattr("anydet.runlog.run._SECONDS_BETWEEN_SENDS", 0.01)
    at_steps(monkeypatch, {1: hang, 11: free.set})
    assert_whole(cli, cli.train("classifier", KEYS))


def test_what_a_run_could_not_send_goes_with_the_next_command(cli, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr("anydet.runlog.run._SECONDS_BETWEEN_SENDS", 0.01)
        at_steps(
            patch, {5: lambda: patch.setattr(MlflowClient, "log_batch", lambda *_, **__: 1 / 0)}
        )
        run = cli.train("classifier", KEYS)
    assert "The next command" in caplog.text and cli.tracked(run).info.status == "FINISHED"
    assert len(cli.history(run, "train/loss")) < 12
    cli.evaluate(run)
    assert_whole(cli, run)


def test_artifacts_that_cannot_be_stored_hold_up_nothing_and_follow_later(cli, caplog):
    (obstacle := cli.folder / "artifacts").touch()  # a file, where a folder is needed
    cli.client.create_experiment("unwritable", (obstacle / "root").as_uri())
    run = cli.train("classifier", KEYS, "tracking.experiment=unwritable")
    assert cli.tracked(run).info.status == "FINISHED" and len(cli.history(run, "train/loss")) == 12
    assert "MLflow lacks config.yaml" in caplog.text and "out of reach" not in caplog.text
    obstacle.unlink()
    cli.evaluate(run)
    assert_whole(cli, run)


def test_the_status_arrives_while_an_upload_hangs(cli, monkeypatch):
    upload = MlflowClient.log_artifact

    def hanging(self, run_id, *arguments):
        wait_until(lambda: self.get_run(run_id).info.status == "FINISHED")
        upload(self, run_id, *arguments)

    monkeypatch.setattr("anydet.runlog.run._SECONDS_BETWEEN_SENDS", 0.01)
    monkeypatch.setattr(MlflowClient, "log_artifact", hanging)
    assert_whole(cli, cli.train("classifier", KEYS))


def test_a_deleted_experiment_or_run_is_replaced(cli, monkeypatch, caplog):
    def delete():
        cli.client.delete_experiment(cli.client.get_experiment_by_name("doomed").experiment_id)

    with monkeypatch.context() as patch:
        at_steps(patch, {1: delete})
        run = cli.train("classifier", KEYS, "tracking.experiment=doomed")
    assert "MLflow refused" in caplog.text
    cli.train("classifier", "tracking.experiment=doomed")
    cli.client.delete_run(run.checkpoint()["run_id"])
    run_command("train", [f"resume={run.folder}"])
    assert_whole(cli, run)


def test_a_project_that_moved_keeps_its_runs_and_their_artifacts(cli, monkeypatch):
    cli.train("classifier")  # so that there is a store to copy, since making one takes seconds
    (cli.folder / "old").mkdir()
    shutil.copy(cli.tracking_uri.removeprefix("sqlite:///"), "old/mlflow.db")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.chdir("old")
    keys = KEYS, "output_dir=run trainer.max_steps=8 tracking.experiment=moving"
    run_command("train", tiny("classifier", *keys))
    monkeypatch.chdir(cli.folder)
    monkeypatch.chdir((cli.folder / "old").rename(cli.folder / "new"))
    utils._artifact_repos_cache.clear()  # as in a new process
    run_command("train", ["resume=run", "trainer.max_steps=12"])
    client = MlflowClient(f"sqlite:///{(cli.folder / 'new/mlflow.db').as_posix()}")
    (tracked,) = client.search_runs([client.get_experiment_by_name("moving").experiment_id])
    assert len(client.get_metric_history(tracked.info.run_id, "train/loss")) == 12
    assert len(client.list_artifacts(tracked.info.run_id, "progress")) == 3
    assert not (cli.folder / "old").exists()


def test_artifacts_in_s3_need_boto3(cli, bucket, monkeypatch):
    cli.client.create_experiment("in-s3", f"{bucket}/artifacts")
    keys = "tracking.experiment=in-s3"
    with monkeypatch.context() as patch:
        patch.setattr(extras, "find_spec", lambda name: name != "boto3" or None)
        message = cli.refused("train", tiny("classifier", keys))
    assert "needs boto3" in message and "anydet[s3]" in message and not list(cli.folder.iterdir())
    run_id = cli.tracked(cli.train("classifier", keys)).info.run_id
    assert "metrics.json" in [each.path for each in cli.client.list_artifacts(run_id)]


def test_a_run_says_what_made_it(cli):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init", "-q"], [*identity, "commit", "-q", "--allow-empty", "-m", "start"]):
        subprocess.run(["git", *arguments], check=True)
    first, same, other = (
        cli.train("classifier", keys) for keys in ("seed=1", "seed=2", "data.split_seed=1")
    )
    data = cli.tracked(first).data
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], encoding="utf-8").strip()
    assert data.tags["mlflow.source.git.commit"] == commit and "seed=1" in data.tags["command_line"]
    assert data.metrics["system/process_memory_megabytes"] > 100
    prints = [cli.tracked(run).data.tags["data.fingerprint.train"] for run in (first, same, other)]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("postgresql://me:p@ss@host/db", "postgresql://host/db"),
        ("https://me:a/b@host:5000/x", "https://host:5000/x"),
        ("https://host:5000/me@work", "https://host:5000/me@work"),
        ("https://h/a.zip?key=abc&v=2", "https://h/a.zip?key=***&v=2"),
        (
            "https://h/a?X-Amz-Signature=f&X-Amz-Credential=g",
            "https://h/a?X-Amz-Signature=***&X-Amz-Credential=***",
        ),
        ("sqlite:////home/me@work/mlflow.db", "sqlite:////home/me@work/mlflow.db"),
    ],
)
def test_credentials_are_taken_out_of_addresses(given, kept):
    assert without_credentials(given) == kept
