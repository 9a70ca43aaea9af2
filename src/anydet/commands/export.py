"""`anydet export`. The files stay in a scratch folder until they have been checked."""

import importlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from rich.console import Console

from anydet.commands.console import describe_classes, make_console, print_fields, print_notes
from anydet.commands.export_job import (
    ExportJob,
    checkpoint_to_export,
    parse_export_job,
    reachable_data,
)
from anydet.commands.outputs import check_output_dir, create_output_dir, write_json
from anydet.data.dataset import Dataset
from anydet.data.loaders import Loaders
from anydet.deploy.check_images import check_images
from anydet.deploy.checkpoint_engine import CheckpointEngine
from anydet.deploy.comparison import Comparison, compare
from anydet.deploy.description import Description
from anydet.deploy.engine import Engine
from anydet.deploy.opening import open_export
from anydet.deploy.scoring import score_engine
from anydet.errors import UserError
from anydet.evaluation.evaluators import make_evaluator
from anydet.meter import Meter
from anydet.models.convolution import bake_convs

_UNVERIFIED = (
    "This export is NOT verified: no detections were compared, or for INT8 none was right. Train "
    "for longer, or export with real images (data.root=) or a lower score_threshold."
)


def _describe(result: Comparison, description: Description) -> str:
    things = "images" if description.task == "classes" else "detections"
    verdict = (
        "judged by its score"
        if description.weights == "int8"
        else result.verdict(description.weights)
    )
    parts = [f"{verdict}: {result.compared} {things} compared"]
    parts += [f"{result.unpaired} on one side only"] * bool(result.unpaired)
    gaps = ", ".join(f"{name} {value:.1e}" for name, value in result.largest.items())
    return "; ".join(parts + [f"largest differences: {gaps}"] * bool(gaps))


@dataclass
class _Export:
    job: ExportJob
    reference: CheckpointEngine
    images: Mapping[str, Image.Image]
    console: Console
    report: dict[str, Any]  # the content of export.json

    def __post_init__(self) -> None:
        self.format = importlib.import_module(f"anydet.deploy.{self.job.format}_format")

    def save_and_check(self, graph: Any, description: Description, scratch: Path) -> Engine:
        path, weights = scratch / description.weights / self.format.FILE_NAME, description.weights
        path.parent.mkdir()
        self.format.save(graph, description, path)
        engine = open_export(path, self.job.onnx_provider or "auto")
        result = compare(self.reference, engine, self.images)
        size = sum(file.stat().st_size for file in path.parent.iterdir())
        self.report[weights] = {**result.report(weights), "bytes": size, "device": engine.device}
        self.report["verdict"] = result.verdict(weights)
        own, theirs = result.milliseconds["export"], result.milliseconds["pytorch"]
        speed = f"{own:.0f} ms an image in {engine.device}; {theirs:.0f} ms in PyTorch"
        self.console.print()
        lines = {"Check": _describe(result, description), "Latency": speed}
        print_fields(self.console, {"Weights": f"{weights}, {size / 1e6:.1f} MB", **lines})
        if faults := result.faults(weights):
            raise UserError(
                f"In {engine.device}, the export does not match PyTorch: {'; '.join(faults)}.\n"
                "No model was written. Try the other format=, another onnx_provider=, or other "
                "versions of the runtime and torch."
            )
        return engine

    def _scores(self, engine: Engine, dataset: Dataset) -> dict[str, float]:
        own = engine.description
        evaluator = make_evaluator(dataset.splits["val"], own.task, own.max_detections, "hotcoco")
        with Meter(self.console, f"scoring {own.weights}") as meter:
            scores = score_engine(engine, evaluator, Loaders(own.data, False), meter.advance_to)
        return {k: scores[k] or 0.0 for k in ("bbox/AP", "segm/AP", "top1") if k in scores}

    def weigh_int8(self, before: Engine, after: Engine, dataset: Dataset) -> None:
        old, new = self._scores(before, dataset), self._scores(after, dataset)
        for weights, scores in (("fp32", old), ("int8", new)):
            self.report[weights] |= {f"val/{name}": value for name, value in scores.items()}
        changes = {name: f"{old[name]:.4f} in fp32, {new[name]:.4f} in int8" for name in old}
        print_fields(self.console, changes)
        if not any(old.values()):  # a score of 0 cannot drop
            self.report["verdict"] = self.report["int8"]["verdict"] = "unverified"
        drop, name = max((old[name] - new[name], name) for name in old)
        if drop > self.job.int8_max_drop:
            self.report["verdict"] = self.report["int8"]["verdict"] = "mismatch"
            raise UserError(
                f"INT8 lowers {name} by {drop:.4f}, and int8_max_drop={self.job.int8_max_drop}.\n"
                "No model was written. Raise that limit or calibration_images, or drop int8=true."
            )

    def build(self, dataset: Dataset | None, scratch: Path) -> Path:
        """Return the folder of the files to deliver. Float32 is proved first in every case."""
        from anydet.deploy.tracing import trace

        job, description = self.job, self.reference.description
        graph = self.format.convert(trace(self.reference.model, description, job.fixed_shapes))
        exact = self.save_and_check(graph, description, scratch)
        if job.fp16:
            self.format.halve_weights(graph)
            description = replace(description, weights="fp16")
            self.save_and_check(graph, description, scratch)
        if job.int8:
            from anydet.deploy.quantization import quantize

            assert dataset
            train, description = dataset.splits["train"], replace(description, weights="int8")
            count = min(len(train), job.calibration_images)
            self.console.print(f"\nCalibrating on {count} training images.")
            graph = quantize(graph, self.format.geometry(graph), train, description, count)
            self.weigh_int8(exact, self.save_and_check(graph, description, scratch), dataset)
        return scratch / description.weights


def run(config: dict[str, Any]) -> None:
    job, console = parse_export_job(config), make_console()
    reference = CheckpointEngine(checkpoint_to_export(job), "cpu", "fp32")
    bake_convs(reference.model)
    description, data = reference.description, reference.description.data
    check_output_dir(job.output_dir, data.places)
    dataset, notes = reachable_data(job, description)
    images = check_images(dataset.splits["val"] if dataset else None, data)
    height, width = (
        data.canvas if data.canvas and description.task != "classes" else [data.image_size] * 2
    )
    print_fields(
        console,
        {
            "Model": job.checkpoint,
            "Classes": describe_classes(description.classes.names),
            "Input": f"uint8 [{data.batch_size}, {height}, {width}, 3], RGB",
        },
    )
    print_notes(console, notes)
    folder = create_output_dir(config, "export")
    report = {"verdict": "mismatch", "real_images": bool(dataset and data.format != "synthetic")}
    export = _Export(job, reference, images, console, report)
    with tempfile.TemporaryDirectory(
        prefix=".unchecked", dir=folder, ignore_cleanup_errors=True
    ) as scratch:
        try:
            # The weights first, so that a model.xml never stands without them.
            for file in sorted(export.build(dataset, Path(scratch)).iterdir()):
                file.replace(folder / file.name)
        except BaseException:
            report["verdict"] = "mismatch" if report["verdict"] == "mismatch" else "unfinished"
            raise
        finally:
            write_json(folder / "export.json", report)
    console.print()
    if report["verdict"] == "unverified":
        print_notes(console, [_UNVERIFIED])
    print_fields(console, {"Export": folder / export.format.FILE_NAME})
