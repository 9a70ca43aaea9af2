"""`anydet train`. Everything that a user can get wrong is checked before anything is written."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from rich.console import Console

from anydet.commands.console import (
    describe_classes,
    make_console,
    print_fields,
    print_notes,
    print_scores,
)
from anydet.commands.jobs import detection_limit, make_evaluator
from anydet.commands.outputs import check_output_dir, create_output_dir, write_config, write_json
from anydet.commands.train_job import TrainJob, parse_train_job
from anydet.data.dataset import Dataset, load_dataset, match_to_model
from anydet.data.loaders import Loaders
from anydet.errors import UserError
from anydet.hardware.selection import Hardware, select_hardware
from anydet.models.base import Model
from anydet.models.timm_networks import PretrainedUnavailable
from anydet.structures import LabelMap
from anydet.tracking.provenance import provenance
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import how_to_open, open_experiment, resolve_uri
from anydet.training.checkpoints import Checkpoint
from anydet.training.initial_weights import initial_model, read_stored_weights
from anydet.training.learner import Learner, Recipe
from anydet.training.milestones import Milestones
from anydet.training.monitor import LossMonitor
from anydet.training.progress import TrainingProgress, ValidationProgress
from anydet.training.timeline import plan_timeline
from anydet.training.trainers import build_trainer, quieten_lightning

_DEMO_STEPS = 200  # the default for synthetic data, which is learnt by then


@dataclass
class Prepared:
    """A run that is ready to start. Its job has no `auto` left in it."""

    job: TrainJob
    hardware: Hardware
    dataset: Dataset
    learner: Learner
    notes: list[object]

    @property
    def classes(self) -> LabelMap:
        return self.dataset.splits["train"].classes


def _starting_model(job: TrainJob, classes: LabelMap) -> tuple[Model, list[str]]:
    stored = read_stored_weights(job.model)
    settings = job.model.with_norms(job.data.batch_size, stored.settings if stored else None)
    torch.manual_seed(job.seed)
    try:
        model, report = initial_model(
            settings, classes, stored, job.data.image_size, job.fixed_shapes
        )
    except PretrainedUnavailable:
        if job.data.format != "synthetic":
            raise
        untrained = replace(job.model, backbone=replace(job.model.backbone, pretrained=False))
        model, _ = _starting_model(replace(job, model=untrained), classes)
        return model, [
            f"The pretrained weights of {job.model.backbone.name} could not be fetched, so this "
            "run starts from random weights and will score lower."
        ]
    return model, [f"{stored.path}: {' '.join(report.lines())}"] if stored and report else []


def prepare(job: TrainJob, hardware: Hardware, ranks: int = 1) -> Prepared:
    dataset = load_dataset(job.data, job.task, ("train", "val"))
    classes = dataset.splits["train"].classes
    if job.task == "classes" and len(classes) < 2:
        raise UserError(
            f"A classifier needs two classes, and the data has only {classes.names[0]}."
        )
    match_to_model(dataset, job.task, classes, detection_limit(job.model))
    train, val = dataset.splits["train"], dataset.splits["val"]
    model, notes = _starting_model(job, classes)
    demo_images = _DEMO_STEPS * job.data.batch_size * ranks
    timeline = plan_timeline(
        job.trainer,
        len(train),
        len(val),
        job.data.batch_size * ranks,
        job.schedule.images or (demo_images if job.data.format == "synthetic" else None),
    )
    job = replace(
        job,
        model=model.settings,
        accelerator=hardware.backend.name,
        precision=hardware.precision,
        optimizer=replace(job.optimizer, lr=job.optimizer.peak_rate(timeline.global_batch)),
    )
    recipe = Recipe(timeline, job.optimizer, job.schedule, job.finetune, job.ema_decay, job.seed)
    evaluator = make_evaluator(val, job.task, detection_limit(job.model), job.scorer)
    # Lightning leaves a fused optimiser's fp16 gradients scaled, which clipping cannot use.
    fused = hardware.backend.has_fused_optimizers and hardware.precision != "fp16"
    learner = Learner(model, evaluator, recipe, fused)
    return Prepared(job, hardware, dataset, learner, [*hardware.notices, *dataset.findings, *notes])


def _print_header(console: Console, run: Prepared) -> None:
    job, timeline, splits = run.job, run.learner.recipe.timeline, run.dataset.splits
    parameters = sum(parameter.numel() for parameter in run.learner.model.parameters())
    images = ", ".join(f"{len(index):,} {split}" for split, index in splits.items())
    print_fields(
        console,
        {
            "Device": run.hardware.describe(),
            "Precision": job.precision,
            "Model": f"{job.model.architecture}, {job.model.backbone.name}, "
            f"{parameters / 1e6:.1f}M parameters",
            "Classes": describe_classes(run.classes.names),
            "Images": f"{images}{' (held out)' * run.dataset.held_out}; {run.dataset.format}",
            "Schedule": f"{timeline.steps:,} steps ({timeline.epochs_at(timeline.steps):.1f} "
            f"epochs) of {timeline.global_batch} images, {job.optimizer.kind} at "
            f"{job.optimizer.lr:.2g}, {job.schedule.kind}",
        },
    )
    print_notes(console, run.notes)


def _fit(run: Prepared, folder: Path, tracked: TrackedRun, console: Console) -> dict[str, Any]:
    """Train, and return the content of metrics.json."""
    job, learner, splits = run.job, run.learner, run.dataset.splits
    timeline = learner.recipe.timeline
    monitor = LossMonitor(learner, splits["train"], job.trainer.log_every_n_steps)
    template = Checkpoint(job.model, run.classes, job.data, {}, run_id=tracked.run_id)
    milestones = Milestones(
        learner,
        monitor,
        template,
        folder / "checkpoints",
        job.checkpoint_every_steps,
        job.early_stopping_patience,
    )
    callbacks: list[Callback] = [monitor, milestones]
    if job.trainer.enable_progress_bar:
        callbacks += [ValidationProgress(console), TrainingProgress(console, learner, monitor)]
    trainer = build_trainer(
        run.hardware, job.trainer, logger=tracked, callbacks=callbacks, **job.lightning
    )
    on_accelerator = run.hardware.backend.device_type != "cpu"
    loaders = Loaders(job.data, job.task == "masks", job.fixed_shapes, on_accelerator)
    batches = timeline.batches_from(0)
    trainer.fit(
        learner,
        loaders.training(splits["train"], job.augment, job.seed, batches, timeline.epoch_length),
        loaders.evaluation(splits["val"]),
    )
    if milestones.out_of_patience and learner.step < timeline.steps:
        print_notes(console, [f"Stopped early at step {learner.step}: the score no longer rose."])
    return {
        **monitor.latest,
        "train/images_per_second": monitor.images_per_second,
        "train/steps": learner.step,
        **learner.scores,
        f"best/{learner.evaluator.headline}": milestones.standing.best_score,
        "best/step": milestones.standing.best_step or learner.step,
    }


def run(config: dict[str, Any]) -> float | None:
    """Return the best validation score."""
    quieten_lightning()
    job, console = parse_train_job(config), make_console()
    hardware = select_hardware(job.accelerator, job.precision, job.trainer.devices)
    if len(hardware.indices) * job.trainer.num_nodes > 1:
        raise UserError("A run takes one device. Set trainer.devices=1 and trainer.num_nodes=1.")
    check_output_dir(job.output_dir, [job.data.root])
    prepared = prepare(job, hardware)
    open_experiment(resolve_uri(job.tracking.uri), job.tracking.experiment)
    _print_header(console, prepared)

    folder = create_output_dir(job.output_dir, job.model.architecture)
    config = replace(prepared.job, output_dir=str(folder)).as_config()
    evaluator = prepared.learner.evaluator
    with TrackedRun(job.tracking, folder.name, provenance("train", hardware)) as tracked:
        tracked.log_hyperparams(config)
        tracked.log_file(write_config(folder, config))
        tracked.log_file(write_json(folder / "audit.json", prepared.dataset.report()))
        metrics = _fit(prepared, folder, tracked, console)
        totals = {k: v for k, v in metrics.items() if k.startswith(("best/", "train/steps"))}
        tracked.log_metrics(
            {k: v for k, v in totals.items() if v is not None}, metrics["train/steps"]
        )
        tracked.log_file(write_json(folder / "metrics.json", metrics))
        if evaluator.outputs:
            evaluator.write_report(folder / "report")
        for path in sorted(folder.glob("report/*")):
            tracked.log_file(path, "report")

    print_scores(console, prepared.learner.scores, "val")
    print_notes(console, evaluator.remarks() if evaluator.outputs else [])
    print_fields(
        console,
        {
            "Speed": f"{metrics['train/images_per_second']:.1f} images per second",
            "Outputs": folder,
            "Best": f"{folder / 'checkpoints' / 'best.ckpt'} (step {metrics['best/step']})",
            "MLflow": how_to_open(tracked.uri),
        },
    )
    return metrics[f"best/{evaluator.headline}"]
