"""`anydet evaluate`: score a checkpoint, torchvision's weights, or a COCO results file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from rich.console import Console

from anydet.commands.console import (
    describe_classes,
    make_console,
    print_fields,
    print_notes,
    print_scores,
)
from anydet.commands.jobs import Job, detection_limit, make_evaluator, settle_data
from anydet.commands.outputs import check_output_dir, create_output_dir, write_config, write_json
from anydet.data.dataset import Dataset, load_dataset, match_to_model
from anydet.data.loaders import Loaders
from anydet.data.settings import SPLITS, DataSettings
from anydet.errors import UserError, first_few
from anydet.evaluation.coco_results import read_results
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluators import DetectionEvaluator, Evaluator
from anydet.hardware.selection import Hardware, select_hardware
from anydet.models.base import Model, ModelSettings
from anydet.models.build import describe_architecture
from anydet.settings import parse_settings
from anydet.structures import LabelMap
from anydet.tracking.provenance import provenance
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import how_to_open, open_experiment, resolve_uri
from anydet.training.checkpoints import load_checkpoint, parse_model_settings
from anydet.training.initial_weights import initial_model, read_stored_weights
from anydet.training.progress import ValidationProgress
from anydet.training.timeline import TrainerSettings
from anydet.training.trainers import build_trainer, quieten_lightning
from anydet.training.validator import Validator


@dataclass(frozen=True, kw_only=True)
class EvaluateJob(Job):
    checkpoint: str | None
    predictions: str | None
    split: Literal["val", "test"]
    max_detections: int | None
    score_threshold: float | None
    trainer: TrainerSettings


def _overlay(base: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in values.items():
        if isinstance(value, dict):
            merged[key] = _overlay(base.get(key) or {}, value)
        elif value is not None:
            merged[key] = value
    return merged


def data_for(given: dict[str, Any], trained_on: DataSettings | None) -> dict[str, Any]:
    """What the user leaves unset is as in training, so sizes and held-out images stay the same."""
    base = asdict(trained_on) if trained_on else {}
    named = [split for split in SPLITS if any((given.get(split) or {}).values())]
    if given.get("root") or given.get("format") or (named and base.get("format") == "synthetic"):
        base = {k: v for k, v in base.items() if k not in ("root", "format", *SPLITS)}
    return _overlay({k: v for k, v in base.items() if k not in (*named, "num_workers")}, given)


def _with_limits(model: ModelSettings, job: EvaluateJob) -> ModelSettings:
    limits = {"max_detections": job.max_detections, "score_threshold": job.score_threshold}
    return parse_model_settings(_overlay(asdict(model), limits))


def _from_checkpoint(job: EvaluateJob, data: dict[str, Any]) -> tuple[Model, LabelMap, Dataset]:
    assert job.checkpoint
    checkpoint = load_checkpoint(Path(job.checkpoint).expanduser())
    task = describe_architecture(checkpoint.model.architecture)[1]
    settings = settle_data(data_for(data, checkpoint.data), task)
    limited = _with_limits(checkpoint.model, job)
    model = replace(checkpoint, model=limited, data=settings).build_model(job.fixed_shapes)
    return model, checkpoint.classes, load_dataset(settings, task, (job.split,))


def _from_weights(
    job: EvaluateJob, data: dict[str, Any], values: dict[str, Any]
) -> tuple[Model, LabelMap, Dataset]:
    settings = _with_limits(parse_model_settings(values), job)
    task = describe_architecture(settings.architecture)[1]
    dataset = load_dataset(settle_data(data_for(data, None), task), task, (job.split,))
    stored = read_stored_weights(settings)
    assert stored
    classes = stored.classes or dataset.splits[job.split].classes
    settings = settings.with_norms(1, stored.settings)
    size = dataset.settings.image_size
    model, report = initial_model(settings, classes, stored, size, job.fixed_shapes)
    if report and report.not_loaded:
        raise UserError(
            f"{stored.path} has no fitting weights for {first_few(report.not_loaded)}. Choose the "
            f"model= that it was trained as, and data with its {stored.class_count} classes."
        )
    return model.eval(), classes, dataset


def _score_model(
    job: EvaluateJob, hardware: Hardware, model: Model, dataset: Dataset, console: Console
) -> tuple[Evaluator, Scores]:
    index = dataset.splits[job.split]
    evaluator = make_evaluator(index, model.task, detection_limit(model.settings), job.scorer)
    validator = Validator(model, evaluator, job.split)
    callbacks = [ValidationProgress(console)] if job.trainer.enable_progress_bar else []
    trainer = build_trainer(hardware, job.trainer, callbacks=callbacks)
    on_accelerator = hardware.backend.device_type != "cpu"
    loaders = Loaders(dataset.settings, False, job.fixed_shapes, on_accelerator)
    trainer.validate(validator, loaders.evaluation(index), verbose=False)
    return evaluator, validator.scores


def _score_file(job: EvaluateJob, dataset: Dataset) -> tuple[Evaluator, Scores]:
    assert job.predictions
    index = dataset.splits[job.split]
    results = read_results(
        Path(job.predictions).expanduser(), index, bool(dataset.settings.classes)
    )
    masks = any("segmentation" in result for result in results)
    evaluator = DetectionEvaluator(index, masks, job.max_detections or 100, job.scorer)
    evaluator.add_results(results)
    return evaluator, {f"{job.split}/{name}": value for name, value in evaluator.score().items()}


def run(config: dict[str, Any]) -> float | None:
    """Return the headline score."""
    quieten_lightning()
    sections = {key: config.get(key) or {} for key in ("data", "model")}
    job = parse_settings(EvaluateJob, {k: v for k, v in config.items() if k not in sections})
    sources = [job.checkpoint, job.predictions, sections["model"].get("weights")]
    if sum(map(bool, sources)) != 1 or (sections["model"] and not sources[2]):
        raise UserError(
            "Name one thing to score: checkpoint=FILE, predictions=FILE, or a model= with its "
            "model.weights=. A checkpoint needs no model=."
        )
    check_output_dir(job.output_dir, [sections["data"].get("root")])
    console, hardware = make_console(), None
    header: dict[str, object] = {"Scoring": next(filter(None, sources))}
    if job.predictions:
        settings = settle_data(data_for(sections["data"], None), "boxes")
        dataset = load_dataset(settings, "boxes", (job.split,), with_images=False)
    else:
        hardware = select_hardware(job.accelerator, job.precision, job.trainer.devices)
        header |= {"Device": hardware.describe(), "Precision": hardware.precision}
        if job.checkpoint:
            model, classes, dataset = _from_checkpoint(job, sections["data"])
        else:
            model, classes, dataset = _from_weights(job, sections["data"], sections["model"])
        match_to_model(dataset, model.task, classes, detection_limit(model.settings))
    index = dataset.splits[job.split]
    open_experiment(resolve_uri(job.tracking.uri), job.tracking.experiment)
    header["Classes"] = describe_classes(index.classes.names)
    header["Images"] = f"{len(index):,} {job.split}{' (held out)' * dataset.held_out}"
    print_fields(console, header)
    print_notes(console, [*(hardware.notices if hardware else []), *dataset.findings])
    if hardware:
        evaluator, scores = _score_model(job, hardware, model, dataset, console)
    else:
        evaluator, scores = _score_file(job, dataset)

    folder = create_output_dir(job.output_dir, "evaluate")
    config = config | {"data": asdict(dataset.settings), "output_dir": str(folder)}
    with TrackedRun(job.tracking, folder.name, provenance("evaluate", hardware)) as tracked:
        tracked.log_hyperparams(config)
        tracked.log_metrics({name: value for name, value in scores.items() if value is not None})
        tracked.log_file(write_config(folder, config))
        tracked.log_file(write_json(folder / "metrics.json", scores))
        if hardware:
            write_json(folder / "predictions.json", evaluator.predictions(), indent=None)
        evaluator.write_report(folder / "report")
        for path in sorted(folder.glob("report/*")):
            tracked.log_file(path, "report")
    print_scores(console, scores, job.split)
    print_notes(console, evaluator.remarks())
    print_fields(console, {"Outputs": folder, "MLflow": how_to_open(tracked.uri)})
    return scores.get(f"{job.split}/{evaluator.headline}")
