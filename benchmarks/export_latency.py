"""Latency per image of the exported R50-FPN detectors, interleaved with eager torchvision.

python benchmarks/export_latency.py DATA/coco

All sides have the same weights, image, score threshold and limit of 100 detections, and end with
full-size masks. The heads are untrained, and scaled so that about 500 candidates pass.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import torch
from table.detectors import CLASSES, coco_batch, own_model, peer_model

from anydet.batches.arrays import as_inputs
from anydet.datasets.settings import DataSettings
from anydet.deploy.export import onnx_file, openvino_file
from anydet.deploy.export.quantization import quantize
from anydet.deploy.export.tracing import trace
from anydet.deploy.opening import open_export
from anydet.hardware.backends.cpu import Cpu
from anydet.structures import DetectionBatch
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.engine import Engine
from anydet_runtime.predict.prediction import Prediction
from anydet_runtime.structures import LabelMap

CANDIDATES = 500


@torch.no_grad()
def make_lively(peer: torch.nn.Module, image: torch.Tensor) -> None:
    two_stage = hasattr(peer, "roi_heads")
    layer = (
        peer.roi_heads.box_predictor.cls_score
        if two_stage
        else peer.head.classification_head.cls_logits
    )
    layer.bias.zero_()
    seen = []
    with layer.register_forward_hook(lambda _, inputs, output: seen.append(output)):
        peer([image])
    spread = torch.cat([logits.flatten() for logits in seen]).std() / 2
    layer.weight /= spread
    if two_stage:  # the background's logit at which each class's score would be 0.05
        odds = (seen[0][:, 1:] / spread).exp()
        needed = (odds * 20 - odds.sum(1, keepdim=True)).clamp(min=1e-9).log()
        layer.weight[0], layer.bias[0] = 0, needed.flatten().topk(CANDIDATES).values[-1]
    else:
        logits = torch.cat([level.flatten() for level in seen]) / spread
        layer.bias += torch.tensor(0.05).logit() - logits.topk(CANDIDATES).values[-1]
        layer.bias[:: CLASSES + 1] = -100  # the row that anydet takes for the background


def runner(engine: Engine, batch: DetectionBatch) -> Callable[[], int]:
    def run() -> int:
        found = engine.predict(as_inputs(batch))[0].without_padding()
        prediction = Prediction(found, tuple(batch.sizes[0].tolist()), engine.description.classes)
        return len(prediction if (masks := prediction.masks) is None else masks)

    return run


def peer_runner(peer: torch.nn.Module, image: torch.Tensor) -> Callable[[], int]:
    @torch.inference_mode()
    def run() -> int:
        getattr(peer, "roi_heads", peer).detections_per_img = 100
        return len(peer([image])[0]["boxes"])

    return run


def compare(
    architecture: str, root: Path, canvas: tuple[int, int], rounds: int, folder: Path
) -> None:
    torch.manual_seed(0)
    index, pair = coco_batch(root, canvas)
    batch = DetectionBatch(*(field[:1] for field in pair[:3]))
    image = batch.images[0, :, : batch.sizes[0, 0], : batch.sizes[0, 1]] / 255
    make_lively(peer := peer_model(architecture).eval(), image)
    model = own_model(architecture, peer).eval()
    classes = LabelMap(tuple(map(str, range(CLASSES))), tuple(range(CLASSES)))
    data = DataSettings(min_size=canvas[0], canvas=canvas, batch_size=1)
    description = Description(model.task, classes, asdict(data), 100, 0.05)

    traced = trace(model, description)
    onnx_file.save(traced, description, folder / "model.onnx")
    openvino_file.save(graph := openvino_file.convert(traced), description, folder / "a.xml")
    graph = quantize(graph, openvino_file.geometry(graph), index, description, 4)
    openvino_file.save(graph, replace(description, weights="int8"), folder / "int8.xml")
    sides = {
        "torchvision": peer_runner(peer, image),
        "ONNX Runtime": runner(open_export(folder / "model.onnx"), batch),
        "OpenVINO fp32": runner(open_export(folder / "a.xml"), batch),
        "OpenVINO int8": runner(open_export(folder / "int8.xml"), batch),
    }
    if Cpu().runs_natively("bf16", 0):
        sides["OpenVINO bf16"] = runner(open_export(folder / "a.xml", precision="bf16"), batch)

    counts = {name: run() for name, run in sides.items()}  # which also warms up
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, run in sides.items():
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    print(f"{architecture}, one image on {canvas[0]} x {canvas[1]}")
    for name, own in times.items():
        ratios = sorted(a / b for a, b in zip(times["torchvision"], own, strict=True))
        print(
            f"  {name:<15}{statistics.median(own):5.2f} s  {statistics.median(ratios):.2f}x "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f})  {counts[name]} detections"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="COCO 2017, or a part of it")
    parser.add_argument("--models", nargs="+", default=["maskrcnn", "retinanet"])
    parser.add_argument("--canvas", type=int, nargs=2, default=(512, 672))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(f"{Cpu().describe(0)}, torch {torch.__version__}")
    for architecture in options.models:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            compare(architecture, options.root, tuple(options.canvas), options.rounds, Path(folder))


if __name__ == "__main__":
    main()
