"""The time to the AP that stock torchvision has after 300 steps. Each run has one thread.

The peer's time is its processor time. anydet's is the wall time from its start to the first
validation that reaches the peer's median AP. anydet trains its small models, so this compares two
sets of defaults, and not one model under two trainers.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mlflow import MlflowClient

from table import stock_torchvision
from table.allocator import KEEP_FREED_MEMORY
from table.rows import Row, kept


class Job(NamedTuple):
    architecture: str
    min_size: int
    max_size: int
    steps: int  # of anydet's run
    validate_every: int


JOBS = {
    "potholes": Job("maskrcnn", 256, 320, 400, 100),
    "bccd": Job("retinanet", 320, 448, 200, 100),
}


def _output(*command: object, variables: dict[str, str] | None = None, **options: Any) -> bytes:
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | (variables or {})
    return subprocess.check_output([sys.executable, *map(str, command)], env=environment, **options)


def _stock_run(job: Job, root: Path, seed: int) -> dict[str, Any]:
    sizes = job.min_size, job.max_size
    return json.loads(
        _output(
            stock_torchvision.__file__,
            job.architecture,
            root,
            *sizes,
            "--seed",
            seed,
            variables=KEEP_FREED_MEMORY,
        )
    )


def _own_run(job: Job, root: Path, seed: int) -> list[dict[str, float]]:
    """Each validation's scores, with the seconds since the process was started."""
    keys = (
        f"model={job.architecture}_small data=custom accelerator=cpu precision=fp32 seed={seed} "
        f"data.min_size={job.min_size} data.max_size={job.max_size} trainer.max_steps={job.steps} "
        f"trainer.val_check_interval={job.validate_every} tracking.uri=runs.db"
    )
    validations: dict[int, dict[str, float]] = defaultdict(dict)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started = time.time()
        _output("-m", "anydet", "train", *keys.split(), f"data.root={root}", cwd=folder)
        client = MlflowClient(f"sqlite:///{Path(folder, 'runs.db').as_posix()}")
        (run,) = client.search_runs([client.get_experiment_by_name("anydet").experiment_id])
        for name in ("val/bbox/AP", "val/segm/AP"):
            for point in client.get_metric_history(run.info.run_id, name):
                seconds = point.timestamp / 1000 - started
                validations[point.step] |= {name: point.value, "seconds": seconds}
    return [{"step": step, **validations[step]} for step in sorted(validations)]


def _medians(runs: list[dict[str, float]], names: list[str]) -> dict[str, float]:
    return {name: statistics.median(run[name] for run in runs) for name in names}


def time_to_ap_row(name: str, root: Path, folder: Path, seeds: int, at_once: int) -> Row:
    def run(side: Any, label: str, seed: int) -> Any:
        return kept(folder / f"{name}-{label}-{seed}.json", partial(side, JOBS[name], root, seed))

    with ThreadPoolExecutor(at_once) as pool:
        sides = (_stock_run, "stock"), (_own_run, "anydet")
        started = [pool.submit(run, *side, seed) for seed in range(seeds) for side in sides]
    stock, own = ([each.result() for each in started[side::2]] for side in (0, 1))
    kinds = list(stock[0]["scores"])
    target = _medians([each["scores"] for each in stock], kinds)
    never = {"seconds": float("inf"), "step": "never"}
    reached = [
        next((v for v in validations if all(v[k] >= target[k] for k in kinds)), never)
        for validations in own
    ]
    final = _medians([validations[-1] for validations in own], kinds)
    scores = [" / ".join(f"{value:.3f}" for value in each.values()) for each in (target, final)]
    steps = ", ".join(str(each["step"]) for each in reached)
    note = f"AP {scores[0]}, reached at steps {steps}; {scores[1]} at {JOBS[name].steps}"
    times = [each["processor_seconds"] for each in stock], [each["seconds"] for each in reached]
    return Row(f"Time to the peer's AP, {name}", *times, "s", note)
