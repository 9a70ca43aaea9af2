"""The folds of `review`: what they start from, what a stored run may make them do, and resuming."""

import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import yaml
from huggingface_hub import constants
from PIL import Image
from support.cli import Cli

from anydet.workflows.review import folds
from anydet.workflows.review.folds import Folds

TRAINING = "data=custom tracking.enabled=false"
FOLDS = "folds=2 fold_steps=1 accelerator=cpu precision=fp32 max_pictures=0"


def write_noise(root, seed):
    rng = np.random.default_rng(seed)
    for n in range(12):
        (folder := root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(folder / f"{n}.png")
    return [f"data.root={root}"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, tracking_uri):
    cli = Cli(tmp_path_factory.mktemp("folds"), tracking_uri)
    return cli.train("classifier", TRAINING, write_noise(cli.folder / "data", 0))


@pytest.fixture
def built(monkeypatch):
    """The job of each model that is built for training."""
    jobs, build = [], folds.build
    monkeypatch.setattr(folds, "build", lambda plan: jobs.append(plan.job) or build(plan))
    return jobs


def received(cli, run, edit):
    folder, config = shutil.copytree(run.folder, cli.folder / "received"), run.config
    edit(config)
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    return [f"checkpoint={folder}"]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["model.weights", "model.backbone.weights"])
def test_folds_go_back_to_the_last_weights_that_are_new_to_the_images(cli, stored, built, key):
    data, runs = write_noise(cli.folder / "other", 1), [stored]
    for _ in range(2):
        runs.append(cli.train("classifier", TRAINING, data, [f"{key}={runs[-1].path()}"]))

    def folds():
        built.clear()
        cli.run("review", [f"checkpoint={runs[-1].path()}"], FOLDS, "fold_steps=null")
        return {(x.model.weights or x.model.backbone.weights, x.trainer.max_steps) for x in built}

    assert folds() == {(str(stored.path()), 4)}
    runs[1].path().unlink()
    assert folds() == {(None, 2)}


@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("optimizer", {"_target_": "planted.AdamW"}),
        ("schedule", {"_target_": "planted.AdamW"}),
        ("augment", {"transforms": [{"parts": [{"_target_": "planted.AdamW"}]}]}),
    ],
)
def test_code_that_a_stored_run_names_is_refused(cli, stored, section, values):
    (cli.folder / "planted.py").write_text("open('imported', 'w').close()")
    place = received(cli, stored, lambda config: config[section].update(values))
    error = cli.refused("review", place, FOLDS)
    assert f"{section}." in error and "_target_=planted.AdamW" in error
    assert not (cli.folder / "imported").exists()


def test_a_stored_run_reads_no_variable(cli, stored, monkeypatch):
    monkeypatch.setenv("PRIVATE", "not for the sender")
    place = received(
        cli, stored, lambda config: config["model"].update(weights="${oc.env:PRIVATE}")
    )
    error = cli.refused("review", place, FOLDS)
    assert "model.weights=${oc.env:PRIVATE}" in error and "sender" not in error


@pytest.mark.slow
def test_only_a_trusted_runs_code_is_run_and_never_its_callbacks(cli, stored, monkeypatch):
    (cli.folder / "own_optimizer.py").write_text("from torch.optim import AdamW")
    monkeypatch.syspath_prepend(cli.folder)

    def edit(config):
        config["optimizer"]["_target_"] = "own_optimizer.AdamW"
        config["trainer"]["profiler"] = unused = {"_target_": "absent.Thing"}
        config |= {"imports": ["absent"], "callbacks": {"x": unused}, "ddp": {"x": unused}}

    cli.run("review", received(cli, stored, edit), FOLDS, "trust_run=true")
    assert sys.modules.pop("own_optimizer")


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The paths that a server is asked for. It stands for both hubs, whose caches are empty."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(404)

        def log_message(self, *arguments):
            pass

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        hub = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (hub | {"HF_HUB_CACHE": str(tmp_path / "hub")}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("ANYDET_TORCHVISION_URL", url)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield paths
        server.shutdown()


@pytest.mark.parametrize(
    "model",
    [
        {"architecture": "classifier", "backbone": {"name": "test_resnet", "pretrained": True}},
        {"architecture": "retinanet", "weights": "torchvision"},
    ],
)
def test_a_stored_run_causes_a_download_only_if_it_is_trusted(cli, stored, asked, model):
    place = received(cli, stored, lambda config: config.update(model=model))
    assert "trust_run=true" in cli.refused("review", place, FOLDS) and not asked
    assert "could not be fetched" in cli.refused("review", place, FOLDS, "trust_run=true") and asked


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["doubts", "null"])
def test_the_same_command_goes_on_after_an_interrupted_fold(
    cli, stored, built, monkeypatch, folder
):
    keys, train = ([f"checkpoint={stored.folder}"], FOLDS), Folds._train
    whole = cli.run("review", *keys).folder / "suspects.csv"
    built.clear()

    def first_only(*arguments):
        if built:
            raise KeyboardInterrupt
        return train(*arguments)

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(Folds, "_train", first_only)
        cli.run("review", *keys, f"output_dir={folder}")
    cli.run("review", *keys, f"output_dir={folder}")
    (table,) = cli.folder.glob("doubts/suspects.csv" if folder == "doubts" else "outputs/*/*.csv")
    assert len(built) == 2 and table.read_text() == whole.read_text()
    assert "is in use" in cli.refused("review", *keys, [f"output_dir={table.parent}"])
