"""A few training steps with a model that is then thrown away, for their time and memory."""

import gc
import statistics
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from time import perf_counter
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback

from anydet.batches.loading.loaders import Loaders
from anydet.config.schema import RecipeJob
from anydet.datasets.dataset import Dataset
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.structures import Batch
from anydet.training.callbacks.budget import seconds_to_predict
from anydet.training.callbacks.stopwatch import Stopwatch
from anydet.training.loops import TimelineLoop
from anydet.training.module import TrainingModule
from anydet.training.timeline import Timeline
from anydet.training.trainer import build_trainer, lightning_errors
from anydet.workflows import preparation

_WARMUP_AND_TIMED = {True: (1, 3), False: (5, 5)}  # batches, on a CPU and elsewhere
_SPEED_ARGUMENTS = ("benchmark", "deterministic", "detect_anomaly")  # of Lightning's Trainer
_STILL = 1e-12  # a learning rate that takes the usual time, and cannot diverge


class Trial(NamedTuple):
    """What one batch takes, on the slowest rank. Times are in seconds."""

    training: float
    loading: float  # with all the workers at it; 0 where `training` includes it
    predicting: float
    memory: float  # the share of the device's, or NaN if the device does not tell

    @property
    def seconds(self) -> float:
        """From one batch to the next."""
        return max(self.training, self.loading)


def _is_cpu(hardware: Hardware) -> bool:
    return hardware.device.type == "cpu"


def _share_of_memory(hardware: Hardware) -> float:
    """What torch has reserved, as that includes a graph's buffers, out of what it could."""
    with suppress(AttributeError, KeyError, RuntimeError):
        reserved = hardware.backend.memory(hardware.index)["reserved"]
        free, _ = torch.get_device_module(hardware.device.type).mem_get_info(hardware.index)
        return reserved / (reserved + free)
    return float("nan")


class _AfterSteps(Callback):
    """Measures what needs the model on its device, which Lightning takes it from at the end."""

    def __init__(self, module: TrainingModule, hardware: Hardware) -> None:
        self.module, self.hardware = module, hardware
        self.predicting, self.memory = 0.0, float("nan")

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.batch = args[3]

    def on_train_end(self, *args: Any) -> None:
        if _is_cpu(self.hardware):
            self.predicting = seconds_to_predict(self.module, self.batch)
        else:  # where a first prediction would take seconds to load its kernels
            self.memory = _share_of_memory(self.hardware)


def _one_batch(
    job: RecipeJob, dataset: Dataset, loaders: Loaders, timeline: Timeline
) -> tuple[Batch, float]:
    """The run's first batch, and the seconds that a worker takes to make it a second time."""
    alone = replace(loaders, settings=replace(loaders.settings, num_workers=0))
    batches = preparation.training_batches(job, dataset, alone, timeline, 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        next(iter(batches))
        started = perf_counter()
        return next(iter(batches)), perf_counter() - started
    finally:
        torch.set_num_threads(threads)


def _shortened(job: RecipeJob, batches: int) -> RecipeJob:
    arguments = {k: v for k, v in job.trainer.arguments.items() if k in _SPEED_ARGUMENTS}
    steps = -(-batches // job.trainer.accumulate_grad_batches)
    trainer = replace(job.trainer, max_steps=steps, max_epochs=None, earlier_lengths=())
    trainer = replace(trainer, limit_val_batches=0, arguments=arguments)
    if job.finetune.unfreeze_at is not None:
        job = replace(job, finetune=replace(job.finetune, unfreeze_at=0))
    data, optimizer = replace(job.data, loader="torch"), replace(job.optimizer, lr=_STILL)
    return replace(job, trainer=trainer, data=data, optimizer=optimizer)


def _trial_of_rank(job: RecipeJob, dataset: Dataset, hardware: Hardware, ranks: Ranks) -> Trial:
    on_cpu = _is_cpu(hardware)
    warmup, timed = _WARMUP_AND_TIMED[on_cpu]
    job, module, _ = preparation.build_module(
        _shortened(job, warmup + timed), dataset, hardware, ranks
    )
    loaders = preparation.make_loaders(job.data, job.task, job.fixed_shapes, hardware, ranks)
    timeline, loading = module.recipe.timeline, 0.0
    if on_cpu:
        batches: Iterable[Batch] = preparation.training_batches(job, dataset, loaders, timeline, 0)
    else:  # each new shape has slow first steps, and workers take time to start
        batch, loading = _one_batch(job, dataset, loaders, timeline)
        batches = repeat(batch)
    watch, after = Stopwatch(hardware, warmup, timed, None), _AfterSteps(module, hardware)
    trainer = build_trainer(hardware, job.trainer, [watch, after], ddp=job.ddp)
    trainer.fit_loop = TimelineLoop(trainer, timeline, 0, 0)
    with lightning_errors():
        trainer.fit(module, batches)
    training = statistics.median(watch.seconds)
    return Trial(
        training, loading / loaders.batches_at_once, after.predicting or training, after.memory
    )


def take_trial(job: RecipeJob, dataset: Dataset, hardware: Hardware, ranks: Ranks) -> Trial:
    """Train as the run will, through the same module and Trainer. Every rank calls this."""
    own = _trial_of_rank(job, dataset, hardware, ranks)
    gc.collect()  # the Trainer and the module refer to each other, and hold the device's memory
    return Trial(*map(max, zip(*ranks.all_gather(own), strict=True)))
