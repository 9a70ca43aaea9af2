"""`anydet train`. Everything that a user can get wrong is checked before anything is written."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from rich.console import Console

from anydet.commands.console import (
    describe_classes,
    make_console,
    print_fields,
    print_notes,
    print_scores,
    tidy_library_output,
)
from anydet.commands.jobs import make_loaders, open_destinations
from anydet.commands.outputs import check_output_dir, write_config, write_json
from anydet.commands.preparation import Prepared, prepare
from anydet.commands.train_job import TrainJob, parse_train_job
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware
from anydet.tracking.model_folder import save_mlflow_model
from anydet.tracking.provenance import provenance
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import how_to_open
from anydet.training.milestones import Milestones
from anydet.training.monitor import LossMonitor
from anydet.training.progress import TrainingProgress, ValidationProgress
from anydet.training.trainers import build_trainer, interruptible, quieten_lightning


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


@interruptible()
def _fit(
    run: Prepared, console: Console, folder: Path | None = None, tracked: TrackedRun | None = None
) -> dict[str, Any]:
    """Train, and return the content of metrics.json. Only the first rank has outputs."""
    job, learner, splits = run.job, run.learner, run.dataset.splits
    timeline = learner.recipe.timeline
    monitor = LossMonitor(learner, splits["train"], job.trainer.log_every_n_steps)
    milestones = Milestones(
        learner,
        monitor,
        run.blank_checkpoint(tracked.run_id if tracked else None),
        folder / "checkpoints" if folder else None,
        job.checkpoint_every_steps,
        job.early_stopping_patience,
    )
    callbacks: list[Callback] = [monitor, milestones]
    if job.trainer.enable_progress_bar:
        callbacks += [ValidationProgress(console), TrainingProgress(console, learner, monitor)]
    arguments = {"logger": tracked or False, **job.lightning}
    trainer = build_trainer(run.hardware, job.trainer, callbacks, **arguments)
    loaders = make_loaders(job.data, job.task, job.fixed_shapes, run.hardware, learner.ranks)
    if run.resumed and run.resumed.training:
        milestones.restore(run.resumed.training, trainer)
    batches, validation = timeline.batches_from(learner.step), loaders.evaluation(splits["val"])
    if batches and not milestones.out_of_patience:
        if milestones.owes_validation:
            trainer.num_sanity_val_steps = sys.maxsize  # Lightning's way to validate first
        stream = loaders.training(
            splits["train"], job.augment, job.seed, batches, timeline.epoch_length
        )
        trainer.fit(learner, stream, validation)
    else:
        trainer.validate(learner, validation, verbose=False)
    if milestones.out_of_patience and learner.step < timeline.steps:
        print_notes(console, [f"Stopped early at step {learner.step}: the score no longer rose."])
    return {
        **monitor.latest,
        **monitor.totals(),
        "train/steps": learner.step,
        **learner.scores,
        f"best/{learner.evaluator.headline}": milestones.standing.best_score,
        "best/step": milestones.standing.best_step or learner.step,
    }


def _fit_and_record(run: Prepared, console: Console, folder: Path) -> dict[str, Any]:
    config, evaluator = replace(run.job, output_dir=str(folder)).as_config(), run.learner.evaluator
    tags, run_id = provenance("train", run.hardware), run.resumed.run_id if run.resumed else None
    with TrackedRun(run.job.tracking, folder.name, tags, run_id) as tracked:
        tracked.log_hyperparams(config)
        tracked.log_file(write_config(folder, config))
        tracked.log_file(write_json(folder / "audit.json", run.dataset.report()))
        metrics = _fit(run, console, folder, tracked)
        totals = {k: v for k, v in metrics.items() if k.startswith(("best/", "train/steps"))}
        tracked.log_metrics(totals, metrics["train/steps"])
        tracked.log_file(write_json(folder / "metrics.json", metrics))
        if evaluator.outputs:
            evaluator.write_report(folder / "report")
            tracked.log_folder(folder / "report")
        if run.job.log_model:
            best = folder / "checkpoints" / "best.ckpt"
            tracked.log_folder(save_mlflow_model(best, run.job.task, run.classes, folder / "model"))
    print_scores(console, run.learner.scores, "val")
    print_notes(console, evaluator.remarks() if evaluator.outputs else [])
    print_fields(
        console,
        {
            "Speed": f"{metrics['train/images_per_second']:.2f} images per second",
            "Outputs": folder,
            "Best": f"{folder / 'checkpoints' / 'best.ckpt'} (step {metrics['best/step']})",
            **({"Model": f"runs:/{tracked.run_id}/model"} if run.job.log_model else {}),
            "MLflow": how_to_open(tracked.uri),
        },
    )
    return metrics


def _train_on(job: TrainJob, hardware: Hardware) -> float | None:
    """The work of one rank."""
    tidy_library_output()
    quieten_lightning()
    ranks = hardware.backend.ranks()
    console = make_console(quiet=ranks.rank > 0)
    if not job.resume:
        ranks.on_first(lambda: check_output_dir(job.output_dir, job.data.places))
    prepared = prepare(job, hardware, ranks)
    folder = ranks.on_first(lambda: open_destinations(job, job.model.architecture, job.resume))
    _print_header(console, prepared)
    first = ranks.rank == 0
    metrics = _fit_and_record(prepared, console, folder) if first else _fit(prepared, console)
    return metrics[f"best/{prepared.learner.evaluator.headline}"]


def run(config: dict[str, Any]) -> float | None:
    """Return the best validation score."""
    job = parse_train_job(config)
    return launch(partial(_train_on, job), job.hardware_request)
