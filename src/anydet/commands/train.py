"""`anydet train`. Everything that a user can get wrong is checked before anything is written."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from rich.console import Console

from anydet.commands.console import make_console, print_notes, tidy_library_output
from anydet.commands.jobs import Outcome, check_store
from anydet.commands.outputs import check_output_dir, claim_output_dir, lock_folder
from anydet.commands.preparation import Prepared, prepare
from anydet.commands.train_job import TrainJob, parse_train_job
from anydet.commands.training_record import TrainingRecord, print_header
from anydet.data.settings import SPLITS
from anydet.hardware.launch import launch
from anydet.hardware.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.training.milestones import Milestones, Saving
from anydet.training.monitor import LossMonitor
from anydet.training.progress import TrainingProgress, ValidationProgress
from anydet.training.trainers import build_trainer, interruptible, quieten_lightning


@interruptible()
def fit(
    run: Prepared, console: Console, folder: Path, record: TrainingRecord | None
) -> dict[str, Any]:
    """Train, and return the figures of metrics.json. Only the first rank has a `record`."""
    job, learner, splits = run.job, run.learner, run.dataset.splits
    timeline = learner.recipe.timeline
    monitor = LossMonitor(learner, splits["train"], job.trainer.log_every_n_steps)
    template = run.blank_checkpoint(record.tracked.run_id if record else None)
    saving = Saving(
        template, folder / "checkpoints", job.checkpoint_every_steps, job.checkpoint_every_minutes
    )
    milestones = Milestones(learner, monitor, saving, job.early_stopping_patience)
    callbacks: list[Callback] = [monitor, milestones, *(record.callbacks if record else ())]
    if job.trainer.enable_progress_bar:
        callbacks += [ValidationProgress(console), TrainingProgress(console, learner, monitor)]
    arguments = {"logger": record.logger if record else False, **job.lightning}
    trainer = build_trainer(run.hardware, job.trainer, callbacks, **arguments)
    if run.resumed and run.resumed.training:
        milestones.restore(run.resumed.training, trainer)
    validation = run.loaders.evaluation(splits["val"])
    if learner.step < timeline.steps and not milestones.out_of_patience:
        if milestones.owes_validation:
            trainer.num_sanity_val_steps = sys.maxsize  # Lightning's way to validate first
        trainer.fit(learner, run.training_batches(), validation)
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


def _job_of_first_rank(job: TrainJob, ranks: Ranks) -> TrainJob:
    """With resume=auto, a node that lacks the folder takes the config that the first one found."""
    first = ranks.share(job)
    if bool(first.resume) == bool(job.resume):
        return job
    own = {key: getattr(job.data, key) for key in ("root", *SPLITS)}
    return replace(first, data=replace(first.data, **own)) if any(job.data.places) else first


def _train_on(job: TrainJob, hardware: Hardware) -> Outcome:
    """The work of one rank."""
    tidy_library_output()
    quieten_lightning()
    ranks = hardware.backend.ranks()
    job, console = _job_of_first_rank(job, ranks), make_console(quiet=ranks.rank > 0)
    with ExitStack() as held:

        def check_destinations() -> None:
            if job.resume:
                held.callback(lock_folder(Path(job.resume)).release)
            else:
                check_output_dir(job.output_dir, job.data.places)

        def open_folder(settled: TrainJob) -> Path:
            check_store(job.tracking)
            if job.resume:
                return Path(job.resume)
            folder, lock = claim_output_dir(settled.as_config(), job.model.architecture)
            held.callback(lock.release)
            return folder

        ranks.on_first(check_destinations)
        run = prepare(job, hardware, ranks)
        folder = ranks.on_first(lambda: open_folder(run.job))
        print_header(console, run)
        if ranks.rank == 0:
            with TrainingRecord(run, folder) as record:
                metrics = record.finish(fit(run, console, folder, record))
            record.print_summary(console, metrics)
        else:
            metrics = fit(run, console, folder, None)
    headline = f"best/{run.learner.evaluator.headline}"
    return headline, metrics[headline]


def run(config: dict[str, Any]) -> Outcome:
    job = parse_train_job(config)
    return launch(partial(_train_on, job), job.hardware_request)
