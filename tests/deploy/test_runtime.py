"""`anydet_runtime`: its command, in an export's folder and without anydet, and its arithmetic."""

import ast
import csv
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as mask_codec
from support.cli import REPOSITORY
from support.datasets import write_image
from support.released import unpacked
from torch.nn import functional

import anydet_runtime
from anydet.batches.arrays import as_found
from anydet.deploy.export.runtime_files import add_runtime
from anydet.structures import Detections
from anydet_runtime.__main__ import main
from anydet_runtime.engines.description import Description
from anydet_runtime.masks import resample, with_border
from anydet_runtime.outputs.run_lengths import compress_all
from anydet_runtime.outputs.tables import ObjectRows
from anydet_runtime.structures import LabelMap

# Runs the command as where nothing is installed but the requirements.
ALONE = """
import runpy, sys
class OnlyRequirements:
    allowed = {"anydet_runtime", "numpy", "PIL", "onnxruntime", "openvino", "openvino_telemetry"}
    def find_spec(self, name, *_):
        top = name.partition(".")[0]
        if top not in self.allowed | sys.stdlib_module_names and not top.startswith("_"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, OnlyRequirements())
import anydet_runtime, os
assert os.path.samefile(anydet_runtime.__path__[0], "anydet_runtime")
runpy.run_module("anydet_runtime", run_name="__main__")
"""


@pytest.fixture
def photos(tmp_path):
    write_image(tmp_path / "photos/=two.png", boxes=[(6, 8, 18, 20), (36, 14, 20, 22)])
    write_image(tmp_path / "photos/more/one é.png", (48, 64), [(10, 20, 22, 20)])
    (tmp_path / "photos/broken.jpg").write_bytes(b"\xff\xd8 not quite")
    return tmp_path / "photos"


def cells(path):
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    with path.open(encoding="utf-8", newline="") as file:
        return [value(cell) for row in csv.reader(file) for cell in row]


def assert_same_tables(folder, expected):
    for name in ("counts.csv", "metrics.json", "unreadable.json"):
        assert (folder / name).read_bytes() == (expected / name).read_bytes()
    objects = cells(expected / "objects.csv")
    assert len(objects) > 11 and cells(folder / "objects.csv") == pytest.approx(objects, abs=0.02)


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_an_export_with_tiles_and_masks_gives_its_checkpoints_tables(cli, photos, tmp_path, name):
    checkpoint = unpacked("tiled_run", tmp_path / "run") / "last.ckpt"
    expected = cli.predict(checkpoint, photos, "pictures=false score_threshold=0.1")
    model, folder = unpacked("tiled_export", tmp_path) / name, tmp_path / "counted"
    assert main([str(model), str(photos), f"--output={folder}", "--score-threshold=0.1"]) == 0
    assert_same_tables(folder, expected.folder)


def run_alone(export, photos, folder):
    line = [sys.executable, "-c", ALONE, export.model.name, photos, "--output", folder]
    done = subprocess.run(line, cwd=export.folder, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (0, "") and "broken.jpg" in done.stdout
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "keys"), [("onnx", "data.canvas=[96,96]"), ("openvino", "")])
def test_an_exports_folder_runs_on_its_requirements(cli, trained, exports, photos, kind, keys):
    expected = cli.predict(trained.path("best"), photos, "pictures=false", keys)
    assert_same_tables(run_alone(exports[kind], photos, cli.folder / "counted"), expected.folder)


@pytest.mark.slow
def test_a_classifiers_folder_does_too(cli, photos):
    run = cli.train("classifier")
    expected = cli.predict(run.path("best"), photos, "pictures=false")
    assert_same_tables(run_alone(cli.export(run), photos, cli.folder / "counted"), expected.folder)


def test_mistakes_get_a_cause_and_change_no_file(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("export_format_1", tmp_path))
    graph = onnx.load("model.onnx")
    about = json.loads(graph.metadata_props[0].value)
    for name, change in {"short": {"thresholds": [0.5]}, "flat": {"data": 3}}.items():
        graph.metadata_props[0].value = json.dumps(about | change)
        onnx.save(graph, f"{name}.onnx")
    before = sorted(tmp_path.rglob("*"))
    for line, cause in {
        "gone.onnx ../photos --output out": "gone.onnx does not exist",
        "model.bin ../photos --output out": "is no export",
        "short.onnx ../photos --output out": "damaged metadata",
        "flat.onnx ../photos --output out": "damaged metadata",
        "model.onnx nowhere --output out": "nowhere does not exist",
        "model.onnx ../photos --output .": "nothing in it is overwritten",
        "model.onnx ../photos --output ../photos/out": "lies inside",
        "model.onnx ../photos --output model.xml/out": "model.xml/out cannot be used",
        "model.onnx ../photos --output out --max-detections 6": "keeps 5 detections",
        "model.onnx ../photos --output out --onnx-provider tensort": "Did you mean tensorrt",
    }.items():
        assert cause in main(line.split())
    assert sorted(tmp_path.rglob("*")) == before


def test_the_same_command_works_once_its_images_can_be_read(photos, tmp_path):
    model, photo = unpacked("export_format_1", tmp_path) / "model.onnx", photos / "broken.jpg"
    line = [str(model), str(photo), f"--output={tmp_path / 'out'}"]
    assert "No image is left" in main(line)
    write_image(photo)
    assert main(line) == 0 and "broken.jpg" in cells(tmp_path / "out/counts.csv")


def test_ctrl_c_leaves_whole_files_and_says_that_they_are_partial(
    photos, tmp_path, monkeypatch, capsys
):
    def add_and_stop(tables, predicted, add=ObjectRows.add):
        add(tables, predicted)
        raise KeyboardInterrupt

    monkeypatch.setattr(ObjectRows, "add", add_and_stop)
    model, folder = unpacked("export_format_1", tmp_path) / "model.onnx", tmp_path / "out"
    assert main([str(model), str(photos), f"--output={folder}"]) == 130
    assert "only the images so far" in capsys.readouterr().err
    results = json.loads((folder / "predictions.json").read_bytes())
    assert {each["file_name"] for each in results} == {"=two.png"}


def test_anydet_never_takes_the_copy_in_an_exports_folder(tmp_path):
    (tmp_path / "anydet_runtime").mkdir()
    (tmp_path / "anydet_runtime/__init__.py").write_text("raise SystemExit('the copy')", "utf-8")
    script = "import sys; before = sys.path[:]; import anydet; assert sys.path == before"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_models_output_in_bf16_becomes_float32():
    boxes, scores = torch.tensor([[[1, 2, 30, 40]]]).bfloat16(), torch.tensor([[0.75]]).bfloat16()
    found = as_found(Detections(boxes, scores, torch.tensor([[3]]), torch.tensor([[True]])))
    assert {name: (x.dtype.name, x[0, 0].tolist()) for name, x in vars(found).items()} == {
        "boxes": ("float32", [1, 2, 30, 40]),
        "scores": ("float32", 0.75),
        "labels": ("int64", 3),
        "valid": ("bool", True),
    }


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_the_requirements_are_among_anydets_own(tmp_path, name):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    deep = Description("boxes", LabelMap(("a",), (1,)), {"pixel_range": [0, 4095]})
    add_runtime(tmp_path / name, deep)
    lines = (tmp_path / "requirements.txt").read_text("utf-8").split()
    assert set(lines) < {*project["dependencies"], *extras["export"], *extras["export-tools"]}
    assert lines[-1].startswith("imagecodecs")
    more = set((tmp_path / "requirements-video.txt").read_text("utf-8").split()) ^ set(lines)
    assert len(more) == 2 and more < {*project["dependencies"], *extras["track"]}


def test_the_package_imports_itself_relatively():
    """So that a copy can be renamed, or put inside another package."""
    files = Path(anydet_runtime.__file__).parent.rglob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = {x.module for x in nodes if isinstance(x, ast.ImportFrom) and not x.level}
    assert "pathlib" in modules and not any(name.startswith("anydet") for name in modules)


EDGES = [2**bits + step for bits in range(4, 28, 5) for step in (-1, 0, 1)]
RUNS = st.lists(st.sampled_from([0, *EDGES]) | st.integers(0, 250_000_000))


@given(st.lists(RUNS, max_size=3))
def test_run_lengths_are_written_as_pycocotools_writes_them(masks):
    written = compress_all([np.array(runs) for runs in masks], (1, 1))
    for runs, mask in zip(masks, written, strict=True):
        expected = mask_codec.frPyObjects({"counts": runs, "size": [1, 1]}, 1, 1)
        assert mask == {"size": [1, 1], "counts": expected["counts"].decode()}


@pytest.mark.parametrize("padding", ["border", "zeros"])
def test_masks_move_from_box_to_box_as_in_grid_sample(padding):
    rng = np.random.default_rng(0)
    masks, boxes = rng.random((9, 7, 11), np.float32), rng.normal((0, 0, 20, 20), 4, (9, 4))
    spans, (x1, y1, x2, y2) = np.array([[0.0, 0, 20, 20]]), boxes.T / 10 - 1
    rows = [[(x2 - x1) / 2, 0 * x1, (x1 + x2) / 2], [0 * x1, (y2 - y1) / 2, (y1 + y2) / 2]]
    grid = functional.affine_grid(
        torch.tensor(np.array(rows)).permute(2, 0, 1), (9, 1, 5, 5), False
    )
    expected = functional.grid_sample(
        torch.tensor(masks)[:, None], grid.float(), "bilinear", padding, False
    )
    border = padding == "zeros"
    moved = resample(with_border(masks) if border else masks, spans, boxes, 5, border)
    np.testing.assert_allclose(moved, expected[:, 0], atol=1e-5)
