"""`anydet train`. What a user can get wrong is checked before the first step."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ProgressBar
from lightning.pytorch.loggers import Logger

from anydet.base.redaction import redacted
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.config.stored_run import write_config
from anydet.console.display import Display
from anydet.datasets.settings import SPLITS
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware
from anydet.results import TrainResult
from anydet.runlog.callbacks import ProgressPictures, TrackerLogger
from anydet.runlog.provenance import in_sweep
from anydet.runlog.starting import check_store, start_tracking
from anydet.runlog.tracker import Tracker
from anydet.storage.outputs import check_output_dir, lock_folder, write_json
from anydet.training.callbacks.best import BestCheckpoint, BestScore, StopWithoutProgress
from anydet.training.callbacks.budget import FitToBudget
from anydet.training.callbacks.checkpointing import LastCheckpoint
from anydet.training.callbacks.monitor import LossMonitor
from anydet.training.callbacks.progress import TrainingProgress, ValidationProgress
from anydet.training.callbacks.rescue import SaveOnLostData
from anydet.training.learning_rate import FractionalSchedule
from anydet.training.resume import RestoreCallbacks
from anydet.training.timeline import Timeline
from anydet.workflows.earlier_runs import write_split
from anydet.workflows.invocation import Invocation
from anydet.workflows.scoring import log_splits, run_tags
from anydet.workflows.train.additions import made, own_loggers
from anydet.workflows.train.budget import with_budget_first
from anydet.workflows.train.closing import Closing
from anydet.workflows.train.plan import Plan
from anydet.workflows.train.run import Run, build
from anydet.workflows.train.settling import settle


def train(
    invocation: Invocation, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> TrainResult:
    """Train a model on each device that the config asks for."""
    invocation = with_budget_first(invocation)
    job = parse_recipe_job(TrainJob, invocation.config)
    work = partial(train_on, job, invocation, callbacks, loggers)
    return launch(work, job.hardware_request(invocation.owns_process))


def train_on(
    job: TrainJob,
    invocation: Invocation,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    hardware: Hardware,
) -> TrainResult:
    """The whole run, on one rank. Only the first writes, tracks and shows anything."""
    ranks = hardware.backend.ranks()
    call, asked = invocation.on_rank(ranks.rank), _job_of_first_rank(job, ranks)
    with ExitStack() as held:
        ranks.on_rank_zero(lambda: _reserve_folder(asked, held))
        plan = settle(asked, call, hardware, ranks)
        run = build(plan, plan.job.scorer)
        folder = ranks.on_rank_zero(lambda: _open_folder(plan.job, call, held))
        callbacks = made("callbacks", plan.job.callbacks, callbacks, Callback, folder)
        if ranks.rank == 0:
            loggers = held.enter_context(own_loggers(plan.job.logger, loggers, folder))
            _show_start(run, call)
            tracker = _start_tracking(plan, folder, loggers, held)
        else:
            loggers, tracker = [], Tracker(folder)
        return _fit_and_score(run, callbacks, loggers, tracker, folder, call.display)


def _fit_and_score(
    run: Run[TrainJob],
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    tracker: Tracker,
    folder: Path,
    display: Display,
) -> TrainResult:
    plan, job, module, timeline = run.plan, run.plan.job, run.module, run.timeline
    ranks, is_first = plan.ranks, plan.ranks.rank == 0
    module.template = replace(module.template, run_id=tracker.run_id)

    losses = LossMonitor(module, plan.dataset.splits["train"], job.trainer.log_every_n_steps)
    best = BestCheckpoint(module, folder / "checkpoints" / "best.ckpt")
    own: list[Callback] = [RestoreCallbacks(plan.resumed.training or {})] if plan.resumed else []
    own += [losses, best, *_progress(job, display, losses, callbacks)]
    if job.early_stopping_patience:
        own.append(StopWithoutProgress(best, job.early_stopping_patience))
    if plan.budget and isinstance(module.scheduler, FractionalSchedule):  # others cannot stretch
        record = partial(ranks.on_rank_zero, partial(_record_length, job, timeline, folder))
        own.append(FitToBudget(module, plan.budget, run.loaders.batches_ahead, record))
    if job.report and is_first:
        own.append(ProgressPictures(module, tracker, folder / "progress"))
    last = LastCheckpoint(losses, folder, job.checkpoint_every_steps, job.checkpoint_every_minutes)
    rescue = SaveOnLostData(module, folder)
    # Lightning's EarlyStopping fails at a validation that comes before its metric exists.
    watched = (each.monitor for each in callbacks if isinstance(each, EarlyStopping))
    validates_start = run.knows_classes and not any(x.startswith("train/") for x in watched)

    with rescue.advising_to_resume():
        tracking = TrackerLogger(tracker, plan.hardware, folder)
        every = [*own, *callbacks, last, rescue]
        run.fit(every, [tracking, *loggers], folder, validates_start=validates_start)
    steps = module.global_step
    if steps < timeline.steps:
        display.notes([f"Stopped early at step {steps}."])

    monitored = f"best/{module.evaluator.monitored}"
    metrics: dict[str, Any] = {
        **losses.latest,
        **losses.totals(),
        "train/steps": steps,
        **module.scores,
        monitored: best.state.best_score,
        "best/step": steps if best.state == BestScore() else best.state.best_step,
    }
    if is_first and plan.budget:
        tracker.log_params({"trainer": _length_keys(timeline)})
        tracker.log_artifact(folder / "config.yaml")
    closing = Closing(job, plan.dataset, best, folder, tracker, display)
    if is_first:
        metrics = closing.write(metrics)
    result = TrainResult(
        metrics=closing.with_test_scores(metrics, run.loaders, plan.hardware),
        output_dir=folder,
        monitored=monitored,
        best_checkpoint=best.path,
        run_id=tracker.run_id,
    )
    closing.summarise(result)
    return result


def _job_of_first_rank(job: TrainJob, ranks: Ranks) -> TrainJob:
    """With resume=auto, a node that lacks the folder takes the config that the first one found."""
    if len(set(ranks.all_gather(bool(job.resume)))) == 1:
        return job
    first = ranks.broadcast(job)
    if bool(first.resume) == bool(job.resume):
        return job
    own = {key: getattr(job.data, key) for key in ("root", *SPLITS)}
    return replace(first, data=replace(first.data, **own)) if any(job.data.places) else first


def _reserve_folder(job: TrainJob, held: ExitStack) -> None:
    if job.resume:
        held.callback(lock_folder(Path(job.resume)).release)
    else:
        check_output_dir(job.output_dir, job.data.places)


def _open_folder(job: TrainJob, invocation: Invocation, held: ExitStack) -> Path:
    check_store(job.tracking)
    if job.resume:
        return held.enter_context(invocation.recorded_in(Path(job.resume), job.as_config()))
    return held.enter_context(invocation.output_folder(job.as_config(), job.model.architecture))


def _show_start(run: Run[TrainJob], call: Invocation) -> None:
    job, timeline = run.plan.job, run.timeline
    schedule = (
        f"{timeline.steps:,} steps ({timeline.epochs_at(timeline.steps):.1f} epochs) of "
        f"{timeline.global_batch} images, {job.optimizer.name} at {job.optimizer.lr:.2g}, "
        f"{job.schedule.name}"
    )
    call.display.fields(run.header() | {"Schedule": schedule})
    call.display.notes([*call.notes, *run.notes])
    if job.pruner and not in_sweep():
        call.display.notes(["pruner does nothing outside a sweep."])


def _start_tracking(
    plan: Plan[TrainJob], folder: Path, loggers: Sequence[Logger], held: ExitStack
) -> Tracker:
    """Open the tracked run until `held` ends, and record the config and the data."""
    job, dataset = plan.job, plan.dataset
    tags, run_id = run_tags(dataset, plan.hardware), plan.resumed.run_id if plan.resumed else None
    started = start_tracking(job.tracking, folder, "train", tags, run_id, in_sweep())
    tracker = held.enter_context(started)
    config: dict[str, Any] = job.as_config() | {"output_dir": str(folder)}
    if plan.budget:  # a parameter cannot change, so these are logged at the end
        del config["trainer"]["max_steps"], config["trainer"]["earlier_lengths"]
    tracker.log_params(config)
    tracker.log_artifact(folder / "config.yaml")
    tracker.log_artifact(write_json(folder / "audit.json", dataset.report()))
    for logger in loggers:
        logger.log_hyperparams(redacted(config))
    log_splits(tracker, dataset)
    if dataset.held_out:
        write_split(folder, dataset)
    return tracker


def _length_keys(timeline: Timeline) -> dict[str, Any]:
    return {"max_steps": timeline.steps, "earlier_lengths": timeline.earlier_lengths}


def _record_length(job: TrainJob, timeline: Timeline, folder: Path) -> None:
    trainer = replace(job.trainer, **_length_keys(timeline))
    write_config(folder, replace(job, trainer=trainer).as_config())


def _progress(
    job: TrainJob, display: Display, losses: LossMonitor, users: Sequence[Callback]
) -> list[Callback]:
    """Our bars give way to one of Lightning's."""
    if job.trainer.enable_progress_bar and not any(isinstance(c, ProgressBar) for c in users):
        return [ValidationProgress(display), TrainingProgress(display, losses, shown=True)]
    return [TrainingProgress(display, losses, shown=False)]
