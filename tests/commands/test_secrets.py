"""A secret is stored nowhere, and a file that someone has sent does nothing by itself."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from shutil import make_archive

import onnx
import pytest
import torch
import yaml
from huggingface_hub import HfApi, constants
from support.cli import Run, tiny
from support.datasets import write_coco
from support.released import unpacked

import anydet
from anydet.base.redaction import withhold, without_secrets
from anydet.cli.main import run_command
from anydet.config.compose import Composer
from anydet.config.overrides import prepare_override
from anydet.config.stored_run import read_config, with_environment, write_config
from anydet.datasets.dataset import load_dataset
from anydet.datasets.settings import DataSettings
from anydet.weights.checkpoints import load_checkpoint
from anydet_runtime.errors import UserError

SECRET = "hunter2-f81d4fae"


@pytest.fixture(autouse=True)
def variable(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    yield
    withhold([])


@pytest.fixture
def tracking_uri(tmp_path):
    """A store for each test, since some type the secret as part of an ordinary address."""
    (tmp_path / "store").mkdir()
    return f"sqlite:///{(tmp_path / 'store' / 'mlflow.db').as_posix()}"


@pytest.fixture
def site(tmp_path):
    """A server on loopback with a dataset at an address that holds the secret, and its requests."""
    make_archive(
        tmp_path / "site" / SECRET / "photos",
        "zip",
        write_coco(tmp_path / "photos", names=("ёж", "dog")),
    )
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    handler = partial(Handler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def holders(*folders):
    files = (file for folder in folders for file in Path(folder).rglob("*") if file.is_file())
    return [file for file in files if SECRET.encode() in file.read_bytes()]


def stored(folder, *keys):
    config, _, withheld = Composer("train").composed([prepare_override(x, False) for x in keys])
    withhold(withheld)
    write_config(folder, config)
    return config


def test_a_config_is_stored_with_its_variables_and_resolves_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SEED", "7")
    config = stored(
        tmp_path,
        "logger.a.name=${oc.env:MY_TOKEN}",
        "logger.a.copy=x-${logger.a.name}-${seed}",
        "logger.b=${logger.a}",
        "logger.c.headers=[plain,'Bearer ${oc.env:MY_TOKEN}']",
        "data.root=https://me:${oc.env:MY_TOKEN}@host/a.zip",
        "seed='${oc.decode:${oc.env:MY_SEED}}'",
    )
    assert not holders(tmp_path) and config["logger"]["b"]["copy"] == f"x-{SECRET}-7"
    assert without_secrets(f"refused {SECRET}.") == "refused ${oc.env:MY_TOKEN}."
    plain = read_config(tmp_path)
    assert plain["data"]["root"] == "https://me:${oc.env:MY_TOKEN}@host/a.zip"
    again, withheld = with_environment(plain, tmp_path)
    assert all(again[key] == config[key] for key in ("logger", "data", "seed"))
    withhold(withheld)
    write_config(tmp_path, again)
    assert read_config(tmp_path) == plain
    monkeypatch.delenv("MY_TOKEN")
    with pytest.raises(UserError, match="Set its variable"):
        with_environment(plain, tmp_path)


def test_a_typed_key_is_not_stored_and_is_asked_for_again(tmp_path):
    stored(tmp_path, f"logger.a.api_key={SECRET}", "data.class_map={token:coin}")
    assert not holders(tmp_path) and without_secrets("coin") == "coin"
    with pytest.raises(UserError, match=r"logger\.a\.api_key is a secret"):
        with_environment(read_config(tmp_path), tmp_path)


@pytest.mark.parametrize("slashes", range(4))
def test_text_that_looks_like_an_interpolation_stays_text(tmp_path, slashes):
    config = {"data": {"class_map": {"cat": "\\" * slashes + "${oc.env:MY_TOKEN}"}}}
    write_config(tmp_path, config)
    assert with_environment(read_config(tmp_path), tmp_path)[0]["data"] == config["data"]


def received(folder, **data):
    path = unpacked("rectangles", folder) / "best.ckpt"
    content = torch.load(path, weights_only=True)
    torch.save(content | {"data": content["data"] | data}, path)
    return path


@pytest.mark.parametrize("key", ["root", "val", "download_from"])
def test_a_stored_address_is_never_fetched(tmp_path, site, key):
    url, requests = site
    keys = {
        "root": {"root": f"{url}/a.zip"},
        "val": {"root": None, "val": {"annotations": (f"{url}/a.json",), "images": url}},
        "download_from": {"root": str(tmp_path / "none"), "download": True, "download_from": url},
    }
    data = load_checkpoint(received(tmp_path, **keys[key])).data
    assert (data.download, data.download_from) == (False, DataSettings.download_from)
    with pytest.raises(UserError, match="does not exist" if key == "download_from" else url):
        load_dataset(data, None, ("val",))
    assert not requests


def test_a_stored_backbone_name_fetches_nothing(tmp_path):
    path = received(tmp_path)
    content = torch.load(path, weights_only=True)
    for name in (f"local-dir:{tmp_path}", "hf-hub:someone/something"):
        content["model"]["backbone"] |= {"name": name, "pretrained": True}
        torch.save(content, path)
        with pytest.raises(UserError, match="is not a timm model"):
            load_checkpoint(path).build_model()


@pytest.fixture
def asked_of_hub(site, monkeypatch):
    """The requests to a Hub that is online."""
    pytest.importorskip("transformers")
    url, requests = site
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    files = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
    monkeypatch.setattr("transformers.backbone_utils.hf_api", lambda: HfApi(url))
    return requests


def test_a_folder_from_transformers_fetches_nothing(tmp_path, asked_of_hub):
    from support.detr_family import publish

    from anydet.models.detr_family.library import make_config

    publish("detr", folder := tmp_path / "model")
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config |= {"backbone_config": None, "backbone": "resnet18"}
    older = make_config(config | {"backbone_kwargs": {"out_indices": [4]}}).backbone_config
    assert (older.backbone, list(older.out_indices)) == ("resnet18", [4])
    del config["backbone_config"]
    config |= {"backbone": "a/b", "use_timm_backbone": False}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    with pytest.raises(UserError, match="asks for a download"):
        anydet.Predictor(folder)
    assert not asked_of_hub


@pytest.mark.parametrize("case", ["timm", "repository", "weights"])
def test_a_stored_network_fetches_nothing(tmp_path, asked_of_hub, case):
    path = unpacked("detr", tmp_path) / "best.ckpt"
    content = torch.load(path, weights_only=True)
    network = json.loads(content["model"]["network"])
    del network["config"]["backbone_config"]
    network["config"] |= {
        "timm": {"backbone_config": {"model_type": "timm_backbone", "backbone": "hf-hub:a/b"}},
        "repository": {"backbone": "a/b", "use_timm_backbone": False},
    }.get(case, {})
    stored = None if case == "weights" else json.dumps(network)
    content["model"] |= {"network": stored, "weights": "hf://a/b"}
    torch.save(content, path)
    with pytest.raises(UserError, match="damaged" if case == "weights" else "asks for a download"):
        load_checkpoint(path).build_model()
    assert not asked_of_hub


@pytest.mark.slow
def test_commands_stop_at_a_stored_address_and_fetch_a_given_one(cli, site):
    url, requests = site
    root = f"{url}/{SECRET}/photos.zip"
    path = received(cli.folder, root=root)
    for command, key in (
        ("evaluate", "checkpoint={}"),
        ("review", "checkpoint={}"),
        ("export", "checkpoint={}"),
        ("compare", "runs=[{0},{0}]"),
    ):
        error = cli.refused(command, [key.format(path.parent)])
        assert root in error and "data.root=" in error
    assert "real_images=false" in cli.refused("export", [f"checkpoint={path}"])
    export = cli.run("export", [f"checkpoint={path}"], "real_images=false tracking.enabled=false")
    assert export.model.is_file() and not export.read("export.json")["real_images"]
    assert not requests
    assert cli.run("evaluate", "report=false", [f"checkpoint={path}", f"data.root={root}"]).metrics


@pytest.mark.slow
def test_no_file_of_a_run_holds_a_secret(cli, site, tracking_uri):
    root = f"data.root={site[0]}/${{oc.env:MY_TOKEN}}/photos.zip"
    keys = "data=custom logger=csv tracking.run_name=${oc.env:MY_TOKEN}"
    run = cli.train("retinanet", keys, [root])
    assert cli.tracked(run).data.params["data.root"] == root.partition("=")[2]
    run_command("train", [f"resume={run.folder}", "trainer.max_steps=3"])
    assert run.metrics["train/steps"] == 3 and run.config["data"]["root"] == root.partition("=")[2]
    assert "${oc.env:MY_TOKEN}" in cli.refused("evaluate", [f"checkpoint={run.folder}"])
    scored = cli.evaluate(run, [root])
    assert SECRET not in run.text + scored.text
    assert not holders(cli.folder, Path(tracking_uri.removeprefix("sqlite:///")).parent)


@pytest.mark.slow
def test_no_file_of_a_sweep_holds_a_secret(cli, tracking_uri):
    (folder := cli.folder.parent / "own/experiment").mkdir(parents=True)
    own = {
        "tracking": {"run_name": "${oc.env:MY_TOKEN}"},
        "data": {"options": {"a": "${oc.env:MY_TOKEN}"}},
    }
    (folder / "own.yaml").write_text("# @package _global_\n" + yaml.safe_dump(own))
    keys = [
        *tiny("classifier", f"+data.options.password=x{SECRET}"),
        "experiment=own",
        "output_dir=sweep",
    ]
    run_command("train", ["-m", "--config-dir", str(folder.parent), *keys])
    (trial,) = json.loads((cli.folder / "sweep/sweep.json").read_bytes())["trials"].values()
    assert trial["status"] == "finished"
    assert Run(cli.folder / "sweep/0").config["data"]["options"]["a"] == "${oc.env:MY_TOKEN}"
    assert not holders(cli.folder, Path(tracking_uri.removeprefix("sqlite:///")).parent)


def test_an_export_in_its_folder_fetches_no_stored_address(cli, site):
    url, requests = site
    folder = unpacked("export_format_1", cli.folder)
    model = onnx.load(folder / "model.onnx")
    (entry,) = (each for each in model.metadata_props if each.key == "anydet")
    about = json.loads(entry.value)
    about["data"] |= {"format": "auto", "root": f"{url}/a.zip"}
    entry.value = json.dumps(about)
    onnx.save(model, folder / "model.onnx")
    assert f"{url}/a.zip" in cli.refused("evaluate", [f"checkpoint={folder}"])
    assert anydet.Predictor(folder).class_names == tuple(about["classes"]["names"])
    assert "best.ckpt" in cli.refused("export", [f"checkpoint={folder}"])
    assert not requests
