"""Running and timing anydet's commands, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback

_STAMP = "first_step.txt"


class FirstStepClock(Callback):
    """Writes the time at which the first step has ended into the run's folder."""

    def on_train_batch_end(self, trainer: Any, *arguments: Any) -> None:
        if trainer.global_step == 1:
            Path(trainer.default_root_dir, _STAMP).write_text(str(time.time()), encoding="utf-8")


class Timed(NamedTuple):
    folder: Path
    started: float
    seconds: float

    @property
    def images_per_second(self) -> float:
        metrics = json.loads((self.folder / "metrics.json").read_text(encoding="utf-8"))
        return metrics["train/images_per_second"]

    @property
    def seconds_to_first_step(self) -> float:
        return float((self.folder / _STAMP).read_text(encoding="utf-8")) - self.started


def timed(command: str, folder: Path, *keys: str) -> Timed:
    """Run a command whose outputs go into `folder`, with an MLflow store beside it."""
    line = [sys.executable, "-m", "anydet", command, f"output_dir={folder}", *keys]
    if command == "train":
        line.append(f"+callbacks.clock._target_={__name__}.FirstStepClock")
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    store = f"sqlite:///{folder.parent.as_posix()}/mlflow.db"
    variables = {"PYTHONPATH": path, "MLFLOW_TRACKING_URI": store}
    started = time.time()
    subprocess.run(line, env=os.environ | variables, stdout=sys.stderr, check=True)
    return Timed(folder, started, time.time() - started)
