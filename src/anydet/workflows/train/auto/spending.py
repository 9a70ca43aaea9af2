"""Spending a device's time: the size of the model and its images, the batch and the length."""

import copy
import math
import time
from dataclasses import replace
from typing import NamedTuple

from anydet.config.schema import TrainJob
from anydet.hardware.distributed.ranks import Ranks
from anydet.models.backbones.timm_networks import PretrainedUnavailable, create_network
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
    images_per_step,
)
from anydet.workflows.train.auto.situation import DETAILED, LARGEST, SMALLEST, USUAL, Situation
from anydet.workflows.train.timing import time_job
from anydet.workflows.train.trial import take_trial

_COSTS = {LARGEST: 12.0, USUAL: 2.0}  # of an image on a CPU, roughly, beside the smallest size's
_SPARE_SECONDS = 300.0  # that a GPU without a budget may take for a larger or a longer run
_VALIDATIONS = 10  # in a run that takes no longer than that


class Spending(NamedTuple):
    """The choices so far, and the images that the run will see."""

    choices: Choices
    images: float
    forecast: Forecast | None = None


def spend_by_fixed_costs(situation: Situation, has_budget: bool, ranks: Ranks) -> Spending:
    """For a CPU or a TPU, where a trial takes so long that only a budget is worth one."""
    train = situation.train
    choices = situation.choices_for(SMALLEST if situation.on_cpu or has_budget else USUAL)
    if not has_budget:
        return Spending(choices, choose_length(choices, train, ranks.count, SHORT))
    job, dataset = situation.loaded(choices.job())
    steps = 60 * (job.budget_minutes or 0) / time_job(job, dataset, situation.hardware, ranks).step
    images, enough = steps * images_per_step(job, ranks.count), images_of(ENOUGH, job, train)
    for size, cost in _COSTS.items():
        if images / cost >= enough:
            return Spending(situation.choices_for(size), images / cost)
    return Spending(choices, images)


def _forecast(situation: Situation, usual: Choices, ranks: Ranks) -> Forecast:
    """Try the `usual` choices, with all the augmentation that the loader may have to do."""
    varied = copy.deepcopy(usual)
    rules.choose_augmentation(varied, situation.train, ENOUGH[0])
    tried = replace(varied.job(), compile=False)  # a minute, for a model that is thrown away
    trial = take_trial(*situation.loaded(tried), situation.hardware, ranks)
    return Forecast(tried, trial, situation.train, ranks.count)


def _has_backbone(job: TrainJob, tried: TrainJob) -> bool:
    """Whether a job can get its backbone's weights. A machine may hold only the tried one's."""
    backbone = job.model.timm_backbone
    is_fetched = backbone and backbone.pretrained and not (backbone.weights or job.model.weights)
    if backbone and is_fetched and backbone != tried.model.timm_backbone:
        try:
            create_network(backbone.name, pretrained=True)
        except PretrainedUnavailable:
            return False
    return True


def _largest_size(
    situation: Situation, usual: Choices, forecast: Forecast, seconds: float, ranks: Ranks
) -> Choices:
    """The largest that fits in memory, and whose run is long enough and takes at most `seconds`."""
    for size in (LARGEST, DETAILED, USUAL):
        choices = usual if size == USUAL else situation.choices_for(size)
        job = choices.job()
        enough = images_of(ENOUGH, job, situation.train)
        given = 0 if job.fits_budget else given_images(job, situation.train, ranks.count)
        has_time = forecast.images_in(seconds, job) >= (given or enough) >= enough
        suits = forecast.fits(job) and (has_time or (size == USUAL and not job.fits_budget))
        if suits and all(ranks.all_gather(_has_backbone(job, forecast.tried))):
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


def spend_by_forecast(situation: Situation, ranks: Ranks) -> Spending:
    """For a GPU, from one trial."""
    usual, train = situation.choices_for(USUAL), situation.train
    job = usual.job()
    given = 0 if job.fits_budget else given_images(job, train, ranks.count)
    if 0 < given < images_of(ENOUGH, job, train):  # too short for anything larger
        return Spending(usual, given)
    forecast, seconds = _forecast(situation, usual, ranks), _SPARE_SECONDS
    if job.fits_budget:
        spent = ranks.broadcast(time.time() - situation.invocation.started)
        seconds = max(60 * (job.budget_minutes or 0) - spent, 0)
    choices = _largest_size(situation, usual, forecast, seconds, ranks)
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
