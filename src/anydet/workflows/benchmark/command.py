"""`anydet benchmark`: time the steps that `train` would take, and keep nothing that they learn."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from anydet.config.data import check_size_keys
from anydet.config.schema import BenchmarkJob, parse_recipe_job
from anydet.hardware.distributed.cluster import find_cluster
from anydet.hardware.host_memory import limit_to_available
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware
from anydet.results import Result
from anydet.storage.outputs import check_output_dir, write_json
from anydet.training.callbacks.stopwatch import TRACED_STEPS, Stopwatch
from anydet.training.module import TrainingModule
from anydet.workflows.benchmark.batch_search import completes, largest_that_fits
from anydet.workflows.earlier_runs import run_of_weights
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.labels import Labels
from anydet.workflows.train.plan import plan_for
from anydet.workflows.train.run import Run, build
from anydet_runtime.errors import UserError

_PERCENTILES = (50, 90, 99)
_SPEED = "benchmark/images_per_second"


def benchmark(invocation: Invocation) -> Result:
    """Measure the speed and the memory of training, at the largest batch if that is asked for."""
    asked = parse_recipe_job(BenchmarkJob, invocation.config)
    invocation.notes += check_size_keys(asked.data, invocation.overrides)
    size = asked.data.batch_size
    if asked.largest_batch_up_to:
        check_output_dir(asked.output_dir, asked.data.places)
        size = _largest_batch(asked, invocation, asked.largest_batch_up_to)
    work = partial(_measure_on, _with_batch(asked, size), invocation)
    return launch(work, asked.hardware_request(invocation.owns_process))


def _measure_on(job: BenchmarkJob, invocation: Invocation, hardware: Hardware) -> Result:
    """The whole measurement, on one rank."""
    ranks = hardware.backend.ranks()
    call = invocation.on_rank(ranks.rank)
    run, display = _build(job, hardware), call.display
    with ExitStack() as held:
        ranks.on_rank_zero(lambda: check_output_dir(job.output_dir, job.data.places))
        folder = ranks.on_rank_zero(lambda: held.enter_context(call.output_folder()))
        steps = f"{job.steps} after {job.warmup_steps} of warm-up"
        display.fields(
            run.header() | {"Batch": f"{job.data.batch_size} per device", "Steps": steps}
        )
        display.notes([*call.notes, *run.notes])
        trace = folder / "profile" if job.profile and ranks.rank == 0 else None
        per_step = job.trainer.accumulate_grad_batches
        watch = Stopwatch(hardware, job.warmup_steps * per_step, job.steps * per_step, trace)
        run.fit([watch])
        figures = _figures(job, run.module, watch)
        ranks.on_rank_zero(lambda: write_json(folder / "metrics.json", figures))
        display.say()
        display.fields(_summary(figures) | {"Outputs": folder})
    return Result(metrics=figures, output_dir=folder, monitored=_SPEED)


def _build(job: BenchmarkJob, hardware: Hardware) -> Run:
    timed = job.for_timing(job.warmup_steps + job.steps + (TRACED_STEPS if job.profile else 0))
    dataset = Labels.read(job.data, job.task, run_of_weights(job.model)).for_job(job)
    return build(plan_for(timed, dataset, hardware, hardware.backend.ranks()))


def _with_batch(job: BenchmarkJob, size: int) -> BenchmarkJob:
    return replace(job, data=replace(job.data, batch_size=size))


def _figures(job: BenchmarkJob, module: TrainingModule, watch: Stopwatch) -> dict[str, Any]:
    """Each is the worst rank's."""
    ranks = module.ranks.all_gather((watch.seconds, watch.waited, watch.peak_bytes))
    batches, waits, peaks = zip(*ranks, strict=True)
    timeline = module.recipe.timeline
    seconds = np.reshape(max(batches, key=sum), (-1, timeline.accumulation)).sum(1)
    return {
        _SPEED: timeline.global_batch / float(seconds.mean()),
        **{f"benchmark/step_seconds_p{p}": float(np.percentile(seconds, p)) for p in _PERCENTILES},
        "benchmark/data_wait": max(waits) / float(seconds.sum()),
        "benchmark/peak_memory_megabytes": max(peaks) / 1e6 if all(peaks) else None,
        "benchmark/batch_size": job.data.batch_size,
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


def _try_on(job: BenchmarkJob, invocation: Invocation, hardware: Hardware) -> None:
    """Three steps of the worst case. The second is the first with the optimiser's state."""
    invocation.on_rank(0)
    if hardware.backend.device_type == "cpu":
        limit_to_available(len(hardware.indices))
    run = _build(replace(job.unfrozen(), steps=2, warmup_steps=1, profile=False), hardware)
    tried, train = run.plan.job, run.plan.dataset.splits["train"]
    worst = tried.task.largest_batch(train, tried.data, tried.augment, tried.model.branch_slots)
    run.fit([], batches=repeat(worst))


def _largest_batch(job: BenchmarkJob, invocation: Invocation, limit: int) -> int:
    if find_cluster() or job.trainer.num_nodes > 1:
        raise UserError("largest_batch_up_to starts its own processes. Run it alone, on one node.")

    def fits(size: int) -> bool:
        work = partial(_try_on, _with_batch(job, size), invocation)
        answer = completes(partial(launch, work, job.hardware_request(owns_process=True)))
        invocation.display.say(f"A batch of {size} {'fits' if answer else 'does not fit'}.")
        return answer

    if not (size := largest_that_fits(fits, job.data.batch_size, limit)):
        raise UserError("Not even one image fits in memory. Choose a smaller model or image size.")
    return size
