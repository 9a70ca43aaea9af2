"""Datasets, picture series, tables and logged models; and a logged model behind a real server."""

import base64
import os
import sys
from pathlib import Path

import pytest
import requests
from support.browser import look_at_mlflow
from support.datasets import write_coco, write_image
from support.servers import free_port, serving

import anydet
from anydet.cli.main import run_command
from anydet.runlog.settings import TrackingSettings


def models_of(cli, run):
    info = cli.tracked(run).info
    models = cli.client.search_logged_models([info.experiment_id])
    return {model.model_type: model for model in models if model.source_run_id == info.run_id}


def scores_of(model, dataset="photos-val"):
    return {each.key: each.value for each in model.metrics if each.dataset_name == dataset}


def train(cli, keys=""):
    root = write_coco(cli.folder / "photos", names=("cat/dog?", "ёж"))
    keys = f"data=custom report=true trainer.val_check_interval=1 {keys}"
    return cli.train("retinanet", keys, [f"data.root={root}"])


def test_a_run_has_its_datasets_pictures_table_and_model(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "from the shell")
    run = train(cli)
    tracked, client = cli.tracked(run), cli.client
    assert client.get_experiment(tracked.info.experiment_id).name == "from the shell"
    assert tracked.info.user_id == tracked.data.tags["mlflow.user"] != "unknown"
    datasets = {each.dataset.name: each.dataset.digest for each in tracked.inputs.dataset_inputs}
    assert datasets == {
        f"photos-{s}": tracked.data.tags[f"data.fingerprint.{s}"] for s in ("train", "val")
    }
    assert len(client.list_artifacts(tracked.info.run_id, "images")) == 4  # each has a thumbnail
    run_command("train", [f"resume={run.folder}"])
    cli.evaluate(run, "split=train", name="best")
    classes = client.load_table(
        tracked.info.experiment_id, "class_scores.json", [tracked.info.run_id]
    )
    assert classes["class"].tolist() == ["cat/dog?", "ёж"] and "bbox AP" in classes
    assert len(client.search_logged_models([tracked.info.experiment_id])) == 1
    scores = scores_of(models_of(cli, run)["checkpoint"])
    assert scores["best/bbox/AP"] == run.metrics["best/bbox/AP"]
    assert scores["milliseconds_per_image"] > 0
    assert "train/bbox/AP" in scores_of(models_of(cli, run)["checkpoint"], "photos-train")


def test_an_experiment_on_databricks_has_an_absolute_name():
    names = (
        TrackingSettings(uri="databricks", experiment=x).experiment_name
        for x in (None, "/Users/a/b")
    )
    assert list(names) == ["/Shared/anydet", "/Users/a/b"]


@pytest.mark.slow
def test_a_browser_shows_the_dataset_the_slider_and_the_models(cli):
    run = train(cli, "tracking.experiment=shown")
    export = cli.export(run, "tracking.experiment=shown format=openvino log_model=true")
    models, info = models_of(cli, run), cli.tracked(run).info
    assert (
        scores_of(models["OpenVINO"])["best/bbox/AP"]
        == export.read("export.json")["fp32"]["val/bbox/AP"]
    )

    def look(page, url):
        base = f"{url}/#/experiments/{info.experiment_id}"
        page.goto(f"{base}/runs/{info.run_id}")
        page.get_by_text("photos-").first.wait_for()
        page.goto(f"{base}/runs/{info.run_id}/model-metrics")
        page.get_by_placeholder("Search metric charts").fill("predictions")
        page.get_by_role("slider").first.wait_for()
        page.goto(f"{base}/models")
        for model in models.values():
            page.get_by_role("link", name=model.name, exact=True).wait_for()
        page.goto(f"{base}/models/{models['OpenVINO'].model_id}")
        page.get_by_text("milliseconds_per_image").first.wait_for()
        page.get_by_text("bbox/AP").first.wait_for()

    look_at_mlflow(cli.tracking_uri, look)


@pytest.mark.slow
def test_a_served_model_answers_the_documented_requests_from_its_own_copy_of_anydet(cli):
    run = train(cli, "log_model=true")
    needs = (run.folder / "model/requirements.txt").read_text().split()
    assert not any("anydet" in line for line in needs) and any("torch==" in line for line in needs)
    with (run.folder / "model/code/anydet/__init__.py").open("a") as file:
        file.write(f"\nopen({str(cli.folder / 'imported')!r}, 'w').close()\n")
    photo = write_image(cli.folder / "photo.png", boxes=[(6, 8, 18, 20)])
    expected = anydet.Predictor(run.path("best")).predict(photo).scores.tolist()
    image, port = base64.b64encode(photo.read_bytes()).decode(), free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", run.folder / "model"]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with serving(command, port, env=os.environ | {"PATH": path}) as url:

        def scores(**body):
            answer = requests.post(f"{url}/invocations", json=body, timeout=120)
            assert answer.ok, answer.text
            (row,) = answer.json()["predictions"]
            return pytest.approx([each["score"] for each in row["predictions"]], abs=1e-5)

        assert scores(dataframe_records=[{"image": image}]) == expected
        assert scores(dataframe_split={"columns": ["image"], "data": [[image]]}) == expected
        assert scores(inputs={"image": [image]}) == scores(inputs=[image]).expected == expected
        middle = (expected[1] + expected[2]) / 2
        assert scores(inputs=[image], params={"score_threshold": middle}) == expected[:2]
    assert (cli.folder / "imported").exists()
    assert cli.client.list_logged_model_artifacts(models_of(cli, run)["checkpoint"].model_id)
