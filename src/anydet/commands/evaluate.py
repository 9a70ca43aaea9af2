"""`anydet evaluate`: score a checkpoint, an export, torchvision's weights, or a results file."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from anydet.commands.console import make_console, tidy_library_output
from anydet.commands.data_settings import settle_data
from anydet.commands.evaluate_job import EvaluateJob, model_to_score
from anydet.commands.evaluation_record import EvaluationRecord
from anydet.commands.jobs import Outcome, fit_to_device, make_loaders
from anydet.commands.outputs import check_output_dir
from anydet.commands.stored_data import data_for, data_for_export
from anydet.data.dataset import load_dataset
from anydet.data.loaders import Loaders
from anydet.data.matching import match_to_model
from anydet.deploy.opening import device_for, is_export, open_engine
from anydet.deploy.scoring import score_engine
from anydet.errors import UserError
from anydet.evaluation.coco_results import read_results
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.evaluators import make_evaluator
from anydet.hardware import ipex
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware
from anydet.meter import Meter
from anydet.settings import parse_settings
from anydet.training.progress import ValidationProgress
from anydet.training.trainers import build_trainer, interruptible, quieten_lightning
from anydet.training.validator import Validator


@interruptible()
def _score_model(job: EvaluateJob, config: dict[str, Any], hardware: Hardware) -> Outcome:
    """The work of one rank."""
    tidy_library_output()
    quieten_lightning()
    ranks = hardware.backend.ranks()
    console = make_console(quiet=ranks.rank > 0)
    ranks.on_first(lambda: check_output_dir(job.output_dir, [config["data"].get("root")]))
    if job.ipex:
        ipex.check_ipex(hardware)
    job = replace(job, fixed_shapes=job.fixed_shapes or hardware.backend.compiles_per_shape)
    model, classes, dataset, trained_in = model_to_score(job, config)
    model.roi_align = job.roi_align_on(hardware)
    limit = model.settings.detection_limit
    match_to_model(dataset, model.task, classes, limit)
    data, index = fit_to_device(dataset, hardware), dataset.splits[job.split]
    record = EvaluationRecord(job, config | {"data": asdict(data)}, dataset, job.split, trained_in)
    ranks.on_first(lambda: record.begin(job.checkpoint or model.settings.weights, hardware))
    evaluator = make_evaluator(index, model.task, limit, job.scorer)
    hardware.backend.seed(job.seed)  # for the few networks that draw at test time
    if job.ipex:
        ipex.optimize(hardware, model.to(hardware.device))
    validator = Validator(model, evaluator, ranks, job.split)
    callbacks: list[Any] = [ValidationProgress(console)] * job.trainer.enable_progress_bar
    loader = make_loaders(data, model.task, job.fixed_shapes, hardware, ranks).evaluation(index)
    build_trainer(hardware, job.trainer, callbacks).validate(validator, loader, verbose=False)
    if ranks.rank == 0:
        record.finish(evaluator, validator.scores)
    return (headline := f"{job.split}/{evaluator.headline}"), validator.scores.get(headline)


def _score_export(job: EvaluateJob, config: dict[str, Any], path: Path, device: str) -> Outcome:
    check_output_dir(job.output_dir, [config["data"].get("root")])
    if job.trainer.devices != 1:
        raise UserError(f"{path.name} runs on one device. Drop trainer.devices.")
    engine = open_engine(path, device, job.precision, job.score_threshold, job.max_detections)
    own = engine.description
    data = data_for_export(config["data"], own)
    dataset = load_dataset(data, own.task, (job.split,))
    match_to_model(dataset, own.task, own.classes, own.max_detections)
    record = EvaluationRecord(job, config | {"data": asdict(data)}, dataset, job.split, own.run_id)
    record.begin(path, engine.device)
    evaluator = make_evaluator(dataset.splits[job.split], own.task, own.max_detections, job.scorer)
    with Meter(make_console(quiet=not job.trainer.enable_progress_bar), "validating") as meter:
        limit = job.trainer.limit_val_batches
        scores = score_engine(engine, evaluator, Loaders(data, False), meter.advance_to, limit)
    record.finish(evaluator, {f"{job.split}/{name}": value for name, value in scores.items()})
    return f"{job.split}/{evaluator.headline}", scores[evaluator.headline]


def _score_file(job: EvaluateJob, config: dict[str, Any], path: Path) -> Outcome:
    check_output_dir(job.output_dir, [config["data"].get("root")])
    data = settle_data(data_for(config["data"], None), "boxes")
    dataset = load_dataset(data, "boxes", (job.split,), with_images=False)
    index = dataset.splits[job.split]
    results = read_results(path, index, chosen_classes=bool(data.classes))
    record = EvaluationRecord(job, config | {"data": asdict(data)}, dataset, job.split)
    record.begin(path)
    masks = any("segmentation" in result for result in results)
    evaluator = DetectionEvaluator(
        index, masks, job.max_detections or 100, job.scorer, has_images=False
    )
    evaluator.add_results(results)
    scores = evaluator.score()
    record.finish(evaluator, {f"{job.split}/{name}": value for name, value in scores.items()})
    return f"{job.split}/{evaluator.headline}", scores[evaluator.headline]


def run(config: dict[str, Any]) -> Outcome:
    job = parse_settings(EvaluateJob, {k: config[k] for k in config if k not in ("data", "model")})
    model = config.get("model") or {}
    sources = [job.checkpoint, job.predictions, model.get("weights")]
    if sum(map(bool, sources)) != 1 or (model and not model.get("weights")):
        raise UserError(
            "Name one thing to score: checkpoint=FILE, predictions=FILE, or a model= with its "
            "model.weights=. A checkpoint needs no model=."
        )
    path = Path(next(filter(None, sources))).expanduser()
    device = device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)
    if job.predictions:
        return _score_file(job, config, path)
    if job.checkpoint and is_export(path):
        return _score_export(job, config, path, device)
    return launch(partial(_score_model, job, config), job.hardware_request)
