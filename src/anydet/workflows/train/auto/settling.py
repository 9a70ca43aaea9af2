"""From a config with `auto_settings` to a job in which everything is chosen."""

from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.datasets.dataset import Dataset
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.choices import Choice
from anydet.workflows.train.auto.lengths import images_per_epoch
from anydet.workflows.train.auto.situation import survey
from anydet.workflows.train.auto.spending import spend_by_fixed_costs, spend_by_forecast
from anydet.workflows.train.timing import Speed, speed_of


class Settled(NamedTuple):
    """A job with its choices made, and what choosing has found out that the run needs too."""

    job: TrainJob
    choices: list[Choice]
    dataset: Dataset | None  # for `load_training_data`
    speed: Speed | None


def choose_settings(
    job: TrainJob, invocation: Invocation, hardware: Hardware, ranks: Ranks
) -> Settled:
    """Make every choice that the user has left open. Every rank calls this."""
    situation = survey(job, invocation, hardware)
    if situation.on_cpu or hardware.backend.compiles_per_shape:
        choices, images, forecast = spend_by_fixed_costs(situation, job.fits_budget, ranks)
    else:
        choices, images, forecast = spend_by_forecast(situation, ranks)
    train = situation.train
    rules.choose_augmentation(choices, train, images / images_per_epoch(choices.job(), train))
    rules.choose_second_pass(choices, images)
    if situation.on_cpu:  # Muon's many small products have not been timed on an accelerator
        rules.choose_quick_masks(choices, images)
    job, speed = choices.job(), None
    # The clock corrects a forecast, unless the schedule is a user's own, which cannot stretch.
    if forecast and not job.schedule.arguments:
        speed = speed_of(forecast.of(job), job, situation.dataset, ranks.count)
    return Settled(job, choices.made, situation.dataset_for(job), speed)
