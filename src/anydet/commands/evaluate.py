"""`anydet evaluate`: score a checkpoint, torchvision's weights, or a COCO results file."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rich.console import Console

from anydet.bounds import positive
from anydet.commands.console import (
    describe_classes,
    make_console,
    print_fields,
    print_notes,
    print_scores,
    tidy_library_output,
)
from anydet.commands.jobs import (
    Job,
    detection_limit,
    fit_to_device,
    make_evaluator,
    make_loaders,
    open_destinations,
    settle_data,
)
from anydet.commands.outputs import check_output_dir, write_config, write_json
from anydet.data.dataset import Dataset, load_dataset, match_to_model
from anydet.data.settings import SPLITS, DataSettings
from anydet.errors import UserError, first_few
from anydet.evaluation.coco_results import read_results
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluators import DetectionEvaluator, Evaluator
from anydet.hardware import ipex
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware
from anydet.models.base import Model, ModelSettings
from anydet.models.build import describe_architecture
from anydet.settings import parse_settings
from anydet.structures import LabelMap
from anydet.tracking.provenance import provenance
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import how_to_open
from anydet.training.checkpoints import load_checkpoint, parse_model_settings
from anydet.training.initial_weights import initial_model, read_stored_weights
from anydet.training.progress import ValidationProgress
from anydet.training.trainers import build_trainer, interruptible, quieten_lightning
from anydet.training.validator import Validator


@dataclass(frozen=True, kw_only=True)
class EvaluateJob(Job):
    checkpoint: str | None
    predictions: str | None
    split: Literal["val", "test"]
    max_detections: int | None = positive(None)
    score_threshold: float | None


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
    size = given.get("min_size")
    if trained_on and isinstance(size, int) and size != trained_on.min_size:
        # The stored limits would otherwise hold the images at their old size.
        base["max_size"] = round(trained_on.long_side * size / trained_on.min_size)
        base["canvas"] = None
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


def _print_header(
    console: Console, job: EvaluateJob, dataset: Dataset, scored: object, hardware: Hardware | None
) -> None:
    index, header = dataset.splits[job.split], {"Scoring": scored}
    if hardware:
        header |= {"Device": hardware.describe(), "Precision": hardware.precision}
    header["Classes"] = describe_classes(index.classes.names)
    header["Images"] = f"{len(index):,} {job.split}{' (held out)' * dataset.held_out}"
    print_fields(console, header)
    print_notes(console, [*(hardware.notices if hardware else []), *dataset.findings])


def _record(
    job: EvaluateJob,
    config: dict[str, Any],
    folder: Path,
    evaluator: Evaluator,
    scores: Scores,
    hardware: Hardware | None,
) -> None:
    config = config | {"output_dir": str(folder)}
    with TrackedRun(job.tracking, folder.name, provenance("evaluate", hardware)) as tracked:
        tracked.log_hyperparams(config)
        tracked.log_metrics(scores)
        tracked.log_file(write_config(folder, config))
        tracked.log_file(write_json(folder / "metrics.json", scores))
        if not job.predictions:
            write_json(folder / "predictions.json", evaluator.predictions(), indent=None)
        if evaluator.outputs:
            evaluator.write_report(folder / "report")
            tracked.log_folder(folder / "report")
    console = make_console()
    print_scores(console, scores, job.split)
    print_notes(console, evaluator.remarks())
    print_fields(console, {"Outputs": folder, "MLflow": how_to_open(tracked.uri)})


@interruptible()
def _score_model(job: EvaluateJob, config: dict[str, Any], hardware: Hardware) -> float | None:
    """The work of one rank."""
    tidy_library_output()
    quieten_lightning()
    ranks = hardware.backend.ranks()
    console = make_console(quiet=ranks.rank > 0)
    ranks.on_first(lambda: check_output_dir(job.output_dir, [config["data"].get("root")]))
    if job.ipex:
        ipex.check_ipex(hardware)
    job = replace(job, fixed_shapes=job.fixed_shapes or hardware.backend.compiles_per_shape)
    if job.checkpoint:
        model, classes, dataset = _from_checkpoint(job, config["data"])
    else:
        model, classes, dataset = _from_weights(job, config["data"], config["model"])
    limit = detection_limit(model.settings)
    match_to_model(dataset, model.task, classes, limit)
    data, index = fit_to_device(dataset, hardware), dataset.splits[job.split]
    folder = ranks.on_first(lambda: open_destinations(job, "evaluate"))
    _print_header(console, job, dataset, job.checkpoint or model.settings.weights, hardware)
    evaluator = make_evaluator(index, model.task, limit, job.scorer)
    hardware.backend.seed(job.seed)  # for the few networks that draw at test time
    if job.ipex:
        ipex.optimize(hardware, model.to(hardware.device))
    validator = Validator(model, evaluator, ranks, job.split)
    callbacks: list[Any] = [ValidationProgress(console)] * job.trainer.enable_progress_bar
    loader = make_loaders(data, model.task, job.fixed_shapes, hardware, ranks).evaluation(index)
    build_trainer(hardware, job.trainer, callbacks).validate(validator, loader, verbose=False)
    if ranks.rank == 0:
        _record(job, config | {"data": asdict(data)}, folder, evaluator, validator.scores, hardware)
    return validator.scores.get(f"{job.split}/{evaluator.headline}")


def _score_file(job: EvaluateJob, config: dict[str, Any], path: Path) -> float | None:
    check_output_dir(job.output_dir, [config["data"].get("root")])
    data = settle_data(data_for(config["data"], None), "boxes")
    dataset = load_dataset(data, "boxes", (job.split,), with_images=False)
    index = dataset.splits[job.split]
    results = read_results(path, index, chosen_classes=bool(data.classes))
    folder = open_destinations(job, "evaluate")
    _print_header(make_console(), job, dataset, path, None)
    masks = any("segmentation" in result for result in results)
    evaluator = DetectionEvaluator(index, masks, job.max_detections or 100, job.scorer)
    evaluator.add_results(results)
    scores = {f"{job.split}/{name}": value for name, value in evaluator.score().items()}
    _record(job, config | {"data": asdict(data)}, folder, evaluator, scores, None)
    return scores[f"{job.split}/{evaluator.headline}"]


def run(config: dict[str, Any]) -> float | None:
    """Return the headline score."""
    job = parse_settings(EvaluateJob, {k: config[k] for k in config if k not in ("data", "model")})
    model = config.get("model") or {}
    sources = [job.checkpoint, job.predictions, model.get("weights")]
    if sum(map(bool, sources)) != 1 or (model and not model.get("weights")):
        raise UserError(
            "Name one thing to score: checkpoint=FILE, predictions=FILE, or a model= with its "
            "model.weights=. A checkpoint needs no model=."
        )
    if job.predictions:
        return _score_file(job, config, Path(job.predictions).expanduser())
    return launch(partial(_score_model, job, config), job.hardware_request)
