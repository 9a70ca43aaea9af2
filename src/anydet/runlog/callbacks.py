"""What connects Lightning's Trainer with a tracker."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Any

import psutil
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from anydet.evaluation.evaluator import Evaluator
from anydet.hardware.selection import Hardware
from anydet.runlog.tracker import Tracker
from anydet.training.history import History
from anydet.training.module import TrainingModule
from anydet_runtime.errors import first_line

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_READINGS = 10
_PICTURES_PER_RUN = 20


class TrackerLogger(Logger):
    """A Lightning logger that passes metrics to the run's history, and to a tracker."""

    name = version = ""  # Lightning requires both

    def __init__(self, tracker: Tracker, hardware: Hardware, folder: Path) -> None:
        super().__init__()
        self.tracker, self.hardware, self.folder = tracker, hardware, folder
        self._read_at = -float("inf")

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The workflow logs the whole config."""

    def _system_metrics(self) -> dict[str, float]:
        """The machine's load, under MLflow's names, and the memory of this process and device."""
        machine = psutil.virtual_memory()
        device = self.hardware.backend.memory(self.hardware.index)
        memory = {"process": psutil.Process().memory_info().rss}
        memory |= {f"device_{name}": size for name, size in device.items()}
        readings = {f"{name}_memory_megabytes": size / 1e6 for name, size in memory.items()}
        readings |= {
            "cpu_utilization_percentage": psutil.cpu_percent(),
            "system_memory_usage_megabytes": round(machine.used / 1e6, 1),
            "system_memory_usage_percentage": round(100 * machine.used / machine.total, 1),
        }
        return {f"system/{name}": value for name, value in readings.items()}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        History(self.folder).append(metrics, step or 0)
        if self.tracker.uri and time.monotonic() - self._read_at >= _SECONDS_BETWEEN_READINGS:
            metrics, self._read_at = {**metrics, **self._system_metrics()}, time.monotonic()
        self.tracker.log_metrics(metrics, step)


class ProgressPictures(Callback):
    """Draws the same few validation images as training goes, on another thread."""

    def __init__(self, module: TrainingModule, tracker: Tracker, folder: Path) -> None:
        self.module, self.tracker, self.folder = module, tracker, folder
        self._painter = ThreadPoolExecutor(1)
        self._next_step = 1

    def _draw(self, evaluator: Evaluator, step: int) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            path, task = self.folder / f"step_{step:06d}.jpg", self.module.template.task
            task.draw(evaluator, evaluator.sample()).save(path, quality=88)
            self.tracker.log_artifact(path)
            self.tracker.log_picture(path, "predictions", step)
        except Exception as error:
            log.warning(f"The picture of step {step} was not drawn: {first_line(error)}.")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step, steps = trainer.global_step, trainer.max_steps
        due = self.module.scores_count and step >= min(self._next_step, steps)
        if due and self.module.evaluator.outputs:
            # A copy, since the next validation gives the evaluator new outputs.
            self._painter.submit(self._draw, copy(self.module.evaluator), step)
            self._next_step = step + steps // _PICTURES_PER_RUN

    def _finish(self, *args: Any, **kwargs: Any) -> None:
        self._painter.shutdown()

    teardown = on_exception = _finish
