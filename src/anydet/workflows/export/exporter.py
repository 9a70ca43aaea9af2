"""Writing a model in each precision that was asked for, and checking each."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from anydet.data.dataset import Dataset
from anydet.deploy.export.comparison import Comparison, compare
from anydet.deploy.runtime.checkpoint_engine import CheckpointEngine
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.engine import Engine
from anydet.deploy.runtime.opening import open_export
from anydet.display import Display
from anydet.errors import UserError
from anydet.workflows.export.settings import ExportJob
from anydet.workflows.scoring import run_engine


def _describe(result: Comparison, description: Description) -> str:
    things = "detections" if description.task.has_boxes else "images"
    weights = description.weights
    verdict = "judged by its score" if weights == "int8" else result.verdict(weights)
    parts = [f"{verdict}: {result.compared} {things} compared{' with grain' * result.grain}"]
    if result.unpaired:
        parts.append(f"{result.unpaired} on one side only")
    if gaps := ", ".join(f"{name} {value:.1e}" for name, value in result.largest.items()):
        parts.append(f"largest differences: {gaps}")
    return "; ".join(parts)


@dataclass
class Exporter:
    """Writes each form of the model, and checks it beside the checkpoint."""

    job: ExportJob
    reference: CheckpointEngine
    images: Mapping[str, Image.Image]
    display: Display
    report: dict[str, Any]  # the content of export.json

    def __post_init__(self) -> None:
        self.writer = importlib.import_module(f"anydet.deploy.export.{self.job.format}_file")

    def build(self, dataset: Dataset | None, scratch: Path) -> Path:
        """Return the folder of the files to deliver. Float32 is proved first in every case."""
        from anydet.deploy.export.tracing import trace

        job, description = self.job, self.reference.description
        graph = self.writer.convert(trace(self.reference.model, description, job.fixed_shapes))
        exact = self._save_and_check(graph, description, scratch)
        if job.fp16:
            self.writer.halve_weights(graph)
            description = replace(description, weights="fp16")
            self._save_and_check(graph, description, scratch)
        if job.int8:
            from anydet.deploy.export.quantization import quantize

            assert dataset
            train, description = dataset.splits["train"], replace(description, weights="int8")
            count = min(len(train), job.calibration_images)
            self.display.say(f"\nCalibrating on {count} training images.")
            graph = quantize(graph, self.writer.geometry(graph), train, description, count)
            self._weigh_int8(exact, self._save_and_check(graph, description, scratch), dataset)
        return scratch / description.weights

    def _save_and_check(self, graph: Any, description: Description, scratch: Path) -> Engine:
        path, weights = scratch / description.weights / self.writer.FILE_NAME, description.weights
        path.parent.mkdir()
        self.writer.save(graph, description, path)
        self.engine = engine = open_export(path, self.job.onnx_provider or "auto")
        result = compare(self.reference, engine, self.images)
        size = sum(file.stat().st_size for file in path.parent.iterdir())
        self.report[weights] = {**result.report(weights), "bytes": size, "device": engine.device}
        self.report["verdict"] = result.verdict(weights)
        own, theirs = result.milliseconds["export"], result.milliseconds["pytorch"]
        speed = f"{own:.0f} ms an image in {engine.device}; {theirs:.0f} ms in PyTorch"
        self.display.say()
        lines = {"Check": _describe(result, description), "Latency": speed}
        self.display.fields({"Weights": f"{weights}, {size / 1e6:.1f} MB", **lines})
        if faults := result.faults(weights):
            raise UserError(
                f"In {engine.device}, the export does not match PyTorch: {'; '.join(faults)}.\n"
                "No model was written. Try the other format=, another onnx_provider=, or other "
                "versions of the runtime and torch."
            )
        return engine

    def scores(self, engine: Engine, dataset: Dataset) -> dict[str, float]:
        """The main scores of an export on the validation set."""
        module = run_engine(engine, dataset, "val", self.display)
        return {name: module.scores[f"val/{name}"] or 0.0 for name in module.evaluator.main_scores}

    def _weigh_int8(self, before: Engine, after: Engine, dataset: Dataset) -> None:
        old, new = self.scores(before, dataset), self.scores(after, dataset)
        for weights, scores in (("fp32", old), ("int8", new)):
            self.report[weights] |= {f"val/{name}": value for name, value in scores.items()}
        self.display.fields({k: f"{old[k]:.4f} in fp32, {new[k]:.4f} in int8" for k in old})
        if not any(old.values()):  # a score of 0 cannot drop
            self.report["verdict"] = self.report["int8"]["verdict"] = "unverified"
        drop, name = max((old[name] - new[name], name) for name in old)
        if drop > self.job.int8_max_drop:
            self.report["verdict"] = self.report["int8"]["verdict"] = "mismatch"
            raise UserError(
                f"INT8 lowers {name} by {drop:.4f}, and int8_max_drop={self.job.int8_max_drop}.\n"
                "No model was written. Raise that limit or calibration_images, or drop int8=true."
            )
