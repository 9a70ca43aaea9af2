"""`experiment=auto`: the choices, in the order in which they build on each other."""

from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.datasets.splits.record import EarlierRun
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.choices import Choice
from anydet.workflows.train.auto.lengths import images_per_epoch
from anydet.workflows.train.auto.situation import survey
from anydet.workflows.train.auto.spending import spend_by_fixed_costs, spend_by_forecast
from anydet.workflows.train.budget import Speed, speed_of
from anydet.workflows.train.labels import Labels


class Chosen(NamedTuple):
    """A job with its choices made, and what choosing has found out that the run needs too."""

    job: TrainJob
    labels: Labels
    choices: tuple[Choice, ...] = ()
    speed: Speed | None = None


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

    # The start, which holds for every size that is weighed next.
    if "model" in invocation.inherited:
        name = situation.start["model_name"]
        situation.start.made.append(Choice(f"model={name}", "the model of model.weights"))

    # The size of the model and its images, the batch, and the length.
    if situation.on_cpu or hardware.backend.compiles_per_shape:
        choices, images, forecast = spend_by_fixed_costs(situation, asked.fits_budget)
    else:
        choices, images, forecast = spend_by_forecast(situation)

    # What depends on the length.
    rules.choose_augmentation(choices, train, images / images_per_epoch(choices.job(), train))
    rules.choose_second_pass(choices, images)
    if situation.on_cpu:  # Muon's many small products have not been timed on an accelerator
        rules.choose_quick_masks(choices, images)

    job, speed = choices.job(), None
    # The clock corrects a forecast, unless the schedule is a user's own, which cannot stretch.
    if forecast and not job.schedule.arguments:
        speed = speed_of(forecast.of(job), job, labels.dataset, ranks.count)
    return Chosen(job, labels, tuple(choices.made), speed)
