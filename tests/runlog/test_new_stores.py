"""The first store of a folder: made whole or not at all, wherever that folder is."""

import errno
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.store.tracking.dbmodels.initial_models import Base as FirstTables
from sqlalchemy import create_engine
from support.cli import tiny
from support.servers import wait_until

from anydet.runlog import sqlite_store
from anydet.runlog.settings import resolve_uri, sqlite_uri
from anydet.runlog.store import open_experiment
from anydet_runtime.errors import UserError


@pytest.fixture(scope="module")
def empty_store():
    return sqlite_store._empty_store()


@pytest.fixture
def quickly_made(empty_store, monkeypatch):
    monkeypatch.setattr(sqlite_store, "_empty_store", lambda: empty_store)


def assert_works(uri):
    client, experiment = open_experiment(uri, "anydet")
    assert client.create_run(experiment).info.status == "RUNNING"


@pytest.mark.parametrize("state", ["empty", "first tables", "in a migration"])
def test_a_half_made_store_is_made_anew(tmp_path, quickly_made, state):
    (database := tmp_path / "mlflow.db").touch()
    if state != "empty":
        FirstTables.metadata.create_all(engine := create_engine(sqlite_uri(database)))
        engine.dispose()
    if state == "in a migration":
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript(
                "CREATE TABLE _alembic_tmp_metrics (key);"
                "CREATE TABLE alembic_version (version_num);"
                "INSERT INTO alembic_version VALUES ('451aebb31d03');"
            )
    assert_works(sqlite_uri(database))
    assert [path.name for path in tmp_path.iterdir()] == ["mlflow.db"]


def test_later_stores_are_copies_and_need_no_cache(tmp_path, quickly_made, monkeypatch):
    (tmp_path / "file").touch()
    for cache in ("file", "cache"):
        monkeypatch.setenv("ANYDET_CACHE", str(tmp_path / cache))
        assert_works(sqlite_uri(tmp_path / f"{cache}.db"))
    monkeypatch.setattr(sqlite_store, "_empty_store", lambda: pytest.fail("it migrates again"))
    client, experiment = open_experiment(sqlite_uri(tmp_path / "later.db"), "anydet")
    assert not client.search_runs([experiment])


def test_a_file_that_holds_anything_is_never_replaced(tmp_path, quickly_made):
    with closing(sqlite3.connect(database := tmp_path / "lab.db")) as connection:
        connection.executescript("CREATE TABLE experiments (a); INSERT INTO experiments VALUES (1)")
    before = database.read_bytes()
    sqlite_store.make_store(database)
    assert database.read_bytes() == before
    database.write_text("my notes", encoding="utf-8")
    with pytest.raises(UserError, match="not a database"):
        open_experiment(sqlite_uri(database), "anydet")
    assert database.read_text(encoding="utf-8") == "my notes"


def test_a_full_disk_leaves_no_store_behind(tmp_path, quickly_made, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    uri = sqlite_uri(tmp_path / "mlflow.db")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", full)
        open_experiment(uri, "anydet")
    assert not (tmp_path / "mlflow.db").exists()
    assert_works(uri)


def test_a_place_that_cannot_be_written_is_refused_before_mlflow_retries(cli, monkeypatch):
    (cli.folder / "file").touch()
    monkeypatch.setattr(MlflowClient, "__init__", lambda *_: pytest.fail("it retries for minutes"))
    message = cli.refused("train", tiny("classifier", "tracking.uri=file/mlflow.db"))
    assert "tracking.uri=FOLDER/mlflow.db" in message and "sqlite:///mlflow.db" not in message


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no ? in names")
def test_the_store_lies_in_a_working_folder_of_any_name(cli, quickly_made, monkeypatch):
    (folder := cli.folder / "what? 100%20 #1").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    cli.tracking_uri = resolve_uri(None)
    run = cli.train("classifier")
    cli.run("train", [f"resume={run.folder}", f"output_dir={run.folder}"], "trainer.max_steps=3")
    assert set(cli.folder.iterdir()) == {folder, run.folder}
    assert cli.tracked(run).data.metrics["train/steps"] == 3 and cli.tracking_uri in run.text
    assert list(folder.glob("mlruns/*/artifacts/metrics.json"))


# Forks once the imports are done, for each address that it is given.
OPENER = """
import os, sys
import mlflow.store.tracking.sqlalchemy_store
from anydet.runlog import sqlite_store
from anydet.runlog.store import open_experiment
sqlite_store._cached_empty_store = sqlite_store._empty_store  # slow enough to be cut short
while uri := sys.stdin.readline().strip():
    if not (child := os.fork()):
        client, experiment = open_experiment(uri, "anydet")
        client.create_run(experiment)
        os._exit(0)
    print(child, flush=True)
while True:
    try:
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    except ChildProcessError:
        break
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_signals_and_runs_that_start_together_always_leave_a_working_store(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    database, partial = tmp_path / "mlflow.db", Path(tmp_path, ".mlflow.db.partial")
    with subprocess.Popen([sys.executable, "-c", OPENER], **pipes) as opener:

        def start():
            print(sqlite_uri(database), file=opener.stdin, flush=True)
            return int(opener.stdout.readline())

        for pause in (0, 0.1, 0.2, 0.4):
            child = start()
            wait_until(partial.exists, pause=0.001)
            time.sleep(pause)
            os.kill(child, signal.SIGKILL)
            partial.unlink(missing_ok=True)
        for _ in range(3):
            start()
        codes = sorted(map(int, opener.communicate(timeout=600)[0].split()))
    assert codes[0] == -signal.SIGKILL and set(codes) == {-signal.SIGKILL, 0} and codes[-3] == 0
    client, experiment = open_experiment(sqlite_uri(database), "anydet")
    assert len(client.search_runs([experiment])) >= 3
