"""Exports on ONNX Runtime's providers and OpenVINO's devices, short of having the hardware."""

import json
import lzma
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from support.datasets import write_image

from anydet import Predictor, UserError
from anydet.base import extras
from anydet.deploy.export import tracing
from anydet.ops.export.kernels import padded_nms
from anydet_runtime.engines import onnx_providers, onnx_sessions
from anydet_runtime.engines.onnx_providers import PROVIDERS

RealSession = onnxruntime.InferenceSession
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
TENSORRT, MIGRAPHX = "TensorrtExecutionProvider", "MIGraphXExecutionProvider"
DIRECTML, COREML = "DmlExecutionProvider", "CoreMLExecutionProvider"
BOOLEAN = {"0", "1", "true", "True", "false", "False"}
# A part of what each provider parses. Any other name or value makes it fail.
OPTIONS = {
    CUDA: {"use_tf32": BOOLEAN, "cudnn_conv_algo_search": {"EXHAUSTIVE", "HEURISTIC", "DEFAULT"}},
    TENSORRT: {"trt_fp16_enable": BOOLEAN - {"0", "1"}, "trt_op_types_to_exclude": None},
    MIGRAPHX: {"migraphx_fp16_enable": BOOLEAN},
    COREML: {
        "ModelFormat": {"MLProgram", "NeuralNetwork"},
        "MLComputeUnits": {"CPUOnly", "CPUAndGPU", "CPUAndNeuralEngine", "ALL"},
        "RequireStaticInputShapes": {"0", "1"},
    },
}


def pad_nms_with_zeros(graph):
    """MIGraphX's outputs have fixed shapes, and it fills the rest of NMS's with zeros."""
    nodes = []
    for n, node in enumerate(graph.graph.node):
        nodes.append(node)
        if node.op_type == "NonMaxSuppression":
            result, node.output[0] = node.output[0], f"selected {n}"
            zeros = numpy_helper.from_array(np.zeros((99, 3), np.int64), f"zeros {n}")
            graph.graph.initializer.append(zeros)
            nodes.append(helper.make_node("Concat", [node.output[0], zeros.name], [result], axis=0))
    graph.graph.ClearField("node")
    graph.graph.node.extend(nodes)


def in_fp16(provider, options):
    return {
        TENSORRT: options.get("trt_fp16_enable") == "True",
        MIGRAPHX: options.get("migraphx_fp16_enable") == "True",
        COREML: options.get("ModelFormat") != "MLProgram",
    }.get(provider, False)


@pytest.fixture
def build(monkeypatch):
    """Stands for a build with more providers. It computes on the real CPU provider."""
    state = SimpleNamespace(has=[], unloadable=[], fails_to_run=False, error=0.0)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    os.environ.pop("NVIDIA_TF32_OVERRIDE", None)

    class Session:
        def __init__(self, path, options, providers, **_):
            asked = dict(each if isinstance(each, tuple) else (each, {}) for each in providers)
            if TENSORRT in asked and TENSORRT in state.unloadable:
                raise RuntimeError("Please install TensorRT libraries")
            # The others are dropped with no more than a line in the log.
            self.loaded = [p for p in asked if p in state.has and p not in state.unloadable] + [CPU]
            for provider in self.loaded:
                for key, value in asked.get(provider, {}).items():
                    assert value in (OPTIONS[provider][key] or {value})
            assert DIRECTML not in self.loaded or not options.enable_mem_pattern
            first, graph = self.loaded[0], onnx.load(path)
            rounds = in_fp16(first, asked.get(first, {}))
            rounds |= CUDA in self.loaded and asked[CUDA].get("use_tf32") != "0"
            rounds |= first == TENSORRT and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
            self.error = 0.0 if first == CPU else state.error + 0.01 * rounds
            if first == MIGRAPHX:
                pad_nms_with_zeros(graph)
            self.real, self.falls_back = RealSession(graph.SerializeToString(), options), True
            self.get_outputs, self.get_modelmeta = self.real.get_outputs, self.real.get_modelmeta

        def get_providers(self):
            return self.loaded

        def disable_fallback(self):
            self.falls_back = False

        def run(self, names, inputs):
            if state.fails_to_run and self.loaded != [CPU] and not self.falls_back:
                raise onnxruntime.capi.onnxruntime_pybind11_state.EPFail("out of memory")
            found = zip(names, self.real.run(names, inputs), strict=True)
            return [x * (1 + self.error) if name == "scores" else x for name, x in found]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [*state.has, CPU])
    return state


@pytest.fixture
def stored(tmp_path):
    """Older exports of a detector."""
    for packed in (Path(__file__).parents[1] / "fixtures/export_format_1").iterdir():
        (tmp_path / packed.stem).write_bytes(lzma.decompress(packed.read_bytes()))
    return SimpleNamespace(onnx=tmp_path / "model.onnx", xml=tmp_path / "model.xml")


@pytest.fixture
def photo(tmp_path):
    return write_image(tmp_path / "photo.png", boxes=[(6, 8, 18, 20), (36, 14, 20, 22)])


def as_classifier(path):
    """Only the description changes, which is all that the choice of a device reads."""
    if path.suffix == ".xml":
        text = path.read_text("utf-8")
        changed = text.replace("task&quot;: &quot;masks", "task&quot;: &quot;classes")
        assert changed != text
        path.write_text(changed, "utf-8")
    else:
        about = (graph := onnx.load(path)).metadata_props[0]
        about.value = about.value.replace('"task": "masks"', '"task": "classes"')
        onnx.save(graph, path)
    return path


@pytest.mark.parametrize("name", ["cuda", "tensorrt", "migraphx", "directml", "coreml"])
def test_each_provider_gives_the_cpus_detections(build, exports, photo, name):
    build.has = [CUDA, TENSORRT, MIGRAPHX, DIRECTML, COREML]
    expected = Predictor(exports["onnx"].model, device="cpu").predict(photo)
    predictor = Predictor(exports["onnx"].model, device=name)
    assert f"on {PROVIDERS[name].title}, fp32" in predictor.device
    assert len(expected) and predictor.predict(photo).to_coco() == expected.to_coco()


def test_zeros_after_the_result_of_nms_are_not_detections():
    """Two boxes of three survive, and neither is the first, which has the padding's index."""

    class Nms(torch.nn.Module):
        def forward(self, boxes, scores):
            return padded_nms(boxes, scores, 0.5, 4)

    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 0, 9, 10], [20, 20, 30, 30]])
    inputs = {"boxes": boxes, "scores": torch.tensor([0.5, 0.9, 0.7])}
    table = {torch.ops.anydet.padded_nms.default: tracing._padded_nms}
    options = {"opset_version": 18, "dynamo": True, "custom_translation_table": table}
    graph = torch.onnx.export(Nms().eval(), tuple(inputs.values()), **options).model_proto
    pad_nms_with_zeros(graph)
    arrays = {name: values.numpy() for name, values in inputs.items()}
    assert RealSession(graph.SerializeToString()).run(None, arrays)[0].tolist() == [1, 2, -1, -1]


def test_migraphx_refuses_a_detector_that_would_misread_its_padding(build, stored):
    build.has = [MIGRAPHX]
    with pytest.raises(UserError, match="Export it again"):
        Predictor(stored.onnx, device="rocm")


@pytest.mark.parametrize(
    ("has", "unloadable", "title"),
    [
        ([TENSORRT, CUDA], [], "CUDA"),
        ([DIRECTML], [], "DirectML"),
        ([COREML], [], "the CPU"),
        ([TENSORRT, CUDA], [CUDA], "the CPU"),
    ],
)
def test_auto_takes_an_installed_provider_and_says_when_it_cannot(
    build, stored, caplog, has, unloadable, title
):
    build.has, build.unloadable = has, unloadable
    assert f" on {title}" in Predictor(stored.onnx).device
    assert ("does not run on CUDA" in caplog.text) == bool(unloadable)


def test_a_named_provider_never_gives_way_to_the_cpu(build, stored, photo):
    build.has, build.unloadable = [TENSORRT, CUDA], [TENSORRT, CUDA]
    for device, cause in {
        "cuda": "cannot start CUDA",
        "tensorrt": "install TensorRT libraries",
        "directml": "pip install onnxruntime-directml",
        "xpu": "directml.*format=openvino",
        "tensort": "Did you mean tensorrt",
    }.items():
        with pytest.raises(UserError, match=cause):
            Predictor(stored.onnx, device=device)
    build.unloadable, build.fails_to_run = [], True
    with pytest.raises(UserError, match=r"CUDA.* has failed: out of memory"):
        Predictor(stored.onnx, device="cuda").predict(photo)


@pytest.mark.skipif(
    not hasattr(RealSession, "get_provider_graph_assignment_info")
    or "AzureExecutionProvider" not in onnxruntime.get_available_providers(),
    reason="needs a recent CPU build of ONNX Runtime",
)
def test_a_real_provider_that_takes_no_node_is_refused(stored):
    """The CPU build has one such provider, which has no kernels and does nothing here."""
    idle = replace(onnx_providers.MIGRAPHX, runtime_name="AzureExecutionProvider")
    with pytest.raises(UserError, match="can run no part"):
        onnx_sessions.provider_session(stored.onnx, idle, fp16=False)


def test_a_build_that_another_has_overwritten_is_named(build, stored, monkeypatch, caplog):
    (about := stored.onnx.parent / "site/onnxruntime_gpu-1.22.0.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.22.0\n", "utf-8")
    monkeypatch.syspath_prepend(about.parent)
    assert "on the CPU" in Predictor(stored.onnx).device
    assert "has been installed over onnxruntime-gpu" in caplog.text


def test_the_cure_for_a_missing_tool_keeps_the_installed_runtime(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: name == "onnxruntime" or None)
    with pytest.raises(UserError, match=r'"anydet\[export-tools\]"'):
        extras.require_for_exports("Exporting", "onnx", "onnxruntime")


@pytest.mark.parametrize("name", ["tensorrt", "migraphx"])
def test_fp16_of_a_whole_graph_is_for_classifiers(build, stored, name):
    build.has = [TENSORRT, CUDA, MIGRAPHX]
    with pytest.raises(UserError, match="need float32"):
        Predictor(stored.onnx, device=name, precision="fp16")
    predictor = Predictor(as_classifier(stored.onnx), device=name, precision="fp16")
    assert predictor.device.endswith("fp16") and predictor._engine._session.error
    with pytest.raises(UserError, match="does not run in fp16 on CUDA"):
        Predictor(stored.onnx, device="cuda", precision="fp16")


def test_an_fp16_export_is_not_rounded_further_by_its_provider(build, stored):
    about = (graph := onnx.load(stored.onnx)).metadata_props[0]
    about.value = json.dumps(json.loads(about.value) | {"weights": "fp16"})
    onnx.save(graph, stored.onnx)
    build.has = [TENSORRT, CUDA]
    for precision in (None, "fp16"):
        predictor = Predictor(stored.onnx, device="tensorrt", precision=precision)
        assert predictor.device.endswith("fp16") and not predictor._engine._session.error


def test_the_commands_take_a_provider_and_name_it(cli, build, exports, photo):
    build.has, model = [CUDA, DIRECTML], exports["onnx"].model
    assert "on DirectML" in cli.predict(model, photo, "onnx_provider=directml").text
    run = cli.run("evaluate", [f"checkpoint={model}"], "accelerator=cuda report=false")
    assert "on CUDA" in cli.tracked(run).data.tags["device"]
    both = "accelerator=cuda onnx_provider=directml"
    assert "Drop one" in cli.refused("evaluate", [f"checkpoint={model}"], both)
    other = [f"checkpoint={exports['openvino'].model}"]
    assert "for a model.onnx" in cli.refused("evaluate", other, "onnx_provider=cuda")


def test_the_self_check_runs_on_the_provider(cli, build, trained, exports, monkeypatch):
    monkeypatch.setattr(tracing, "trace", lambda *_: onnx.load(exports["onnx"].model))
    build.has, keys = [TENSORRT, CUDA], "data.batch_size=2 data.canvas=[96,96]"
    report = cli.export(trained, keys, "onnx_provider=tensorrt").read("export.json")
    assert report["verdict"] == "passed" and "on TensorRT" in report["fp32"]["device"]
    build.error, checkpoint = 0.05, [f"checkpoint={trained.path('best')}"]
    assert "on CUDA, fp32, the export does not match" in cli.refused("export", checkpoint, keys)


@pytest.mark.parametrize("device", ["NPU", "npu.1", "AUTO:NPU,CPU", "HETERO:GPU,NPU", "MULTI:NPU"])
def test_a_detector_is_refused_on_an_npu_with_the_cause(stored, device):
    with pytest.raises(UserError, match=r"NPU cannot run.*fp16.*static shapes"):
        Predictor(stored.xml, device=device, precision="fp16")


def test_openvino_is_not_left_to_choose_an_npu(stored):
    for device in ("AUTO", "AUTO:-NPU"):
        with pytest.raises(UserError, match=f"no device {device} "):
            Predictor(stored.xml, device=device)
    with pytest.raises(UserError, match=r"no device NPU\.7"):  # a classifier gets as far as that
        Predictor(as_classifier(stored.xml), device="NPU.7")


@pytest.mark.slow
@pytest.mark.skipif(
    CUDA not in onnxruntime.get_available_providers(), reason="needs onnxruntime-gpu"
)
def test_the_real_gpu_build_without_a_gpu_is_refused(stored, photo):
    line = [sys.executable, "-m", "anydet", "predict", f"checkpoint={stored.onnx}"]
    line += [f"source={photo}", "accelerator=cuda"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    done = subprocess.run(line, cwd=photo.parent, env=hidden, capture_output=True, encoding="utf-8")
    assert done.returncode == 1 and "Error: ONNX Runtime cannot start CUDA" in done.stderr
