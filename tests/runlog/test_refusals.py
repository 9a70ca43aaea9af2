"""Servers that refuse, stall or stay silent, and interrupts while a run waits for them."""

import os
import signal
import sys
import threading
import time
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.tracking._tracking_service import utils
from mlflow.utils.validation import _validate_tag
from support.mlflow_mock import EXPERIMENT, RUN, mock_store, refusal
from support.servers import wait_until

from anydet.runlog import backlog, store
from anydet.runlog.run import TrackedRun
from anydet.runlog.settings import TrackingSettings
from anydet.runlog.tracker import with_safe_keys
from anydet_runtime.errors import UserError


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("anydet.runlog.run._SECONDS_BETWEEN_SENDS", 0.01)
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_TIMEOUT", raising=False)
    utils._artifact_repos_cache.clear()  # each mock's run has the same id
    with mock.patch.dict(os.environ), mock_store() as listening:
        yield listening


@pytest.fixture
def released():
    """What a stalled request waits for. The test's end sets it."""
    yield (event := threading.Event())
    event.set()


def start(uri, folder):
    return TrackedRun(TrackingSettings(uri=uri), folder, {})


def log_a_training(run, folder):
    run.log_params({"seed": 1})
    for step in (1, 2, 3):
        run.log_metrics({"loss": 1 / step, "odd": step}, step)
    (file := folder / "report.txt").write_text("good", encoding="utf-8")
    run.log_artifact(file)


def has_metric(body, name):
    return any(point["key"] == name for point in body.get("metrics", ()))


@pytest.mark.parametrize(
    "answer",
    [
        refusal(400, "BAD_REQUEST"),
        refusal(403, "PERMISSION_DENIED"),
        refusal(409, "RESOURCE_CONFLICT"),
        (413, "<html>Request Entity Too Large</html>"),
        (422, '{"detail": "from a gateway"}'),
    ],
)
def test_a_refused_value_holds_up_nothing_and_follows_later(server, tmp_path, caplog, answer):
    server.interfere = lambda call, body: answer if has_metric(body, "odd") else None
    with start(server.url, tmp_path) as run:
        log_a_training(run, tmp_path)
    assert (server.status, server.files) == ("FINISHED", ["report.txt"])
    assert (server.steps("loss"), server.steps("odd")) == ([1, 2, 3], [])
    assert "MLflow lacks some metrics" in caplog.text and "out of reach" not in caplog.text

    server.interfere = lambda call, body: None
    backlog.send_backlog(server.url)
    assert server.steps("loss") == server.steps("odd") == [1, 2, 3]
    assert server.status == "FINISHED" and len(server.params) == len(server.files) == 1
    assert not list(backlog._folder(server.url).iterdir())


def test_what_was_refused_for_a_while_arrives_by_the_end(server, tmp_path, caplog):
    with start(server.url, tmp_path) as run:
        server.interfere = lambda call, body: refusal(403, "PERMISSION_DENIED")
        run.log_metrics({"loss": 1}, 1)
        wait_until(lambda: "MLflow refused" in caplog.text)
        server.interfere = lambda call, body: None
        run.log_metrics({"loss": 1}, 2)
        wait_until(lambda: 2 in server.steps("loss"))
    assert server.steps("loss") == [1, 2] and "MLflow lacks" not in caplog.text


@pytest.mark.parametrize("answer", [refusal(401, "UNAUTHENTICATED"), (429, ""), (500, "")])
def test_the_status_and_the_files_pass_values_that_cannot_be_sent(server, tmp_path, answer):
    server.interfere = lambda call, body: answer if call == "runs/log-batch" else None
    with start(server.url, tmp_path) as run:
        log_a_training(run, tmp_path)
    assert (server.status, server.files, server.metrics) == ("FINISHED", ["report.txt"], [])
    server.interfere = lambda call, body: None
    backlog.send_backlog(server.url)
    assert server.steps("loss") == [1, 2, 3] and server.status == "FINISHED"


@pytest.mark.skipif(sys.platform == "win32", reason="signals a thread")
@pytest.mark.parametrize("stalled", ["runs/log-batch", "artifacts/report.txt"])
def test_ctrl_c_in_the_last_delivery_sends_the_status_and_names_the_rest(
    server, tmp_path, caplog, monkeypatch, released, stalled
):
    def interrupt(call, body):
        if call == stalled and not released.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait()
            return 400, ""
        return None

    monkeypatch.setattr(
        "anydet.runlog.run._SECONDS_BETWEEN_SENDS", 60
    )  # so that all waits for the end
    server.interfere, before = interrupt, signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), start(server.url, tmp_path) as run:
            log_a_training(run, tmp_path)
    finally:
        signal.signal(signal.SIGINT, before)
    assert server.status == "FINISHED" and "report.txt. The next command" in caplog.text
    assert ("some metrics" in caplog.text) == (stalled == "runs/log-batch")
    server.interfere = lambda call, body: None
    backlog.send_backlog(server.url)
    assert (server.steps("loss"), server.files) == ([1, 2, 3], ["report.txt"])


def test_a_stopped_run_sends_its_status_before_what_waits(server, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr("anydet.runlog.run._SECONDS_BETWEEN_SENDS", 60)
    server.interfere = lambda call, body: seen.append(server.status) if "batch" in call else None
    with pytest.raises(KeyboardInterrupt), start(server.url, tmp_path) as run:
        log_a_training(run, tmp_path)
        raise KeyboardInterrupt
    assert set(seen) == {"KILLED"} and server.steps("loss") == [1, 2, 3]


def test_only_the_first_contact_is_short(server, tmp_path, monkeypatch, released):
    with start(server.url, tmp_path) as run:
        server.interfere = lambda call, body: time.sleep(0.3) if "artifacts" in call else None
        monkeypatch.setattr("anydet.runlog.run._SECONDS_BETWEEN_CHECKS", 0.05)
        log_a_training(run, tmp_path)
        assert MLFLOW_HTTP_REQUEST_TIMEOUT.get() >= 120
    assert server.files == ["report.txt"]
    monkeypatch.setattr(store, "_SECONDS_FOR_FIRST_CONTACT", 0.1)
    server.interfere = lambda call, body: released.wait() and None
    with pytest.raises(UserError, match=r"no answer in 0\.1 seconds"):
        start(server.url, tmp_path)


def test_a_run_leaves_a_server_that_has_fallen_silent(
    server, tmp_path, monkeypatch, caplog, released
):
    for name in ("_SECONDS_BETWEEN_CHECKS", "_SECONDS_FOR_THE_STATUS", "_PATIENCE_FOR_VALUES"):
        monkeypatch.setattr(f"anydet.runlog.run.{name}", 0.05)
    with start(server.url, tmp_path) as run:
        server.interfere = lambda call, body: released.wait() and (400, "")
        log_a_training(run, tmp_path)
    assert "MLflow lacks the run's status; some metrics" in caplog.text
    server.interfere = lambda call, body: None
    backlog.send_backlog(server.url)
    assert server.status == "FINISHED" and server.steps("loss") == [1, 2, 3]


@given(st.sets(st.text("a./ :é\n", max_size=5) | st.text("ab/", min_size=235, max_size=260)))
@example({"a:b", "a?b", "a_b", "", "..", "/", "x" * 300, "x" * 301})
def test_every_key_becomes_one_of_its_own_that_mlflow_takes(keys):
    safe = with_safe_keys({key: key for key in sorted(keys)})
    assert set(safe.values()) == keys and safe.get("a_b", "a_b") == "a_b"
    for key in safe:
        assert _validate_tag(key, "") and _validate_tag(f"resumed.{key}", "")


def test_a_users_names_cost_no_parameter(tracking_uri, tmp_path):
    names = ["http://x//y", "nut/", "x" * 300, "a:b", "a?b", *map(str, range(150))]
    with start(tracking_uri, tmp_path) as run:
        run.log_params({"data": {"class_map": {name: name for name in names}}})
        run._append(params={"before": "1", "an//earlier version's": "2", "after": "3"})
    params = MlflowClient(tracking_uri).get_run(run.run_id).data.params
    assert sorted(params.values()) == sorted([*names, "1", "3"])


def test_a_servers_link_opens_the_run_among_the_trainings(server, tmp_path):
    with start(server.url.replace("//", "//me:secret@") + "/", tmp_path) as run:
        pass
    page = f"{server.url}/#/experiments/{EXPERIMENT}/runs/{RUN}"
    assert run.summary == {"MLflow": f"{page}?workflowType=machine_learning"}
    server.interfere = lambda call, body: (401, "")
    with pytest.raises(UserError, match="Check your credentials: MLFLOW_TRACKING_USERNAME"):
        start(server.url, tmp_path)


def test_databricks_gets_its_workspaces_link_and_its_own_advice(server, tmp_path):
    os.environ.update(DATABRICKS_HOST=server.url, DATABRICKS_TOKEN="a token")
    os.environ["MLFLOW_ENABLE_DB_SDK"] = "false"  # which might look for other logins
    with start("databricks", tmp_path) as run:
        pass
    assert run.summary == {"MLflow": f"{server.url}/ml/experiments/{EXPERIMENT}/runs/{RUN}"}
    server.interfere = lambda call, body: refusal(403, "PERMISSION_DENIED")
    with pytest.raises(UserError, match="Check your Databricks credentials") as refused:
        start("databricks", tmp_path)
    assert "Start its server" not in str(refused.value)
