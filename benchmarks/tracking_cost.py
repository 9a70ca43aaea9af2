"""How long tracking and reports hold up the training thread, on a real run.

python benchmarks/tracking_cost.py DATA/potholes
"""

import argparse
import functools
import json
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from anydet.cli.main import run_command
from anydet.runlog.callbacks import ProgressPictures, TrackerLogger
from anydet.runlog.run import TrackedRun
from anydet.workflows.train import command as train
from anydet.workflows.train.closing import Closing

SECONDS: Counter[str] = Counter()


def timed(owner: object, name: str, account: str) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def measured(*arguments, **options):
        started = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            if threading.current_thread() is threading.main_thread():
                SECONDS[account] += time.perf_counter() - started

    setattr(owner, name, measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    timed(train, "train_on", "the run")
    timed(train, "check_store", "opening the store and the run")
    timed(train, "_start_tracking", "opening the store and the run")
    timed(TrackerLogger, "log_metrics", "logging between steps")
    timed(ProgressPictures, "on_validation_end", "logging between steps")
    timed(Closing, "write", "the final report")
    timed(TrackedRun, "__exit__", "sending what is left")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        keys = f"data=custom data.min_size=256 data.max_size=320 trainer.max_steps={options.steps}"
        places = [
            f"data.root={options.root}",
            f"output_dir={folder}/run",
            f"tracking.uri={folder}/a.db",
        ]
        run_command("train", [*keys.split(), *places])
        metrics = json.loads(Path(folder, "run", "metrics.json").read_text(encoding="utf-8"))
    print(f"\nbox AP {metrics['val/bbox/AP']:.3f}, mask AP {metrics['val/segm/AP']:.3f}")
    for account, seconds in SECONDS.items():
        print(f"{account:<31}{seconds:7.2f} s {seconds / SECONDS['the run']:7.2%}")


if __name__ == "__main__":
    main()
