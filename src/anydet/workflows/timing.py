"""Timing a few steps of a job before it starts, and fitting its length to `budget_minutes`."""

import math
import statistics
from dataclasses import replace
from itertools import islice
from time import perf_counter
from typing import NamedTuple

import torch
from lightning.fabric.utilities import move_data_to_device

from anydet.config.overrides import key_of
from anydet.config.schema import RecipeJob, TrainJob
from anydet.data.dataset import Dataset
from anydet.data.transforms.tiles import tiles_of
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.training.callbacks.budget import Budget
from anydet.training.compiling import uncompiled
from anydet.workflows import preparation
from anydet.workflows.invocation import Invocation

_WARMUP_AND_TIMED = {True: (1, 3), False: (4, 8)}  # batches, on a CPU and elsewhere
_VALIDATION_SHARE, _MOST_VALIDATIONS = 0.05, 10  # of a budget; in it
_FEWEST_STEPS = 10


class Speed(NamedTuple):
    """The seconds that the slowest rank takes, and the batches that it validates."""

    step: float
    validation: float
    validation_batches: float


def with_budget_first(invocation: Invocation) -> Invocation:
    """A budget in the overrides replaces a config file's length, and yields to an override's."""
    config, given = invocation.config, set(map(key_of, invocation.overrides))
    if not ("budget_minutes" in given and config["budget_minutes"]) or config.get("resume"):
        return invocation
    lengths = {k: v for k, v in config["trainer"].items() if f"trainer.{k}" in given}
    if lengths.get("max_steps") or lengths.get("max_epochs"):
        note = "budget_minutes does not set the length beside trainer.max_steps or max_epochs."
        return replace(invocation, notes=[*invocation.notes, note])
    trainer = config["trainer"] | {"max_steps": None, "max_epochs": None, "earlier_lengths": []}
    return replace(invocation, config=config | {"trainer": trainer})


def _validation_batches(job: RecipeJob, dataset: Dataset, ranks: int) -> float:
    val, rules, limit = dataset.splits["val"], job.data.preprocessing, job.trainer.limit_val_batches
    inputs, batches = len(val), len(val) / job.data.batch_size / ranks
    if rules.tile:
        inputs = sum(len(tiles_of(val.size(row), rules)) for row in range(len(val)))
        batches = len(val) / ranks
    share = 1.0 if limit is None else limit if isinstance(limit, float) else min(limit / batches, 1)
    return share * inputs / job.data.batch_size / ranks


def time_job(job: RecipeJob, dataset: Dataset, hardware: Hardware, ranks: Ranks) -> Speed:
    """Take a few steps with a model that is then thrown away. Every rank calls this."""
    backend, (warmup, timed) = hardware.backend, _WARMUP_AND_TIMED[hardware.device.type == "cpu"]
    trainer = replace(job.trainer, max_steps=warmup + timed, max_epochs=None, earlier_lengths=())
    job, module, _ = preparation.build_module(
        replace(job, trainer=trainer), dataset, hardware, ranks
    )
    loaders = preparation.make_loaders(job.data, job.task, job.fixed_shapes, hardware, ranks)
    batches = preparation.training_batches(job, dataset, loaders, module.recipe.timeline, 0)
    precision = backend.precision_plugin(hardware.precision, hardware.index)

    def clock() -> float:
        backend.finish_step()
        backend.synchronize(hardware.index)
        return perf_counter()

    for group in module.optimizer.param_groups:
        group["lr"] = 0.0  # the time is the same, and nothing can diverge
    steps, predictions, started = [], [], clock()
    for on_host in islice(batches, warmup + timed):
        batch = move_data_to_device(on_host, hardware.device)
        with precision.forward_context():
            losses = module.model(batch)
        torch.stack(list(losses.values())).sum().backward()
        module.optimizer.step()
        module.optimizer.zero_grad()
        steps.append(clock() - started)
        started = clock()
    for _ in range(2):
        with precision.forward_context(), uncompiled(job.compile):
            module.model.eval().predict(batch)
        predictions.append(clock() - started)
        started = clock()
    step = statistics.median(steps[warmup:]) * job.trainer.accumulate_grad_batches
    count = _validation_batches(job, dataset, ranks.count)
    speeds = ranks.all_gather((step, min(predictions) * count, count))
    return Speed(*map(max, zip(*speeds, strict=True)))


def fit_to_budget(
    job: TrainJob, speed: Speed, started: float, step: int, ranks: Ranks
) -> tuple[TrainJob, Budget, list[str]]:
    """The job with a first length, for a run that has taken `step` steps; and notes."""
    assert job.budget_minutes
    budget = Budget(60 * job.budget_minutes, started, *speed)
    affordable = int(_VALIDATION_SHARE * budget.total / max(speed.validation, 1.0))
    between = min(max(affordable, 1), _MOST_VALIDATIONS) - 1
    left, trainer, notes = ranks.broadcast(budget.steps_left(between)), job.trainer, []
    if left < _FEWEST_STEPS:
        needed = job.budget_minutes + (_FEWEST_STEPS - left) * speed.step / 60
        notes.append(
            f"budget_minutes={job.budget_minutes:g} is too short for starting, {_FEWEST_STEPS} "
            f"steps and a validation, which need about {needed:.1f}. The run will end late."
        )
        left = _FEWEST_STEPS
    if not (trainer.val_check_interval or trainer.check_val_every_n_epoch):
        # The half keeps the last two validations apart, although the length will still change.
        every = math.ceil(left / (between + 0.5))
        trainer = replace(trainer, val_check_interval=every * trainer.accumulate_grad_batches)
    trainer = replace(trainer, max_steps=step + left, earlier_lengths=())
    return replace(job, trainer=trainer), budget, notes
