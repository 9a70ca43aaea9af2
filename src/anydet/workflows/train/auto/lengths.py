"""The length of a run, counted in the images or tiles that it trains on."""

import math

from anydet.batches.loading.plans import repeats_per_epoch
from anydet.config.schema import TrainJob
from anydet.datasets.index import Index
from anydet.workflows.train.auto.choices import Choices

# Epochs, and the fewest images.
SHORT = 12, 3000
ENOUGH = 24, 12_000  # more time than that goes into a larger model


def images_per_epoch(job: TrainJob, train: Index) -> int:
    """With tiles and repeats."""
    return int(repeats_per_epoch(train, job.data.preprocessing, job.augment.repeat_rare).sum())


def images_of(length: tuple[int, int], job: TrainJob, train: Index) -> int:
    """The images of a run that is `SHORT`, or long `ENOUGH`."""
    epochs, fewest = length
    return max(epochs * images_per_epoch(job, train), fewest)


def given_images(job: TrainJob, train: Index, ranks: int) -> int:
    """The length that the job's own keys give it, or 0."""
    steps, epochs = job.trainer.max_steps or 0, job.trainer.max_epochs or 0
    given = steps * job.images_per_step(ranks), epochs * images_per_epoch(job, train)
    return min((n for n in given if n > 0), default=job.schedule.images or 0)


def choose_length(choices: Choices, train: Index, ranks: int, length: tuple[int, int]) -> int:
    """Give a run without a budget this `length`, unless it has one, and return its images."""
    job = choices.job()
    if images := given_images(job, train, ranks):
        return images
    images = images_of(length, job, train)
    reason = f"{length[0]} epochs, and at least {length[1]:,} images; or give budget_minutes"
    choices.choose(reason, {"trainer.max_steps": math.ceil(images / job.images_per_step(ranks))})
    return images
