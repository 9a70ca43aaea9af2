"""From the job that a user has asked for to the plan of its run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anydet.config.data import check_size_keys
from anydet.config.given import Given
from anydet.config.schema import TrainJob
from anydet.config.stored_run import keys_given_to
from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.datasets.matching import note_crowded_images
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.training.resume import checkpoint_to_resume, last_checkpoint, why_from_the_start
from anydet.training.standing import for_validation_on, has_other_data
from anydet.weights.checkpoints import Checkpoint
from anydet.weights.initial import fetch_weights
from anydet.workflows.crowding import note_on_room, with_room_for
from anydet.workflows.earlier_runs import run_of_checkpoint, run_of_weights, starting_checkpoint
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto.choices import Choice
from anydet.workflows.train.auto.choosing import Chosen, choose_settings
from anydet.workflows.train.borrowing import probe_weights
from anydet.workflows.train.budget import time_plan, within_budget
from anydet.workflows.train.labels import Labels
from anydet.workflows.train.plan import Plan, plan_for


def settle(
    asked: TrainJob, invocation: Invocation, hardware: Hardware, ranks: Ranks
) -> Plan[TrainJob]:
    """Decide all that the job leaves open. Every rank calls this, and gets the same plan."""
    notes = check_size_keys(asked.data, () if asked.resume else invocation.overrides)
    resumed = checkpoint_to_resume(asked.resume, ranks)
    notes += why_from_the_start(asked.resume, resumed)
    last = last_checkpoint(asked.resume or "")
    earlier = run_of_checkpoint(resumed, last) if resumed else run_of_weights(asked.model)

    # The labels, and what `experiment=auto` makes of them.
    if asked.auto_settings:
        chosen = choose_settings(asked, earlier, invocation, hardware, ranks)
        _show_choices(chosen.choices, invocation.display)
    else:
        chosen = Chosen(asked, Labels.read(asked.data, asked.task, earlier))
    dataset = chosen.labels.for_job(chosen.job)

    # The model's limits, then what the device and the weights decide, and last the length.
    job = _with_room(chosen.job, dataset, invocation.given, resumed, ranks)
    notes += note_on_room(chosen.job.model, job.model)
    if not resumed:
        job = _with_borrowed_classes(job, dataset, invocation, hardware, ranks)
    plan = plan_for(job, dataset, hardware, ranks, for_validation_on(resumed, dataset))
    if job.fits_budget:
        plan = within_budget(plan, chosen.speed or time_plan(plan), invocation.started)
    return plan.noting(*notes)


def _with_room(
    job: TrainJob, dataset: Dataset, given: Given, resumed: Checkpoint | None, ranks: Ranks
) -> TrainJob:
    """The job with the limits that its images need, apart from those given now or earlier."""
    if resumed and not has_other_data(resumed, dataset):
        return job
    if resumed:
        earlier = ranks.on_rank_zero(lambda: keys_given_to(Path(job.resume or "")))
        given = Given(given.names | earlier)
    model = with_room_for(dataset, job.model, given)
    if model != job.model:
        note_crowded_images(dataset, model.limits.max_detections, model.proposals)
    return replace(job, model=model)


def _with_borrowed_classes(
    job: TrainJob, dataset: Dataset, invocation: Invocation, hardware: Hardware, ranks: Ranks
) -> TrainJob:
    """The job with `finetune.borrow` settled, if it starts from a published detector."""
    weights = job.model.weights
    if not (weights and job.task.family == "detector") or starting_checkpoint(job.model):
        return job
    with invocation.off_the_clock():
        fetch_weights(job.model)
    if job.finetune.borrow is not None:
        return job
    borrow = ranks.on_rank_zero(lambda: probe_weights(job, dataset, hardware).borrow)
    return replace(job, finetune=replace(job.finetune, borrow=borrow))


def _show_choices(choices: Sequence[Choice], display: Display) -> None:
    display.say("Chosen for this data. Give any of these yourself to change it.")
    for choice in choices:
        display.say(f"  # {choice.reason}", "dim")
        display.say(f"  {choice.overrides}")
    display.say()
