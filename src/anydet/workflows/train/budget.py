"""A run's speed, known before it starts, and fitting its length to `budget_minutes`."""

import math
from dataclasses import replace
from typing import NamedTuple

from anydet.config.overrides import key_of
from anydet.config.schema import RecipeJob, TrainJob
from anydet.datasets.dataset import Dataset
from anydet.datasets.index import Index
from anydet.training.callbacks.budget import Budget
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.plan import Plan
from anydet.workflows.train.trial import Trial, take_trial
from anydet_runtime.predict.tiles import tiles_of

_VALIDATION_SHARE, _MOST_VALIDATIONS = 0.05, 10  # of a budget; in it
_FEWEST_STEPS = 10


class Speed(NamedTuple):
    """The seconds that the slowest rank takes, and the batches that it validates."""

    step: float
    validation: float
    validation_batches: float
    test_share: float = 0.0  # what scoring the test split takes, beside a validation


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


def _validation_batches(job: RecipeJob, val: Index, ranks: int) -> float:
    rules, limit = job.data.preprocessing, job.trainer.limit_val_batches
    inputs, batches = len(val), len(val) / job.data.batch_size / ranks
    if rules.tile:
        inputs = sum(len(tiles_of(val.size(row), rules)) for row in range(len(val)))
        batches = len(val) / ranks
    share = 1.0 if limit is None else limit if isinstance(limit, float) else min(limit / batches, 1)
    return share * inputs / job.data.batch_size / ranks


def speed_of(trial: Trial, job: RecipeJob, dataset: Dataset, ranks: int) -> Speed:
    """What a step and a validation take, if a batch takes what it did in the `trial`."""
    count = _validation_batches(job, dataset.splits["val"], ranks)
    step, test = trial.seconds * job.trainer.accumulate_grad_batches, dataset.splits.get("test")
    tested = _validation_batches(job, test, ranks) if test and len(test.labels) else 0
    return Speed(step, trial.predicting * count, count, tested / count if count else 0)


def time_plan(plan: Plan[RecipeJob]) -> Speed:
    """Measure a run's speed. Every rank calls this."""
    return speed_of(take_trial(plan), plan.job, plan.dataset, plan.ranks.count)


def within_budget(plan: Plan[TrainJob], speed: Speed, started: float) -> Plan[TrainJob]:
    """The plan with its budget, and with a first length, which the clock will correct."""
    job, ranks = plan.job, plan.ranks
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
    trainer = replace(trainer, max_steps=plan.first_step + left, earlier_lengths=())
    return replace(plan, job=replace(job, trainer=trainer), budget=budget).noting(*notes)
