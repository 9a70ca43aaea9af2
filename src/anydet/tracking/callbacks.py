"""What connects a Lightning trainer with a tracked run."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from anydet.errors import first_line
from anydet.hardware.selection import Hardware
from anydet.tracking.run import TrackedRun
from anydet.training.learner import Learner

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_READINGS = 10
_PICTURES_PER_RUN = 20


class RunLogger(Logger):
    """Passes metrics on, and now and then adds the machine's."""

    name = version = ""  # Lightning requires both

    def __init__(self, run: TrackedRun, hardware: Hardware) -> None:
        super().__init__()
        self.run, self.hardware = run, hardware
        self._read_at = -float("inf")

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The command logs the whole config."""

    def _system_metrics(self) -> dict[str, float]:
        memory = {"process": psutil.Process().memory_info().rss}
        memory |= {
            f"device_{k}": v for k, v in self.hardware.backend.memory(self.hardware.index).items()
        }
        return {
            "system/cpu_utilization_percentage": psutil.cpu_percent(),
            "system/system_memory_usage_percentage": psutil.virtual_memory().percent,
            **{f"system/{name}_memory_megabytes": size / 1e6 for name, size in memory.items()},
        }

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if time.monotonic() - self._read_at >= _SECONDS_BETWEEN_READINGS:
            metrics, self._read_at = {**metrics, **self._system_metrics()}, time.monotonic()
        self.run.log_metrics(metrics, step)


class ProgressPictures(Callback):
    """Draws the same few validation images as training goes, on another thread."""

    def __init__(self, learner: Learner, run: TrackedRun, folder: Path) -> None:
        self.learner, self.run, self.folder = learner, run, folder
        self._painter = ThreadPoolExecutor(1)
        self._next_step = 1

    def _draw(self, outputs: dict[int, Any], step: int) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            path = self.folder / f"step_{step:06d}.jpg"
            self.learner.evaluator.picture_of(outputs).save(path, quality=88)
            self.run.log_artifact(path)
        except Exception as error:
            log.warning(f"The picture of step {step} was not drawn: {first_line(error)}.")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step, steps = self.learner.step, self.learner.recipe.timeline.steps
        if step >= min(self._next_step, steps) and (outputs := self.learner.evaluator.sample()):
            self._painter.submit(self._draw, outputs, step)
            self._next_step = step + steps // _PICTURES_PER_RUN

    def finish(self) -> None:
        self._painter.shutdown()
