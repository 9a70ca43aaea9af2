"""`experiment=auto`: the choices, in the order in which they build on each other."""

from dataclasses import replace
from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.datasets.splits.record import EarlierRun
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.weights.places import is_published
from anydet.weights.published import published
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.candidates import Availability, candidates_for
from anydet.workflows.train.auto.choices import Choice
from anydet.workflows.train.auto.lengths import images_per_epoch
from anydet.workflows.train.auto.situation import Situation, survey
from anydet.workflows.train.auto.spending import Spending, spend_by_fixed_costs, spend_by_forecast
from anydet.workflows.train.auto.start import Contest, choose_gentle_tuning
from anydet.workflows.train.budget import Speed, speed_of
from anydet.workflows.train.labels import Labels


class Chosen(NamedTuple):
    """A job with its choices made, and what choosing has found out that the run needs too."""

    job: TrainJob
    labels: Labels
    choices: tuple[Choice, ...] = ()
    speed: Speed | None = None


def _spend(situation: Situation, has_budget: bool) -> Spending:
    if situation.on_cpu or situation.hardware.backend.compiles_per_shape:
        return spend_by_fixed_costs(situation, has_budget)
    return spend_by_forecast(situation)


def choose_settings(
    asked: TrainJob,
    earlier: EarlierRun | None,
    invocation: Invocation,
    hardware: Hardware,
    ranks: Ranks,
) -> Chosen:
    """Read the labels, and make every choice that the user has left open. Every rank calls this."""
    situation = survey(asked, earlier, invocation, hardware, ranks)
    train, labels = situation.train, situation.labels

    # Starting weights that the user has given.
    start = situation.start
    if "model" in invocation.inherited:
        start.made.append(Choice(f"model={start['model_name']}", "the model of model.weights"))
    if is_published(weights := asked.model.weights or ""):
        choose_gentle_tuning(start, published(weights), situation)

    # The size of the model and its images, the batch, and the length; again for a better start.
    candidates = candidates_for(situation)
    availability = Availability(candidates if ranks.rank == 0 else [])
    spending = _spend(situation, asked.fits_budget)
    if candidates:
        contest = Contest(situation, spending, invocation)
        if better := ranks.on_rank_zero(lambda: contest.winner(candidates, availability)):
            situation = replace(situation, start=better, started=invocation.started)
            spending = _spend(situation, asked.fits_budget)
    choices, images, forecast = spending

    # What depends on the length.
    rules.choose_augmentation(choices, train, images / images_per_epoch(choices.job(), train))
    rules.choose_second_pass(choices, images)
    if situation.on_cpu:  # Muon's many small products have not been timed on an accelerator
        rules.choose_quick_heads(choices, images)

    job, speed = choices.job(), None
    # The clock corrects a forecast, unless the schedule is a user's own, which cannot stretch.
    if forecast and not job.schedule.arguments:
        speed = speed_of(forecast.of(job), job, labels.dataset, ranks.count)
    return Chosen(job, labels, tuple(choices.made), speed)
