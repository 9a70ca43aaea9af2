"""`anydet benchmark`: time the steps that `train` would take, and keep nothing that they learn."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from anydet.bounds import positive
from anydet.commands.batch_search import completes, largest_that_fits
from anydet.commands.console import make_console, print_fields, print_notes, tidy_library_output
from anydet.commands.jobs import Outcome
from anydet.commands.outputs import check_output_dir, create_output_dir, write_json
from anydet.commands.preparation import Prepared, prepare
from anydet.commands.train_job import TrainJob, parse_train_job
from anydet.commands.training_record import describe_run
from anydet.data.largest_batch import largest_batch
from anydet.errors import UserError
from anydet.hardware.host_memory import limit_to_available
from anydet.hardware.launch import launch
from anydet.hardware.membership import find_membership
from anydet.hardware.selection import Hardware
from anydet.settings import parse_settings
from anydet.structures import Batch
from anydet.training.stopwatch import TRACED_STEPS, Stopwatch
from anydet.training.trainers import build_trainer, interruptible, quieten_lightning

_PERCENTILES = (50, 90, 99)
_SPEED = "benchmark/images_per_second"
_UNUSED = {"tracking": {}, "scorer": "hotcoco"}  # nothing is logged or scored


@dataclass(frozen=True)
class Measurement:
    steps: int = positive(20)
    warmup_steps: int = positive(5)
    profile: bool = False
    largest_batch_up_to: int | None = positive(None)


def _prepare(job: TrainJob, plan: Measurement, hardware: Hardware) -> Prepared:
    tidy_library_output()
    quieten_lightning()
    steps = plan.warmup_steps + plan.steps + TRACED_STEPS * plan.profile
    trainer = replace(job.trainer, max_steps=steps, max_epochs=None, limit_val_batches=0)
    return prepare(replace(job, trainer=trainer), hardware, hardware.backend.ranks())


@interruptible()
def _take_steps(
    run: Prepared, batches: Iterable[Batch], plan: Measurement, trace: Path | None
) -> Stopwatch:
    per_step = run.job.trainer.accumulate_grad_batches
    watch = Stopwatch(run.hardware, plan.warmup_steps * per_step, plan.steps * per_step, trace)
    trainer = build_trainer(run.hardware, run.job.trainer, [watch], **run.job.lightning)
    trainer.fit(run.learner, batches)
    return watch


def _figures(run: Prepared, watch: Stopwatch) -> dict[str, Any]:
    """Each is the worst rank's."""
    ranks = run.learner.ranks.exchange((watch.seconds, watch.waited, watch.peak_bytes))
    batches, waits, peaks = zip(*ranks, strict=True)
    timeline = run.learner.recipe.timeline
    seconds = np.reshape(max(batches, key=sum), (-1, timeline.accumulation)).sum(1)
    return {
        _SPEED: timeline.global_batch / float(seconds.mean()),
        **{f"benchmark/step_seconds_p{p}": float(np.percentile(seconds, p)) for p in _PERCENTILES},
        "benchmark/data_wait": max(waits) / float(seconds.sum()),
        "benchmark/peak_memory_megabytes": max(peaks) / 1e6 if all(peaks) else None,
        "benchmark/batch_size": run.job.data.batch_size,
    }


def _summary(figures: dict[str, Any]) -> dict[str, object]:
    times = (f"p{p} {1000 * figures[f'benchmark/step_seconds_p{p}']:,.1f} ms" for p in _PERCENTILES)
    peak = figures["benchmark/peak_memory_megabytes"]
    return {
        "Speed": f"{figures[_SPEED]:,.2f} images per second",
        "Step": ", ".join(times),
        "Data wait": f"{figures['benchmark/data_wait']:.1%} of the time",
        "Peak memory": f"{peak:,.0f} MB per device" if peak else "not reported by this device",
    }


def _measure_on(
    job: TrainJob, plan: Measurement, config: dict[str, Any], hardware: Hardware
) -> Outcome:
    run = _prepare(job, plan, hardware)
    ranks, data = run.learner.ranks, run.job.data
    console = make_console(quiet=ranks.rank > 0)
    ranks.on_first(lambda: check_output_dir(job.output_dir, data.places))
    folder = ranks.on_first(lambda: create_output_dir(config, "benchmark"))
    size = data.image_size if job.task == "classes" else f"{data.min_size} to {data.max_size}"
    steps = f"{plan.steps} after {plan.warmup_steps} of warm-up"
    batch = f"{data.batch_size} per device, at {size} pixels"
    print_fields(console, describe_run(run) | {"Batch": batch, "Steps": steps})
    print_notes(console, run.notes)
    trace = folder / "profile" if plan.profile and ranks.rank == 0 else None
    figures = _figures(run, _take_steps(run, run.training_batches(), plan, trace))
    ranks.on_first(lambda: write_json(folder / "metrics.json", figures))
    console.print()
    print_fields(console, _summary(figures) | {"Outputs": folder})
    return _SPEED, figures[_SPEED]


def _worst_batches(run: Prepared) -> Iterable[Batch]:
    job, index = run.job, run.dataset.splits["train"]
    if not index.has_boxes:  # all batches are alike
        return run.training_batches()
    batch = largest_batch(index, job.data, job.augment, job.model.mask_slots)
    return repeat(batch, len(run.learner.recipe.timeline.batches_from(0)))


def _try_on(job: TrainJob, hardware: Hardware) -> None:
    """Three steps of the worst case. The second is the first with the optimiser's state."""
    if hardware.backend.device_type == "cpu":
        limit_to_available(len(hardware.indices))
    if job.finetune.unfreeze_at is not None:
        job = replace(job, finetune=replace(job.finetune, unfreeze_at=0))
    plan = Measurement(2, 1)
    run = _prepare(job, plan, hardware)
    _take_steps(run, _worst_batches(run), plan, None)


def _with_batch(job: TrainJob, size: int) -> TrainJob:
    return replace(job, data=replace(job.data, batch_size=size))


def _largest_batch(job: TrainJob, limit: int) -> int:
    if find_membership() or job.trainer.num_nodes > 1:
        raise UserError("largest_batch_up_to starts its own processes. Run it alone, on one node.")
    console = make_console()

    def fits(size: int) -> bool:
        work = partial(_try_on, _with_batch(job, size))
        answer = completes(partial(launch, work, job.hardware_request))
        console.print(f"A batch of {size} {'fits' if answer else 'does not fit'}.")
        return answer

    if not (size := largest_that_fits(fits, job.data.batch_size, limit)):
        raise UserError("Not even one image fits in memory. Choose a smaller model or image size.")
    return size


def run(config: dict[str, Any]) -> Outcome:
    own = {field.name: config[field.name] for field in fields(Measurement)}
    plan = parse_settings(Measurement, own)
    job = parse_train_job(_UNUSED | {k: v for k, v in config.items() if k not in own})
    if plan.largest_batch_up_to:
        check_output_dir(job.output_dir, job.data.places)
        job = _with_batch(job, _largest_batch(job, plan.largest_batch_up_to))
    return launch(partial(_measure_on, job, plan, config), job.hardware_request)
