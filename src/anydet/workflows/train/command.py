"""`anydet train`. What a user can get wrong is checked before the first step."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger

from anydet.base.redaction import redacted
from anydet.config.data import check_size_keys
from anydet.config.given import Given
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.config.stored_run import keys_given_to, write_config
from anydet.console.display import Display
from anydet.datasets.audit.matching import note_crowded_images
from anydet.datasets.dataset import Dataset
from anydet.datasets.settings import SPLITS
from anydet.hardware.distributed.launch import launch
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.results import TrainResult
from anydet.runlog.callbacks import ProgressPictures, TrackerLogger
from anydet.runlog.provenance import in_sweep
from anydet.runlog.tracker import Tracker, check_store, start_tracking
from anydet.storage.outputs import check_output_dir, lock_folder, write_json
from anydet.training.callbacks.best import BestCheckpoint, StopWithoutProgress
from anydet.training.callbacks.budget import FitToBudget
from anydet.training.callbacks.checkpointing import LastCheckpoint
from anydet.training.callbacks.monitor import LossMonitor
from anydet.training.callbacks.progress import TrainingProgress, ValidationProgress
from anydet.training.callbacks.rescue import SaveOnLostData
from anydet.training.learning_rate import FractionalSchedule
from anydet.training.loops import TimelineLoop
from anydet.training.module import TrainingModule
from anydet.training.resume import (
    RestoreCallbacks,
    checkpoint_to_resume,
    has_other_data,
    last_checkpoint,
    position,
    why_from_the_start,
)
from anydet.training.standing import for_validation_on
from anydet.training.timeline import Timeline
from anydet.training.trainer import build_trainer, lightning_errors
from anydet.workflows import preparation
from anydet.workflows.crowding import note_on_room, with_room_for
from anydet.workflows.earlier_runs import run_of_checkpoint, write_split
from anydet.workflows.invocation import Invocation
from anydet.workflows.scoring import log_splits
from anydet.workflows.train.additions import made, own_loggers
from anydet.workflows.train.auto.choices import Choice
from anydet.workflows.train.auto.settling import choose_settings
from anydet.workflows.train.closing import Closing
from anydet.workflows.train.timing import fit_to_budget, time_job, with_budget_first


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
    job, invocation = _job_of_first_rank(job, ranks), invocation.on_rank(ranks.rank)
    display, is_first = invocation.display, ranks.rank == 0
    with ExitStack() as held:
        # The data and the model.
        ranks.on_rank_zero(lambda: _reserve_folder(job, held))
        loaded = speed = None
        if job.auto_settings:
            job, choices, loaded, speed = choose_settings(job, invocation, hardware, ranks)
            _show_choices(choices, display)
        size_notes = check_size_keys(job.data, () if job.resume else invocation.overrides)
        resumed = checkpoint_to_resume(job.resume, ranks)
        start_notes = why_from_the_start(job.resume, resumed)
        earlier = run_of_checkpoint(resumed, last_checkpoint(job.resume or "")) if resumed else None
        chosen = job.model
        job, dataset = preparation.load_training_data(
            job, hardware, earlier, loaded, invocation.given
        )
        if resumed and has_other_data(resumed, dataset.splits["train"], dataset.splits["val"]):
            job = _with_room_on_resuming(job, dataset, invocation.given, ranks)
        size_notes += note_on_room(chosen, job.model)
        resumed = for_validation_on(resumed, dataset)
        (step, validated_step), budget, budget_notes = position(resumed), None, list[str]()
        if job.fits_budget:
            speed = speed or time_job(job, dataset, hardware, ranks)
            job, budget, budget_notes = fit_to_budget(job, speed, invocation.started, step, ranks)
        job, module, notes = preparation.build_module(
            job, dataset, hardware, ranks, resumed, job.scorer
        )
        timeline = module.recipe.timeline
        loaders = preparation.make_loaders(job.data, job.task, job.fixed_shapes, hardware, ranks)

        # The output folder, the user's own objects, and MLflow.
        folder = ranks.on_rank_zero(lambda: _open_folder(job, invocation, held))
        callbacks = made("callbacks", job.callbacks, callbacks, Callback, folder)
        loggers = held.enter_context(own_loggers(job.logger, loggers, folder)) if is_first else []
        header = preparation.describe_run(job, dataset, module.model, hardware)
        display.fields(header | {"Schedule": _describe_schedule(job, module)})
        display.notes([*invocation.notes, *hardware.notices, *dataset.notes()])
        display.notes([*start_notes, *size_notes, *budget_notes, *notes])
        if job.pruner and not in_sweep():
            display.notes(["pruner does nothing outside a sweep."])
        tracker = Tracker()
        if is_first:
            tags = preparation.run_tags(dataset, hardware)
            run_id = resumed.run_id if resumed else None
            started = start_tracking(job.tracking, folder, "train", tags, run_id, in_sweep())
            tracker = held.enter_context(started)
            _log_start(job, dataset.report(), folder, tracker, loggers, bool(budget))
            log_splits(tracker, dataset)
            if dataset.held_out:
                write_split(folder, dataset)
        module.template = replace(module.template, run_id=tracker.run_id)

        # The Trainer.
        losses = LossMonitor(module, dataset.splits["train"], job.trainer.log_every_n_steps)
        best = BestCheckpoint(module, folder / "checkpoints" / "best.ckpt")
        own: list[Callback] = [RestoreCallbacks(resumed.training or {})] if resumed else []
        own += [losses, best, *_progress(job, display, losses, callbacks)]
        if job.early_stopping_patience:
            own.append(StopWithoutProgress(best, job.early_stopping_patience))
        if budget and isinstance(module.scheduler, FractionalSchedule):  # others cannot stretch
            record = partial(ranks.on_rank_zero, partial(_record_length, job, timeline, folder))
            own.append(FitToBudget(module, budget, loaders.batches_ahead, record))
        if job.report and is_first:
            own.append(ProgressPictures(module, tracker, folder / "progress"))
        last = LastCheckpoint(
            losses, folder, job.checkpoint_every_steps, job.checkpoint_every_minutes
        )
        rescue = SaveOnLostData(module, folder)
        loggers = [TrackerLogger(tracker, hardware, folder), *loggers]
        trainer = build_trainer(
            hardware, job.trainer, [*own, *callbacks, last, rescue], loggers, folder, job.ddp
        )
        trainer.fit_loop = TimelineLoop(trainer, timeline, step, validated_step)

        # Training.
        validation = loaders.evaluation(dataset.splits["val"])
        with lightning_errors(), rescue.advising_to_resume():
            batches = preparation.training_batches(
                job, dataset, loaders, timeline, step, bool(budget)
            )
            trainer.fit(module, batches, validation)
            if trainer.global_step == step and not module.scores:  # it had finished before
                trainer.validate(module, validation, verbose=False)
        if trainer.global_step < timeline.steps:
            display.notes([f"Stopped early at step {trainer.global_step}."])

        # The results.
        monitored = f"best/{module.evaluator.monitored}"
        metrics: dict[str, Any] = {
            **losses.latest,
            **losses.totals(),
            "train/steps": trainer.global_step,
        }
        metrics |= {**module.scores, monitored: best.state.best_score}
        metrics["best/step"] = best.state.best_step or trainer.global_step
        if is_first and budget:
            tracker.log_params({"trainer": _length_keys(timeline)})
            tracker.log_artifact(folder / "config.yaml")
        closing = Closing(job, dataset, best, folder, tracker, display)
        if is_first:
            metrics = closing.write(metrics)
        metrics = closing.with_test_scores(metrics, loaders, hardware)
        result = TrainResult(
            metrics=metrics,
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


def _with_room_on_resuming(job: TrainJob, dataset: Dataset, given: Given, ranks: Ranks) -> TrainJob:
    """The job with the limits that its images need, apart from those given now or earlier."""
    earlier = ranks.on_rank_zero(lambda: keys_given_to(Path(job.resume or "")))
    model = with_room_for(dataset, job.model, Given(given.names | earlier))
    note_crowded_images(dataset, model.limits.max_detections, model.proposals)
    return replace(job, model=model)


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


def _show_choices(choices: Sequence[Choice], display: Display) -> None:
    display.say("Chosen for this data. Give any of these yourself to change it.")
    for choice in choices:
        display.say(f"  # {choice.reason}", "dim")
        display.say(f"  {choice.overrides}")
    display.say()


def _describe_schedule(job: TrainJob, module: TrainingModule) -> str:
    timeline = module.recipe.timeline
    return (
        f"{timeline.steps:,} steps ({timeline.epochs_at(timeline.steps):.1f} epochs) of "
        f"{timeline.global_batch} images, {job.optimizer.name} at {job.optimizer.lr:.2g}, "
        f"{job.schedule.name}"
    )


def _log_start(
    job: TrainJob,
    audit: dict[str, Any],
    folder: Path,
    tracker: Tracker,
    loggers: Sequence[Logger],
    may_refit: bool,
) -> None:
    config: dict[str, Any] = job.as_config() | {"output_dir": str(folder)}
    if may_refit:  # a parameter cannot change, so these are logged at the end
        del config["trainer"]["max_steps"], config["trainer"]["earlier_lengths"]
    tracker.log_params(config)
    tracker.log_artifact(folder / "config.yaml")
    tracker.log_artifact(write_json(folder / "audit.json", audit))
    for logger in loggers:
        logger.log_hyperparams(redacted(config))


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
