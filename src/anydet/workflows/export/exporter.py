"""Writing a model in each precision that was asked for, and checking each."""

import importlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.deploy.export.comparison import Comparison, compare
from anydet.deploy.export.runtime_files import add_runtime
from anydet.deploy.opening import open_export
from anydet.workflows.export.reference import Reference
from anydet.workflows.export.settings import ExportJob
from anydet.workflows.export.validation import Validated, sample_of, validated
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.engine import Engine
from anydet_runtime.errors import UserError
from anydet_runtime.predict.fitting import inputs_for


def _describe(result: Comparison, description: Description) -> str:
    things = "detections" if description.detects else "images"
    weights = description.weights
    verdict = "judged by its score" if weights == "int8" else result.verdict(weights)
    parts = [f"{verdict}: {result.compared} {things} compared{' with grain' * result.grain}"]
    if result.unpaired:
        parts.append(f"{result.unpaired} on one side only")
    if gaps := ", ".join(f"{name} {value:.1e}" for name, value in result.largest.items()):
        parts.append(f"largest differences: {gaps}")
    return "; ".join(parts)


def _side_by_side(forms: Mapping[str, Validated]) -> dict[str, str]:
    """A line for each score and for the count, with its value in each form of the model."""
    lines = defaultdict(list)
    for name, form in forms.items():
        place = "in the checkpoint" if name == "checkpoint" else f"in {name}"
        for score, value in form.scores.items():
            lines[score].append(f"{value:.4f} {place}")
        if form.objects is not None:
            lines["Count"].append(f"{form.objects:,} {place}")
    return {name: ", ".join(values) for name, values in lines.items()}


@dataclass
class Exporter:
    """Writes each form of the model, and checks it beside the checkpoint."""

    job: ExportJob
    reference: Reference
    images: Mapping[str, Image.Image]
    display: Display
    report: dict[str, Any]  # the content of export.json

    def __post_init__(self) -> None:
        self.writer = importlib.import_module(f"anydet.deploy.export.{self.job.format}_file")

    def build(self, dataset: Dataset | None, scratch: Path) -> Path:
        """Return the folder of the files to deliver. Float32 is proved first in every case."""
        from anydet.deploy.export.tracing import trace

        job, reference, description = self.job, self.reference, self.reference.description
        traced = trace(reference.model, description, job.fixed_shapes, reference.own_canvases)
        graph = self.writer.convert(traced)
        engines: dict[str, Engine] = {"checkpoint": reference.checkpoint}
        engines["fp32"] = self._save_and_check(graph, description, scratch)
        if job.fp16:
            size = description.batch_size
            batches = (inputs_for([image] * size, description) for image in self.images.values())
            graph = self.writer.halved(graph, batches)
            description = replace(description, weights="fp16")
            engines["fp16"] = self._save_and_check(graph, description, scratch)
        if job.int8:
            from anydet.deploy.export.quantization import quantize

            assert dataset
            train, description = dataset.splits["train"], replace(description, weights="int8")
            count = min(len(train), job.calibration_images)
            self.display.say(f"\nCalibrating on {count} training images.")
            graph = quantize(graph, self.writer.geometry(graph), train, description, count)
            engines["int8"] = self._save_and_check(graph, description, scratch)
        if dataset:
            self._validate(engines, dataset)
        add_runtime(scratch / description.weights / self.writer.FILE_NAME, description)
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

    def _validate(self, engines: Mapping[str, Engine], dataset: Dataset) -> None:
        """Show each form's scores and count beside the checkpoint's, and refuse a clear loss."""
        scored = dataset if self.job.int8 else sample_of(dataset)
        forms = {name: validated(engine, scored, self.display) for name, engine in engines.items()}
        for name, form in forms.items():
            prefix = "val" if scored is dataset else "val_sample"
            self.report[name] = self.report.get(name, {}) | form.report(prefix)
        self.display.say()
        images = {"Validation": f"{len(scored.splits['val']):,} images"}
        self.display.fields(images | _side_by_side(forms))
        checkpoint, exact = forms["checkpoint"], forms["fp32"]
        if self.reference.chose_canvas and not checkpoint.counts_like(exact):
            self.report["verdict"] = self.report["fp32"]["verdict"] = "mismatch"
            raise UserError(
                f"The export counts {exact.objects:,} objects, and its checkpoint "
                f"{checkpoint.objects:,}: this model is sensitive to the padding around an image.\n"
                "No model was written. Give data.canvas=[H,W] in the shape of your images."
            )
        if "int8" in forms:
            self._weigh_int8(exact.scores, forms["int8"].scores)

    def _weigh_int8(self, old: dict[str, float], new: dict[str, float]) -> None:
        if not any(old.values()):  # a score of 0 cannot drop
            self.report["verdict"] = self.report["int8"]["verdict"] = "unverified"
        drop, name = max((old[name] - new[name], name) for name in old)
        if drop > self.job.int8_max_drop:
            self.report["verdict"] = self.report["int8"]["verdict"] = "mismatch"
            raise UserError(
                f"INT8 lowers {name} by {drop:.4f}, and int8_max_drop={self.job.int8_max_drop}.\n"
                "No model was written. Raise that limit or calibration_images, or drop int8=true."
            )
