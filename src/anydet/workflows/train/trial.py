"""A few training steps with a model that is then thrown away, for their time and memory."""

import gc
import statistics
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from time import perf_counter
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback

from anydet.config.schema import RecipeJob
from anydet.hardware.selection import Hardware
from anydet.structures import Batch
from anydet.training.callbacks.budget import seconds_to_predict
from anydet.training.callbacks.stopwatch import Stopwatch
from anydet.training.module import TrainingModule
from anydet.workflows.train.plan import Plan
from anydet.workflows.train.run import Run, build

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


def _one_batch(run: Run) -> tuple[Batch, float]:
    """The run's first batch, and the seconds that a worker takes to make it a second time."""
    alone = replace(run.loaders, settings=replace(run.loaders.settings, num_workers=0))
    batches = replace(run, loaders=alone).batches()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        next(iter(batches))
        started = perf_counter()
        return next(iter(batches)), perf_counter() - started
    finally:
        torch.set_num_threads(threads)


def _shortened(plan: Plan[RecipeJob], batches: int) -> Plan[RecipeJob]:
    """So many batches of the run's costliest part, which start from its weights."""
    job = plan.job.for_timing(-(-batches // plan.job.trainer.accumulate_grad_batches)).unfrozen()
    arguments = {k: v for k, v in job.trainer.arguments.items() if k in _SPEED_ARGUMENTS}
    still = replace(
        job,
        trainer=replace(job.trainer, arguments=arguments),
        data=replace(job.data, loader="torch"),
        optimizer=replace(job.optimizer, lr=_STILL),
    )
    return replace(plan, job=still, resumed=plan.resumed and replace(plan.resumed, training=None))


def _trial_of_rank(plan: Plan[RecipeJob]) -> Trial:
    on_cpu = _is_cpu(plan.hardware)
    warmup, timed = _WARMUP_AND_TIMED[on_cpu]
    run, batches, loading = build(_shortened(plan, warmup + timed)), None, 0.0
    # Each new shape has slow first steps on an accelerator, and workers take time to start. With
    # cached features, an image is slow only the first time.
    if not on_cpu or plan.job.finetune.caches_features(plan.hardware.device):
        batch, seconds = _one_batch(run)
        batches, loading = repeat(batch), seconds / run.loaders.batches_at_once
    watch = Stopwatch(plan.hardware, warmup, timed, None)
    after = _AfterSteps(run.module, plan.hardware)
    run.fit([watch, after], batches=batches)
    training = statistics.median(watch.seconds)
    return Trial(training, loading, after.predicting or training, after.memory)


def take_trial(plan: Plan[RecipeJob]) -> Trial:
    """Train as the run will, through the same module and Trainer. Every rank calls this."""
    own = _trial_of_rank(plan)
    gc.collect()  # the Trainer and the module refer to each other, and hold the device's memory
    return Trial(*map(max, zip(*plan.ranks.all_gather(own), strict=True)))
