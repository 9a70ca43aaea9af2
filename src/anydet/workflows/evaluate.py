"""`anydet evaluate`: score a checkpoint, an export, published weights, or a results file."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from anydet.batches.arrays import OnBatches
from anydet.config.data import check_size_keys, data_for, data_for_export, settle_data
from anydet.config.given import Given
from anydet.config.schema import EvaluateJob, parse_job
from anydet.console.display import describe_classes
from anydet.datasets.dataset import Dataset
from anydet.datasets.findings import code_pages_read
from anydet.datasets.splits.record import EarlierRun
from anydet.datasets.stored_settings import data_of
from anydet.deploy.opening import device_for, open_engine
from anydet.evaluation.evaluator import Evaluator
from anydet.hardware import ipex
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.models.base import Model
from anydet.results import EvaluateResult
from anydet.runlog.starting import check_store, start_tracking
from anydet.storage.outputs import check_output_dir, write_json
from anydet.tasks import Task, task_named
from anydet.training.validation import Predicts, ValidationModule
from anydet.weights.checkpoints import load_checkpoint, parse_model_settings, task_of
from anydet.weights.initial import initial_model, read_stored_weights
from anydet.weights.places import model_file
from anydet.workflows.crowding import (
    checkpoint_with_room,
    make_room_in_export,
    may_raise_limits,
    note_on_room,
    with_room_for,
)
from anydet.workflows.devices import data_on_device, make_loaders, on_device
from anydet.workflows.earlier_runs import (
    parse_record,
    run_of_checkpoint,
    run_of_weights,
    write_split,
)
from anydet.workflows.invocation import Invocation
from anydet.workflows.results_files import open_results
from anydet.workflows.scoring import (
    evaluator_for,
    load_split,
    log_class_scores,
    log_splits,
    model_figures,
    overall_scores,
    run_tags,
    show_scores,
    validate,
)
from anydet_runtime.engines.engine import ExportEngine
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.structures import LabelMap

_Opened = tuple[Model, LabelMap, Dataset, str | None, list[str]]  # with its MLflow run, and notes


@dataclass(frozen=True)
class _Subject:
    """What is scored, with its data."""

    task: Task
    dataset: Dataset
    evaluator: Evaluator
    model: Predicts | None  # None for a results file, which the evaluator already holds
    trained_in: str | None = None  # an MLflow run
    runtime: str | None = None  # what runs an export, in words
    notes: Sequence[str] = ()


def evaluate(invocation: Invocation) -> EvaluateResult:
    """Score a model or a results file on one split."""
    job = parse_job(EvaluateJob, invocation.config)
    path = model_file(job.checkpoint) if job.checkpoint else Path(job.subject).expanduser()
    device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)  # they must agree
    request = job.hardware_request(invocation.owns_process)
    if job.predictions or is_export(path):  # torch's part is then only to make the batches
        if job.trainer.devices != 1 and not job.predictions:
            raise UserError(f"{path.name} runs on one device. Drop trainer.devices.")
        request = HardwareRequest("cpu", "fp32")
    return launch(partial(_evaluate_on, job, invocation, path), request)


def _evaluate_on(
    asked: EvaluateJob, invocation: Invocation, path: Path, hardware: Hardware
) -> EvaluateResult:
    """The whole evaluation, on one rank."""
    ranks = hardware.backend.ranks()
    invocation = invocation.on_rank(ranks.rank)
    display, in_torch = invocation.display, not (asked.predictions or is_export(path))
    job = on_device(asked, hardware) if in_torch else asked
    ranks.on_rank_zero(lambda: check_output_dir(job.output_dir, [job.data.get("root")]))
    if in_torch:
        subject = _open_model(job, path, hardware, invocation.given)
    else:
        subject = _open_results(job, path) if job.predictions else _open_export(job, path)
    dataset, evaluator = subject.dataset, subject.evaluator
    data = data_on_device(dataset, hardware)
    size_notes = check_size_keys(data, invocation.overrides)
    config = invocation.config | {"data": asdict(data)}

    with ExitStack() as held:
        ranks.on_rank_zero(lambda: check_store(job.tracking))
        folder = ranks.on_rank_zero(lambda: held.enter_context(invocation.output_folder(config)))
        tags = run_tags(dataset, hardware if in_torch else None)
        for tag, value in (("device", subject.runtime), ("training_run", subject.trained_in)):
            tags |= {tag: value} if value else {}
        display.fields({"Scoring": job.subject} | _describe(job.split, dataset, tags))
        display.notes([*invocation.notes, *hardware.notices, *dataset.notes(), *size_notes])
        display.notes(subject.notes)

        if job.split == "train":
            display.notes(
                ["The model has trained on this split, so its scores will look too good."]
            )

        if subject.model is None:
            scores = {f"{job.split}/{name}": value for name, value in evaluator.score().items()}
        else:
            loaders = make_loaders(data, subject.task, job.fixed_shapes, hardware, ranks)
            module = ValidationModule(subject.model, evaluator, ranks, data, job.split)
            scores = validate(module, loaders, hardware, job.trainer, display, folder)

        metrics, run_id = scores, None
        if ranks.rank == 0:
            bounds = evaluator.intervals() if evaluator.outputs else {}
            metrics = scores = scores | {f"{job.split}/{k}": v for k, v in bounds.items()}
            with start_tracking(job.tracking, folder, "evaluate", tags, patient=True) as tracker:
                tracker.log_params(config | {"output_dir": str(folder)})
                tracker.log_artifact(folder / "config.yaml")
                tracker.log_artifact(write_json(folder / "audit.json", dataset.report()))
                write_json(folder / "metrics.json", scores)  # so that no report can cost them
                if subject.model is not None:
                    write_json(folder / "predictions.json", evaluator.predictions(), indent=None)
                    if dataset.format != "synthetic":
                        write_split(folder, dataset)
                if job.report and evaluator.outputs:
                    metrics = scores | subject.task.write_report(evaluator, folder / "report")
                    tracker.log_artifact(folder / "report")
                own = {name.partition("/")[2]: value for name, value in scores.items()}
                is_whole = len(evaluator.outputs) == len(evaluator.index)
                tracker.log_metrics(metrics | (overall_scores(own, job.split) if is_whole else {}))
                log_splits(tracker, dataset)
                log_class_scores(tracker, own, evaluator)
                if job.checkpoint and is_whole:
                    figures = model_figures(own, module.milliseconds_per_image, job.split)
                    tracker.log_model(path, figures, 0, subject.trained_in, job.split)
                tracker.log_artifact(write_json(folder / "metrics.json", metrics))
            run_id = tracker.run_id
            chose_model = _chose_model(dataset, job.split, path)
            show_scores(display, scores, job.split, evaluator, dataset, chose_model)
            display.fields({"Outputs": folder, **tracker.summary})
    monitored = f"{job.split}/{evaluator.monitored}"
    return EvaluateResult(metrics=metrics, output_dir=folder, monitored=monitored, run_id=run_id)


def _chose_model(dataset: Dataset, split: str, path: Path) -> bool:
    """Whether the model was validated on some of these images, and then picked as the best."""
    record = dataset.seen_before
    if not record or split == "train" or path.name == "last.ckpt":
        return False
    return bool(record.sides(dataset.kinship(split))[1].any())


def _describe(split: str, dataset: Dataset, tags: dict[str, str]) -> dict[str, object]:
    index = dataset.splits[split]
    return {
        **{tag.title(): tags[tag] for tag in ("device", "precision") if tag in tags},
        "Classes": describe_classes(index.classes.names) + code_pages_read(dataset.findings),
        "Images": f"{len(index):,} {split}{' (held out)' if dataset.held_out else ''}",
    }


def _from_checkpoint(job: EvaluateJob, path: Path) -> _Opened:
    checkpoint = load_checkpoint(path).with_limits(job.limits)
    data = settle_data(data_for(job.data, checkpoint.data), checkpoint.task)
    dataset = load_split(data, checkpoint.task, job.split, run_of_checkpoint(checkpoint, path))
    checkpoint, notes = replace(checkpoint, data=data), list[str]()
    if may_raise_limits(job, dataset, checkpoint.counting):
        checkpoint, notes = checkpoint_with_room(dataset, checkpoint)
    model = checkpoint.build_model(job.fixed_shapes)
    return model, checkpoint.classes, dataset, checkpoint.run_id, notes


def _from_weights(job: EvaluateJob, given: Given) -> _Opened:
    settings = parse_model_settings(job.model or {}).with_limits(job.limits)
    task, earlier = task_of(settings), run_of_weights(settings)
    values = data_for(job.data, earlier.data if earlier else None) | settings.preprocessing
    data = settle_data(values, task)
    dataset = load_split(data, task, job.split, earlier)
    chosen = settings
    if may_raise_limits(job, dataset, None):
        settings = with_room_for(dataset, settings, given)
    notes = note_on_room(chosen, settings)
    stored = read_stored_weights(settings)
    assert stored
    classes = stored.classes or dataset.splits[job.split].classes
    settings = settings.settled(1, stored.settings)
    model, report = initial_model(settings, classes, stored, data.image_size, job.fixed_shapes)
    if report and report.not_loaded:
        raise UserError(
            f"{stored.path} has no fitting weights for {first_few(report.not_loaded)}. Choose the "
            f"model= that it was trained as, and data with its {stored.class_count} classes."
        )
    return model.eval(), classes, dataset, None, notes


def _open_model(job: EvaluateJob, path: Path, hardware: Hardware, given: Given) -> _Subject:
    opened = _from_checkpoint(job, path) if job.checkpoint else _from_weights(job, given)
    model, classes, dataset, run_id, notes = opened
    task, limit = task_of(model.settings), model.settings.limits.max_detections
    hardware.check_model(model.needs_host, model.settings.architecture)
    evaluator = evaluator_for(dataset, job.split, task, classes, limit, job.scorer)
    hardware.backend.seed(job.seed)  # for the few networks that draw at test time
    if job.ipex:
        ipex.optimize(hardware, model.to(hardware.device))
    return _Subject(task, dataset, evaluator, model, run_id, notes=notes)


def _open_export(job: EvaluateJob, path: Path) -> _Subject:
    device = device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)
    engine = open_engine(path, device, job.precision, job.limits)
    own = engine.description
    task, data = task_named(own.task), data_for_export(job.data, own)
    earlier = EarlierRun(path, data_of(own), own.classes, parse_record(own.split, path))
    dataset = load_split(data, task, job.split, earlier)
    if isinstance(engine, ExportEngine) and may_raise_limits(job, dataset, own.counting):
        make_room_in_export(dataset, engine)
        own = engine.description
    evaluator = evaluator_for(dataset, job.split, task, own.classes, own.max_detections, job.scorer)
    return _Subject(task, dataset, evaluator, OnBatches(engine), own.run_id, engine.device)


def _open_results(job: EvaluateJob, path: Path) -> _Subject:
    task, dataset, evaluator, notes = open_results(job, path)
    return _Subject(task, dataset, evaluator, None, notes=notes)
