import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from support.batches import MODEL_NAMES, SKELETON, narrow_model
from support.cli import Run
from support.datasets import write_image
from support.half_precision import assert_half_precision_holds, write_rounding

from anydet import Predictor, UserError
from anydet.base import extras
from anydet.datasets.settings import DataSettings
from anydet.deploy.export import onnx_file, tracing
from anydet.deploy.export.comparison import Comparison, _compare_detections
from anydet.weights.checkpoints import Checkpoint, save_checkpoint
from anydet.workflows.export import validation
from anydet_runtime.arrays import Found
from anydet_runtime.structures import LabelMap


def test_the_graph_is_plain_and_describes_itself(exports):
    graph = onnx.load(exports["onnx"].model)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""} and not graph.functions
    assert not {"Loop", "If", "Scan"} & {node.op_type for node in graph.graph.node}
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in (*graph.graph.input, *graph.graph.output)
    }
    assert shapes == {
        "images": [2, 96, 96, 3],
        "sizes": [2, 2],
        "boxes": [2, 10, 4],
        "scores": [2, 10],
        "labels": [2, 10],
        "count": [2],
        "masks": [2, 10, 28, 28],
    }
    about = json.loads(graph.metadata_props[0].value)
    assert about["classes"] == {"names": ['a "cat" <&>', "ёж"], "ids": [3, 7]}
    assert b"site-packages" not in exports["onnx"].model.read_bytes()


@pytest.mark.parametrize("kind", ["onnx", "openvino"])
def test_an_export_passes_its_check_and_scores_as_its_checkpoint(cli, trained, exports, kind):
    report = exports[kind].read("export.json")
    assert report["verdict"] == "passed" and report["real_images"]
    assert report["fp32"]["compared"] >= 20 and report["fp32"]["largest"]["box"] < 0.01
    assert "largest differences" in exports[kind].text and "ms an image" in exports[kind].text
    canvas = "data.canvas=[96,96]" * (kind == "onnx")
    expected = cli.evaluate(trained, canvas, name="best").scores()
    actual = cli.run("evaluate", [f"checkpoint={exports[kind].model}"], "report=false").scores()
    assert expected["val/segm/AP"] > 0.01 and actual == pytest.approx(expected, abs=0.002)


def test_an_export_shows_its_scores_and_its_count_beside_the_checkpoints(cli, trained, reexport):
    run = cli.run("export", reexport(), "tracking.enabled=false")
    report, photos = run.read("export.json"), f"{trained.config['data']['root']}/val"
    own, exported = report["checkpoint"], report["fp32"]
    assert own["val/segm/AP"] == pytest.approx(trained.metrics["best/segm/AP"], abs=1e-3)
    assert (
        f"{own['val/segm/AP']:.4f} in the checkpoint, {exported['val/segm/AP']:.4f} in" in run.text
    )
    assert f"{own['objects']} in the checkpoint, {exported['objects']} in fp32" in run.text
    for model, form in ((trained.path("best"), own), (run.model, exported)):
        assert f"{form['objects']} in 6 images" in cli.predict(model, photos, "pictures=false").text


def test_a_large_validation_set_is_sampled(cli, reexport, monkeypatch):
    monkeypatch.setattr(validation, "MOST_IMAGES", 3)
    report = cli.run("export", reexport(), "tracking.enabled=false").read("export.json")
    assert report["checkpoint"]["objects"] == 6 and "val/segm/AP" not in report["fp32"]


@pytest.mark.parametrize(("objects", "alike"), [(85, True), (115, True), (84, False), (116, False)])
def test_only_borderline_detections_may_set_an_exports_count_apart(objects, alike):
    checkpoint = validation.Validated({}, 100, bounds=(90, 110))
    assert checkpoint.counts_like(validation.Validated({}, objects)) == alike


@pytest.mark.parametrize("size", [(64, 48), (48, 64), (48, 48), (120, 48)])
def test_a_default_export_counts_any_shape_as_its_checkpoint(cli, trained, exports, size):
    photo = write_image(cli.folder / "photo.png", size, [(6, 8, 18, 20), (26, 24, 20, 22)])
    expected, actual = (
        Predictor(model).predict(photo).objects()
        for model in (trained.path("best"), exports["openvino"].folder)
    )
    assert len(expected) and actual.names == expected.names and actual.doubt is None
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.1)


@pytest.fixture
def reexport(cli, trained, exports, monkeypatch):
    """Arguments that export `trained` again, with a changed copy of its graph for a new trace."""

    def arguments(change=lambda graph: None):
        change(graph := onnx.load(exports["onnx"].model))
        monkeypatch.setattr(tracing, "trace", lambda *_: graph)
        return [f"checkpoint={trained.path('best')}", "data.batch_size=2", "data.canvas=[96,96]"]

    return arguments


@pytest.mark.parametrize(
    ("layer", "factor", "kind"),
    [
        ("box_head.deltas.weight", 1.5, "onnx"),
        ("box_head.classes.weight", 1.05, "openvino"),
        ("mask_head.upsample.weight", 1.2, "onnx"),
        ("mask_head.upsample.weight", np.nan, "onnx"),
        ("box_head.classes.weight", np.nan, "onnx"),
    ],
)
def test_a_corrupted_export_is_caught_and_leaves_no_model(cli, reexport, layer, factor, kind):
    def corrupt(graph):
        (weights,) = (tensor for tensor in graph.graph.initializer if tensor.name.endswith(layer))
        weights.raw_data = (np.frombuffer(weights.raw_data, np.float32) * factor).tobytes()

    message = cli.refused("export", reexport(corrupt), f"format={kind} output_dir=out")
    assert "does not match PyTorch" in message
    assert sorted(p.name for p in (cli.folder / "out").iterdir()) == [
        ".hydra",
        "config.yaml",
        "export.json",
        "export.log",
    ]
    assert Run(cli.folder / "out").read("export.json")["verdict"] == "mismatch"


def test_fp16_halves_the_weights(cli, reexport):
    run = cli.run("export", reexport(), "format=openvino fp16=true")
    report = run.read("export.json")
    assert report["verdict"] == "passed" and report["fp16"]["compared"] > 20
    assert (run.folder / "model.bin").stat().st_size < 0.6 * report["fp32"]["bytes"]


def test_onnx_in_fp16_keeps_its_interface_and_its_score(cli, exports, reexport):
    run = cli.run("export", reexport(), "fp16=true tracking.enabled=false")
    report = run.read("export.json")
    assert report["verdict"] == "passed" and report["fp16"]["compared"] > 20
    assert report["fp16"]["bytes"] < 0.75 * report["fp32"]["bytes"]
    half, exact = (onnx.load(each.model).graph for each in (run, exports["onnx"]))
    assert (half.input, half.output) == (exact.input, exact.output)
    assert Predictor(run.model, precision="fp16").class_names == ('a "cat" <&>', "ёж")
    rounding = write_rounding(run.model, cli.folder / "model.onnx")
    scores = cli.run("evaluate", [f"checkpoint={rounding}"], "report=false").scores()
    for name in ("val/bbox/AP", "val/segm/AP"):
        assert scores[name] >= report["fp32"][name] - 0.005 > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "openvino"])
def test_int8_reports_its_cost_and_keeps_the_geometry_in_float(cli, reexport, kind):
    run = cli.run("export", reexport(), f"format={kind} int8=true int8_max_drop=1")
    report = run.read("export.json")
    assert "in fp32" in run.text and report["fp32"]["val/segm/AP"] > 0.01
    scores = cli.run("evaluate", [f"checkpoint={run.model}"], "report=false").scores()
    assert scores["val/segm/AP"] == pytest.approx(report["int8"]["val/segm/AP"], abs=1e-6)
    if kind == "onnx":
        graph = onnx.load(run.model)
        exact = onnx_file.geometry(graph)
        rounded = {n.output[0] for n in graph.graph.node if n.op_type == "DequantizeLinear"}
        readers = {
            n.op_type for n in graph.graph.node if rounded & set(n.input) and n.name in exact
        }
        assert len(rounded) > 20 and not readers & {"NonMaxSuppression", "Exp", "Add", "Mul", "Sub"}


def test_int8_fails_past_the_limit(cli, reexport, monkeypatch):
    from anydet.deploy.export import quantization

    def blind(graph, *_):
        for tensor in graph.graph.initializer:
            if tensor.name.endswith("mask_head.classes.bias"):
                tensor.raw_data = np.full(tensor.dims, -99, np.float32).tobytes()
        return graph

    monkeypatch.setattr(quantization, "quantize", blind)
    message = cli.refused("export", reexport(), "int8=true int8_max_drop=0.005 output_dir=out")
    assert "INT8 lowers segm/AP" in message and not (cli.folder / "out/model.onnx").exists()


def found(*rows):
    lefts, scores = np.array([*rows, (0, 0)]).T  # the last is padding
    boxes = lefts[:, None] + np.array([0, 0, 9, 9])
    return Found(boxes=boxes, scores=scores, labels=np.zeros(len(scores), int), valid=scores > 0)


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        ([(0, 0.9)], [(0.01, 0.9)], "passed"),
        ([(0, 0.9)], [(1, 0.9)], "mismatch"),
        ([(0, 0.9), (20, 0.5)], [(0, 0.9)], "mismatch"),
        ([(0, 0.9), (20, 0.050001)], [(0, 0.9)], "passed"),
        ([(0, 0.9), (20, 0.5), (40, 0.5)], [(0, 0.9), (60, 0.5), (80, 0.5)], "passed"),
        ([(20, 0.5), (40, 0.5)], [(60, 0.5), (80, 0.5)], "unverified"),
        ([], [], "unverified"),
    ],
)
def test_what_counts_as_agreement(expected, actual, verdict):
    result = Comparison()
    _compare_detections(result, found(*expected), found(*actual), 0.05, exact=True)
    assert result.verdict("fp32") == verdict


def fresh_checkpoint(folder, name, *overrides, classes=None):
    """Random weights, whose dataset has gone."""
    model = narrow_model(name, *overrides, **({"classes": classes} if classes else {}))
    names = tuple(f"class {n}" for n in range(classes or 4))
    data = DataSettings(min_size=96, max_size=128, image_size=64, root=str(folder / "gone"))
    labels = LabelMap(names, tuple(range(len(names))), SKELETON if "keypoint" in name else None)
    save_checkpoint(Checkpoint(model.settings, labels, data, model.state_dict()), folder / "a.ckpt")
    return [f"checkpoint={folder / 'a.ckpt'}"]


@pytest.mark.slow
def test_proposals_that_tie_are_the_same_in_openvino(cli):
    checkpoint = fresh_checkpoint(cli.folder, "maskrcnn_small", "model.rpn.test_candidates=50")
    stored = torch.load(cli.folder / "a.ckpt", weights_only=True)
    stored["state_dict"]["rpn.objectness.weight"].zero_()
    torch.save(stored, cli.folder / "a.ckpt")
    report = cli.run("export", checkpoint, "format=openvino score_threshold=0").read("export.json")
    assert report["verdict"] == "passed"


@pytest.mark.slow
def test_a_check_without_detections_does_not_pass(cli):
    checkpoint = fresh_checkpoint(cli.folder, "retinanet", "model.tower_convs=0")
    assert "data.root=FOLDER" in cli.refused("export", checkpoint, "int8=true")
    run = cli.run("export", checkpoint, "score_threshold=0.9")
    assert "NOT verified" in run.text and "drawn shapes" in run.text and "passed" not in run.text
    assert run.read("export.json")["verdict"] == "unverified"
    assert len(Predictor(run.model).predict(np.zeros((50, 60), np.uint8))) == 0


FAMILIES = [
    ("retinanet_small", "test_convnext", 1),
    ("maskrcnn_small", "mobilenetv3_small_050", 1),
    ("retinanet", "test_efficientnet", 300),
    ("retinanet", "swin_tiny_patch4_window7_224", 4),
    ("classifier", "test_vit", 2),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbone", "classes"), [*((n, "test_resnet", 4) for n in MODEL_NAMES), *FAMILIES]
)
def test_every_model_exports_to_both_formats(cli, monkeypatch, name, backbone, classes):
    checkpoint = fresh_checkpoint(
        cli.folder, name, f"model.backbone.name={backbone}", classes=classes
    )
    first = cli.run("export", checkpoint, "score_threshold=0")
    monkeypatch.setattr(tracing, "trace", lambda *_: onnx.load(first.model))  # the slow part
    for run in (first, cli.run("export", checkpoint, "score_threshold=0 format=openvino")):
        assert run.read("export.json")["verdict"] == "passed"
    if name.endswith("_small") or name in ("classifier", "retinanet_v2"):  # all kinds of layers
        half = cli.run("export", checkpoint, "score_threshold=0 fp16=true tracking.enabled=false")
        assert_half_precision_holds(half, write_image(cli.folder / "a.png", boxes=[(6, 8, 18, 20)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maskrcnn_small", "retinanet_small"])
def test_flips_at_test_time_are_in_the_graph(cli, monkeypatch, name):
    checkpoint = fresh_checkpoint(cli.folder, name, "model.test_flip=true", "model.box_voting=true")
    keys = "score_threshold=0 data.batch_size=2"
    first = cli.run("export", checkpoint, keys)
    monkeypatch.setattr(tracing, "trace", lambda *_: onnx.load(first.model))
    for run in (first, cli.run("export", checkpoint, keys, "format=openvino")):
        assert run.read("export.json")["verdict"] == "passed"


@pytest.mark.slow
def test_from_training_through_fine_tuning_to_both_exports(cli, real_data):
    first = cli.train("maskrcnn", "trainer.max_steps=60 optimizer.lr=0.004 data.min_size=96")
    place = [f"data.root={real_data / 'fruits'}", f"model.weights={first.path()}"]
    keys = (
        "data=custom finetune.train=heads trainer.max_steps=60 optimizer.lr=0.004 data.min_size=128"
    )
    tuned = cli.train("maskrcnn", keys, place)
    expected = cli.evaluate(tuned, name="best").scores()
    for kind in ("onnx", "openvino"):
        export = cli.export(tuned, f"format={kind}")
        assert export.read("export.json")["verdict"] == "passed"
        assert Predictor(export.model).class_names == ("date", "fig", "hazelnut")
        actual = cli.run("evaluate", [f"checkpoint={export.model}"], "report=false").scores()
        assert expected["val/bbox/AR10"] > 0 and actual == pytest.approx(expected, abs=0.002)


def test_files_that_are_not_ours_get_a_cause(cli, trained, exports):
    import openvino

    def cut(source, name):
        (cli.folder / name).write_bytes(source.read_bytes()[:3000])

    ours = exports["openvino"].model
    cut(trained.path(), "cut.ckpt"), cut(exports["onnx"].model, "cut.onnx")
    for name in ("cut.xml", "alone.xml"):
        shutil.copy(ours, name)
    cut(ours.with_suffix(".bin"), "cut.bin")
    torch.save({"state_dict": {"weight": torch.ones(1)}}, "other.ckpt")
    graph = onnx.load(exports["onnx"].model)
    graph.metadata_props[0].value = graph.metadata_props[0].value.replace(": 1,", ": 99,", 1)
    onnx.save(graph, "newer.onnx")
    graph.ClearField("metadata_props")
    onnx.save(graph, "other.onnx")
    openvino.save_model(openvino.convert_model("other.onnx"), "other.xml")
    photo = write_image(cli.folder / "photo.png")
    for name, cause in {
        "cut.ckpt": "truncated",
        "cut.onnx": "truncated",
        "cut.xml": "truncated",
        "alone.xml": "no alone.bin",
        "other.ckpt": "not an anydet checkpoint",
        "other.onnx": "not made by anydet",
        "other.xml": "not made by anydet",
        "newer.onnx": "Upgrade anydet",
        "absent.onnx": "does not exist",
    }.items():
        messages = [cli.refused("predict", [f"checkpoint={name}", f"source={photo}"])]
        messages.append(
            cli.refused("export" if "ckpt" in name else "evaluate", f"checkpoint={name}")
        )
        assert all(name in message and cause in message for message in messages)


def test_options_that_an_export_cannot_follow_are_refused(cli, trained, exports):
    onnx_file, xml = ([f"checkpoint={run.model}"] for run in exports.values())
    for arguments, cure in (
        ((xml, "openvino_device=GPU.7"), "no device GPU.7"),
        ((xml, "accelerator=xpu"), "openvino_device="),
        ((xml, "data.canvas=[320,320]"), "Export again"),
        ((onnx_file, "score_threshold=0.01"), "export again"),
        ((onnx_file, "precision=bf16"), "format=openvino"),
        ((onnx_file, "openvino_device=GPU"), "for a model.xml"),
    ):
        assert cure in cli.refused("evaluate", *arguments)
    both = [f"checkpoint={trained.path()}"], "fp16=true int8=true"
    assert "Drop one" in cli.refused("export", *both)


def test_a_missing_extra_names_its_install_command(cli, trained, exports, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert '"anydet[export]"' in cli.refused("export", [f"checkpoint={trained.path()}"])
    with pytest.raises(UserError, match=r"needs openvino.*anydet\[export\]"):
        Predictor(exports["openvino"].model)
