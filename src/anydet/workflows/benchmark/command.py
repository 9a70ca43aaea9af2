"""`anydet benchmark`: time the steps that `train` would take, and keep nothing that they learn."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from anydet.batches.loading.largest_batch import largest_batch
from anydet.config.data import check_size_keys
from anydet.config.schema import BenchmarkJob, parse_recipe_job
from anydet.datasets.dataset import Dataset
from anydet.hardware.distributed.cluster import find_cluster
from anydet.hardware.distributed.launch import launch
from anydet.hardware.host_memory import limit_to_available
from anydet.hardware.selection import Hardware
from anydet.results import Result
from anydet.storage.outputs import check_output_dir, write_json
from anydet.structures import Batch
from anydet.training.callbacks.stopwatch import TRACED_STEPS, Stopwatch
from anydet.training.loops import TimelineLoop
from anydet.training.module import TrainingModule
from anydet.training.trainer import build_trainer, lightning_errors
from anydet.workflows import preparation
from anydet.workflows.benchmark.batch_search import completes, largest_that_fits
from anydet.workflows.invocation import Invocation
from anydet_runtime.errors import UserError

_PERCENTILES = (50, 90, 99)
_SPEED = "benchmark/images_per_second"


def benchmark(invocation: Invocation) -> Result:
    """Measure the speed and the memory of training, at the largest batch if that is asked for."""
    job = parse_recipe_job(BenchmarkJob, invocation.config)
    invocation.notes += check_size_keys(job.data, invocation.overrides)
    if job.largest_batch_up_to:
        check_output_dir(job.output_dir, job.data.places)
        job = _with_batch(job, _largest_batch(job, invocation, job.largest_batch_up_to))
    return launch(
        partial(_measure_on, job, invocation), job.hardware_request(invocation.owns_process)
    )


def _measure_on(job: BenchmarkJob, invocation: Invocation, hardware: Hardware) -> Result:
    """The whole measurement, on one rank."""
    ranks = hardware.backend.ranks()
    invocation = invocation.on_rank(ranks.rank)
    job, dataset = preparation.load_training_data(_with_length(job), hardware)
    job, module, notes = preparation.build_module(job, dataset, hardware, ranks)
    data, display = job.data, invocation.display
    with ExitStack() as held:
        ranks.on_rank_zero(lambda: check_output_dir(job.output_dir, data.places))
        folder = ranks.on_rank_zero(lambda: held.enter_context(invocation.output_folder()))
        header = preparation.describe_run(job, dataset, module.model, hardware)
        header["Batch"] = f"{data.batch_size} per device"
        header["Steps"] = f"{job.steps} after {job.warmup_steps} of warm-up"
        display.fields(header)
        display.notes([*invocation.notes, *hardware.notices, *dataset.notes(), *notes])
        trace = folder / "profile" if job.profile and ranks.rank == 0 else None
        watch = _take_steps(job, module, _batches(job, dataset, module, hardware), hardware, trace)
        figures = _figures(job, module, watch)
        ranks.on_rank_zero(lambda: write_json(folder / "metrics.json", figures))
        display.say()
        display.fields(_summary(figures) | {"Outputs": folder})
    return Result(metrics=figures, output_dir=folder, monitored=_SPEED)


def _with_length(job: BenchmarkJob) -> BenchmarkJob:
    steps = job.warmup_steps + job.steps + (TRACED_STEPS if job.profile else 0)
    trainer = replace(job.trainer, max_steps=steps, max_epochs=None, limit_val_batches=0)
    return replace(job, trainer=trainer)


def _with_batch(job: BenchmarkJob, size: int) -> BenchmarkJob:
    return replace(job, data=replace(job.data, batch_size=size))


def _batches(
    job: BenchmarkJob, dataset: Dataset, module: TrainingModule, hardware: Hardware
) -> Iterable[Batch]:
    loaders = preparation.make_loaders(job.data, job.task, job.fixed_shapes, hardware, module.ranks)
    return preparation.training_batches(job, dataset, loaders, module.recipe.timeline, 0)


def _take_steps(
    job: BenchmarkJob,
    module: TrainingModule,
    batches: Iterable[Batch],
    hardware: Hardware,
    trace: Path | None = None,
) -> Stopwatch:
    per_step = job.trainer.accumulate_grad_batches
    watch = Stopwatch(hardware, job.warmup_steps * per_step, job.steps * per_step, trace)
    trainer = build_trainer(hardware, job.trainer, [watch], ddp=job.ddp)
    trainer.fit_loop = TimelineLoop(trainer, module.recipe.timeline, 0, 0)
    with lightning_errors():
        trainer.fit(module, batches)
    return watch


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
    if job.finetune.unfreeze_at is not None:
        job = replace(job, finetune=replace(job.finetune, unfreeze_at=0))
    job = _with_length(replace(job, steps=2, warmup_steps=1, profile=False))
    job, dataset = preparation.load_training_data(job, hardware)
    job, module, _ = preparation.build_module(job, dataset, hardware, hardware.backend.ranks())
    if job.task.has_boxes:
        worst = largest_batch(dataset.splits["train"], job.data, job.augment, job.model.mask_slots)
        batches: Iterable[Batch] = repeat(worst)
    else:  # all batches are alike
        batches = _batches(job, dataset, module, hardware)
    _take_steps(job, module, batches, hardware)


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
