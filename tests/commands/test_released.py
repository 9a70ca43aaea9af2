"""What a release has promised: its keys and Python names, and the files that it wrote."""

import dataclasses
import inspect
import shutil

import pandas
import pytest
from mlflow import pyfunc
from support.cli import Run
from support.datasets import write_image
from support.released import FIXTURES, unpacked

import anydet
from anydet import api
from anydet.cli.main import _COMMANDS, run_command
from anydet.config.hydra_errors import CONF, known_keys
from anydet.hardware import xpu
from anydet.weights import checkpoints
from anydet_runtime.engines import description


def assert_predicts_as_then(model, fixture):
    photo = write_image(model.with_name("photo.png"), boxes=[(6, 8, 18, 20), (36, 14, 20, 22)])
    found = anydet.Predictor(model).predict(photo)
    expected = Run(FIXTURES / fixture).read("expected.json")
    assert found.names == expected["names"]
    assert found.scores == pytest.approx(expected["scores"], abs=1e-4)
    assert found.boxes.ravel() == pytest.approx(expected["boxes"], abs=0.01)


def stored_run(fixture, folder):
    run = Run(unpacked(fixture, folder))
    run.path().parent.mkdir()
    (run.folder / "last.ckpt").rename(run.path())
    return run


@pytest.mark.parametrize("version", range(1, checkpoints.FORMAT_VERSION + 1))
def test_a_stored_run_of_each_format_version_predicts_and_resumes(cli, version):
    run = stored_run(f"run_format_{version}", cli.folder)
    assert run.checkpoint()["format_version"] == version
    assert_predicts_as_then(run.path(), f"run_format_{version}")
    run_command("train", ["resume=stored", "trainer.max_steps=4"])
    assert run.metrics["train/steps"] == 4


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
@pytest.mark.parametrize("version", range(1, description.FORMAT_VERSION + 1))
def test_a_stored_export_of_each_format_version_predicts(tmp_path, version, name):
    """Each was exported from the first stored run."""
    assert_predicts_as_then(unpacked(f"export_format_{version}", tmp_path) / name, "run_format_1")


def test_a_stored_run_with_tiles_and_a_budget_predicts_and_resumes(cli):
    """It also has averaged weights, mosaics, box voting, soft-NMS and the second pass."""
    run = stored_run("tiled_run", cli.folder)
    assert_predicts_as_then(run.path(), "tiled_run")
    run_command("train", ["resume=stored", "trainer.max_steps=91"])
    assert run.metrics["train/steps"] == 91


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_a_stored_export_with_tiles_predicts(tmp_path, name):
    assert_predicts_as_then(unpacked("tiled_export", tmp_path) / name, "tiled_run")


@pytest.mark.parametrize("model", ["detr", "d_fine", "rf_detr_seg"])
def test_a_stored_checkpoint_of_the_detr_family_predicts(tmp_path, model):
    pytest.importorskip("transformers")
    assert_predicts_as_then(unpacked(model, tmp_path) / "best.ckpt", model)


def test_a_model_that_the_first_release_logged_to_mlflow_loads(tmp_path):
    model = shutil.copytree(FIXTURES / "mlflow_model", tmp_path / "model")
    unpacked("run_format_1", tmp_path).rename(model / "data")
    checkpoint = (model / "data/last.ckpt").rename(model / "data/best.ckpt")
    photo = write_image(tmp_path / "photo.png", boxes=[(6, 8, 18, 20)])
    table = pyfunc.load_model(str(model)).predict(pandas.DataFrame({"image": [photo.read_bytes()]}))
    assert table["predictions"][0] == anydet.Predictor(checkpoint).predict(photo).to_coco() != []


def public_names():
    names = {
        f"{path.parent.name}={path.stem}"
        for path in CONF.glob("*/*.yaml")
        if not path.stem.startswith("_")
    }
    names |= {f"anydet {command}" for command in _COMMANDS}
    names |= {key for command in _COMMANDS for key in known_keys(command)}
    for module in (anydet, xpu):
        names |= {f"{module.__name__}.{name}" for name in module.__all__}
    for kind in (anydet.Predictor, anydet.Prediction):
        names |= {f"{kind.__name__}.{name}" for name in dir(kind) if not name.startswith("_")}
    for name in ("__init__", "predict", "predict_many"):
        parameters = list(inspect.signature(getattr(anydet.Predictor, name)).parameters)[1:]
        names |= {f"Predictor.{name}({parameter})" for parameter in parameters}
    for function in (value for value in vars(api).values() if inspect.isfunction(value)):
        if function.__name__ in anydet.__all__:
            parameters = inspect.signature(function).parameters
            names |= {f"anydet.{function.__name__}({parameter})" for parameter in parameters}
    for kind in (getattr(anydet, name) for name in anydet.__all__ if name.endswith("Result")):
        own = {field.name for field in dataclasses.fields(kind)} | set(dir(kind))
        names |= {f"{kind.__name__}.{name}" for name in own if not name.startswith("_")}
    return names


def test_public_names_change_only_on_purpose():
    """A name may be added to the list, and leaves it only with an entry in CHANGELOG.md."""
    assert public_names() == set((FIXTURES / "public_names.txt").read_text("utf-8").splitlines())
