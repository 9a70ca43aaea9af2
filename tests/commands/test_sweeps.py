import csv
import io
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support.browser import look_at_mlflow
from support.cli import Run, tiny
from support.servers import free_port, wait_until
from support.sweeps import assert_a_trial_stops_with_its_sweep

from anydet.cli import worker
from anydet.console.display import Display
from anydet.sweeps.ledger import Trial, opened_ledger
from anydet.sweeps.ranking import summarise_sweep
from anydet.sweeps.runner import SweepTrial


def sweep(cli, model, *overrides):
    arguments = tiny(
        model,
        [f"output_dir={cli.folder / 'sweep'}", f"tracking.experiment={cli.folder.parent.name}"],
        *overrides,
    )
    return [*arguments, "-m"]


def ranking(cli):
    with (cli.folder / "sweep/ranking.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def family(cli):
    """The experiment's one parent, and its children by name."""
    runs = cli.client.search_runs(
        [cli.client.get_experiment_by_name(cli.folder.parent.name).experiment_id]
    )
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    children = {run.info.run_name: run for run in runs if run is not parent}
    assert len(children) == len(runs) - 1
    assert {run.data.tags["mlflow.parentRunId"] for run in children.values()} == {
        parent.info.run_id
    }
    return parent, children


def statuses(cli):
    return {name: run.info.status for name, run in family(cli)[1].items()}


@pytest.mark.slow
def test_a_bad_trial_is_recorded_a_repeat_skips_the_rest_and_a_browser_shows_all(cli):
    keys = "optimizer.lr=0.001,1e30,0.004,0.01 trainer.max_steps=20 trainer.val_check_interval=10"
    arguments = sweep(cli, "retinanet", keys, "trainer.gradient_clip_val=null report=true")
    message = cli.refused("train", arguments)
    assert "1 of 4 trials failed: optimizer.lr=1e+30" in message and "not finite" in message
    expected = {f"optimizer.lr={rate}": "FINISHED" for rate in (0.001, 0.004, 0.01)}
    assert statuses(cli) == expected | {"optimizer.lr=1e+30": "FAILED"}
    rows = ranking(cli)
    scores = [Run(cli.folder / "sweep" / row["folder"]).metrics["best/bbox/AP"] for row in rows[:3]]
    assert (
        [float(row["best/bbox/AP"]) for row in rows[:3]] == scores == sorted(scores, reverse=True)
    )
    assert rows[3]["status"] == "failed" and (cli.folder / "sweep/ranking.png").is_file()

    finished = [
        path for row in rows[:3] for path in (cli.folder / "sweep" / row["folder"]).rglob("*")
    ]
    stamps = [path.stat().st_mtime_ns for path in finished]
    cli.refused("train", arguments)
    assert [path.stat().st_mtime_ns for path in finished] == stamps and len(statuses(cli)) == 4
    look_with_a_browser(cli, *family(cli))


def look_with_a_browser(cli, parent, children):
    def look(page, url):
        base = f"{url}/#/experiments/{parent.info.experiment_id}/runs"
        page.goto(f"{base}/{parent.info.run_id}")
        for name in children:
            page.get_by_role("link", name=name, exact=True).wait_for()
        child = f"{base}/{children['optimizer.lr=0.004'].info.run_id}"
        page.goto(f"{child}/model-metrics")
        page.get_by_placeholder("Search metric charts").fill("val/bbox/AP$")
        page.locator(".js-plotly-plot .scatterlayer .trace").first.wait_for(state="attached")
        page.goto(f"{child}/artifacts/progress/step_000020.jpg")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 1000)")

    look_at_mlflow(cli.tracking_uri, look)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupted_sweep_goes_on_with_two_ranks_a_trial(cli):
    arguments = sweep(cli, "classifier", "seed=1,-1 trainer.devices=2 trainer.max_steps=40")
    process, _ = cli.start("train", arguments)
    first = Run(cli.folder / "sweep/0")
    wait_until(first.path().exists)
    process.send_signal(signal.SIGTERM)
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 130 and "The same command goes on" in text, text
    assert statuses(cli) == {"seed=1": "KILLED"}
    step = first.checkpoint()["global_step"]
    text = cli.start("train", arguments)[0].communicate(timeout=300)[0]
    assert (
        f"Resuming after step {step}" in text
        and "2 x cpu" in text
        and "seed=-1 is not valid" in text
    )
    assert statuses(cli) == {"seed=1": "FINISHED", "seed=-1": "FAILED"}


@pytest.mark.slow
def test_a_trial_saves_and_stops_when_its_sweep_is_killed(cli):
    keys = "seed=1,2 trainer.max_steps=100000 trainer.val_check_interval=100000 data.num_workers=1"
    assert_a_trial_stops_with_its_sweep(cli, sweep(cli, "classifier", keys))


STAND_IN_TRIAL = """
import json, sys, threading
sys.stdin.readline()
(reader := threading.Thread(target=sys.stdin.read, daemon=True)).start()
reader.join(3)
with open(sys.argv[1], "w") as answer:
    json.dump({"score": float(not reader.is_alive())}, answer)
"""


@pytest.fixture
def stand_in_trial(tmp_path, monkeypatch):
    """It scores 1 if its standard input ends after the order."""
    popen = subprocess.Popen

    def start(command, **options):
        return popen([sys.executable, "-c", STAND_IN_TRIAL, command[-1]], **options)

    monkeypatch.setattr(subprocess, "Popen", start)
    return SweepTrial("train", tmp_path, {}, ["name=猫"], ["name"], False)


def test_nothing_in_a_trial_can_block_on_standard_input(stand_in_trial):
    """On Windows, a thread that does so keeps the loader's workers from starting."""
    assert stand_in_trial.run() == 1


def test_a_trials_name_is_printed_in_any_code_page(stand_in_trial, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    stand_in_trial.run()
    assert rb"Trial 0: name=\u732b" in pipe.getvalue()


def test_a_config_is_printed_in_any_code_page(tmp_path):
    line = [sys.executable, "-m", "anydet", "train", "output_dir=猫", "--cfg", "job"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"output_dir: \u732b" in subprocess.check_output(line, cwd=tmp_path, env=environment)


@pytest.mark.slow
def test_an_optuna_search_on_two_joblib_workers_and_a_fresh_store(cli):
    cli.tracking_uri = f"sqlite:///{(cli.folder / 'fresh.db').as_posix()}"
    keys = "search=optuna hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=2 hydra/launcher=joblib"
    run = cli.process(
        "train",
        sweep(
            cli, "classifier", keys, "hydra.launcher.n_jobs=2", [f"tracking.uri={cli.tracking_uri}"]
        ),
    )
    assert list(statuses(cli).values()) == ["FINISHED"] * 2 and "Ranking" in run.text
    rates = {float(row["optimizer.lr"]) for row in ranking(cli)}
    assert rates == {float(child.data.params["optimizer.lr"]) for child in family(cli)[1].values()}
    best = (cli.folder / "sweep/.hydra/optimization_results.yaml").read_text(encoding="utf-8")
    assert f"best_value: {ranking(cli)[0]['best/top1']}" in best


@pytest.mark.slow
def test_submitits_local_executor(cli):
    cli.process("train", sweep(cli, "classifier", "seed=1,2 hydra/launcher=submitit_local"))
    assert statuses(cli) == {"seed=1": "FINISHED", "seed=2": "FINISHED"}


def test_a_retried_sweep_replaces_its_best_score(cli):
    tracking = {"uri": cli.tracking_uri, "experiment": cli.folder.parent.name}
    for score in (0.25, 0.5):
        with opened_ledger(cli.folder) as ledger:
            ledger.trials["a"] = Trial("0", "a", {}, "finished", score, "best/top1")
            ledger.tracking = tracking
        summarise_sweep(cli.folder, "train", False, Display(shown=False))
    (parent,) = cli.client.search_runs(
        [cli.client.get_experiment_by_name(tracking["experiment"]).experiment_id]
    )
    assert parent.data.metrics["best/top1"] == 0.5


def test_trials_at_the_same_time_get_different_devices(tmp_path, monkeypatch):
    backend = SimpleNamespace(name="xpu", device_count=lambda: 5)
    monkeypatch.setattr(worker, "select_backend", lambda name: (backend, []))
    configs = [{"accelerator": "auto", "trainer": {"devices": 2}} for _ in range(3)]
    locks = [worker.take_devices(config, tmp_path) for config in configs[:2]]
    monkeypatch.setattr(worker, "sleep", lambda _: locks[1].release())  # the third has to wait
    worker.take_devices(configs[2], tmp_path)
    assert [config["trainer"]["devices"] for config in configs] == [[0, 1], [2, 3], [2, 3]]


def test_a_sweep_is_refused_before_any_trial_starts(cli):
    assert "Add -m" in cli.refused("train", "search=optuna")
    away = f"tracking.uri=http://user:hunter2@127.0.0.1:{free_port()}"
    message = cli.refused("train", sweep(cli, "classifier", "seed=1,2", away))
    assert "cannot be used" in message and "hunter2" not in message
    assert not any(b"hunter2" in p.read_bytes() for p in cli.folder.rglob("*") if p.is_file())
    (cli.folder / "mine").mkdir()
    (cli.folder / "mine/notes.txt").touch()
    assert "in use" in cli.refused("train", sweep(cli, "classifier", "seed=1,2 output_dir=mine"))
