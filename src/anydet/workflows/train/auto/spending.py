"""Spending a device's time: the size of the model and its images, the batch and the length."""

import copy
import math
import time
from dataclasses import replace
from typing import NamedTuple

from anydet.weights.backbones import can_fetch_backbone
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.choices import Choices
from anydet.workflows.train.auto.forecast import Forecast
from anydet.workflows.train.auto.lengths import (
    ENOUGH,
    SHORT,
    choose_length,
    given_images,
    images_of,
    images_per_epoch,
)
from anydet.workflows.train.auto.situation import DETAILED, LARGEST, SMALLEST, USUAL, Situation
from anydet.workflows.train.budget import time_plan
from anydet.workflows.train.trial import take_trial

_COSTS = {LARGEST: 12.0, USUAL: 2.0}  # of an image on a CPU, roughly, beside the smallest size's
_SPARE_SECONDS = 300.0  # that a GPU without a budget may take for a larger or a longer run
_VALIDATIONS = 10  # in a run that takes no longer than that


class Spending(NamedTuple):
    """The choices so far, and the images that the run will see."""

    choices: Choices
    images: float
    forecast: Forecast | None = None


def spend_by_fixed_costs(situation: Situation, has_budget: bool) -> Spending:
    """For a CPU or a TPU, where a trial takes so long that only a budget is worth one."""
    train, ranks = situation.train, situation.ranks
    choices = situation.choices_for(SMALLEST if situation.on_cpu or has_budget else USUAL)
    if not has_budget:
        return Spending(choices, choose_length(choices, train, ranks.count, SHORT))
    job = choices.job()
    steps = 60 * (job.budget_minutes or 0) / time_plan(situation.plan(job)).step
    images, enough = steps * job.images_per_step(ranks.count), images_of(ENOUGH, job, train)
    for size, cost in _COSTS.items():
        if images / cost >= enough:
            return Spending(situation.choices_for(size), images / cost)
    return Spending(choices, images)


def _forecast(situation: Situation, usual: Choices) -> Forecast:
    """Try the `usual` choices, with all the augmentation that the loader may have to do."""
    varied = copy.deepcopy(usual)
    rules.choose_augmentation(varied, situation.train, ENOUGH[0])
    tried = replace(varied.job(), compile=False)  # a minute, for a model that is thrown away
    return Forecast(
        tried, take_trial(situation.plan(tried)), situation.train, situation.ranks.count
    )


def _largest_size(
    situation: Situation, usual: Choices, forecast: Forecast, seconds: float
) -> Choices:
    """The largest that fits in memory, and whose run is long enough and takes at most `seconds`."""
    ranks = situation.ranks
    for size in (LARGEST, DETAILED, USUAL):
        choices = usual if size == USUAL else situation.choices_for(size)
        job = choices.job()
        enough = images_of(ENOUGH, job, situation.train)
        given = 0 if job.fits_budget else given_images(job, situation.train, ranks.count)
        has_time = forecast.images_in(seconds, job) >= (given or enough) >= enough
        suits = forecast.fits(job) and (has_time or (size == USUAL and not job.fits_budget))
        if suits and all(ranks.all_gather(can_fetch_backbone(job.model))):
            return choices
    return situation.choices_for(SMALLEST)


def _choose_validations(choices: Choices, forecast: Forecast, images: float) -> None:
    """A validation and its checkpoints can take longer than an epoch of a small dataset."""
    job = choices.job()
    epochs = images / images_per_epoch(job, forecast.train)
    seconds = images / forecast.images_in(1, job)
    is_open = not choices.is_given("trainer.check_val_every_n_epoch", "early_stopping_patience")
    if is_open and epochs > _VALIDATIONS and seconds <= _SPARE_SECONDS:
        batches = images / (job.data.batch_size * forecast.ranks)
        reason = f"an epoch takes only about {seconds / epochs:.1f} seconds"
        choices.choose(reason, {"trainer.val_check_interval": math.ceil(batches / _VALIDATIONS)})


def spend_by_forecast(situation: Situation) -> Spending:
    """For a GPU, from one trial."""
    usual, train, ranks = situation.choices_for(USUAL), situation.train, situation.ranks
    asked = usual.job()
    given = 0 if asked.fits_budget else given_images(asked, train, ranks.count)
    if 0 < given < images_of(ENOUGH, asked, train):  # too short for anything larger
        return Spending(usual, given)
    forecast, seconds = _forecast(situation, usual), _SPARE_SECONDS
    if asked.fits_budget:
        spent = ranks.broadcast(time.time() - situation.started)
        seconds = max(60 * (asked.budget_minutes or 0) - spent, 0)
    choices = _largest_size(situation, usual, forecast, seconds)
    job = choices.job()
    images = forecast.images_in(seconds, job)
    length = ENOUGH if images >= images_of(ENOUGH, job, train) else SHORT
    if not job.fits_budget:
        images = given_images(job, train, ranks.count) or images_of(length, job, train)
    batch = forecast.batch_size(job, images)
    if (job.trainer.max_steps or 0) > 0:  # which a larger batch would make a longer run
        batch = job.data.batch_size
    reason = f"the device should train on about {forecast.images_in(1, job):,.0f} images a second"
    choices.revise(reason, "data.batch_size", batch)
    if not job.fits_budget:
        choose_length(choices, train, ranks.count, length)
        _choose_validations(choices, forecast, images)
    return Spending(choices, images, forecast)
