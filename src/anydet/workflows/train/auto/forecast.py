"""What a GPU's speed and memory allow, worked out from the trial of one job.

A second trial would delay the run by seconds, so the others' needs are scaled from the first's.
"""

import math
from dataclasses import dataclass

import numpy as np

from anydet.config.schema import TrainJob
from anydet.datasets.index import Index
from anydet.workflows.train.trial import Trial

_LARGER_NETWORK = 3.0  # the work of a ResNet-50's model on a pixel, beside a ResNet-18's
_MOST_MEMORY = 0.6  # the rest is for larger canvases, crowded images and validation
_SHORT_STEP = 0.06  # seconds; in a shorter one the device is seldom full
_STEPS_FOR_FACTOR = {2: 1000, 4: 2000}  # the steps that a batch so much larger must leave a run


@dataclass(frozen=True)
class Forecast:
    """The `trial` of the `tried` job, and what follows for others on the same data."""

    tried: TrainJob
    trial: Trial
    train: Index
    ranks: int

    def _pixels(self, job: TrainJob) -> int:
        """In a typical batch."""
        row = int(np.argsort(self.train.sizes.prod(1))[len(self.train) // 2])
        canvas = job.task.canvas_for(self.train.size(row), job.data.preprocessing)
        return job.data.batch_size * math.prod(canvas)

    def of(self, job: TrainJob) -> Trial:
        """Work is taken to grow with the pixels, which errs on the safe side for a larger job."""
        pixels, trial = self._pixels(job) / self._pixels(self.tried), self.trial
        is_larger = _network(job) != _network(self.tried)
        work = pixels * (_LARGER_NETWORK if is_larger else 1)
        return Trial(
            trial.training * work,
            trial.loading * pixels,
            trial.predicting * work,
            trial.memory * work,
        )

    def images_in(self, seconds: float, job: TrainJob) -> float:
        """The images that all ranks train on in that time."""
        return job.data.batch_size * self.ranks * seconds / self.of(job).seconds

    def fits(self, job: TrainJob) -> bool:
        """Whether the device has the memory for a job, as far as it tells."""
        return not self.of(job).memory > _MOST_MEMORY

    def batch_size(self, job: TrainJob, images: float) -> int:
        """The job's own, doubled while its steps are short and a run of `images` keeps enough."""
        expected, own = self.of(job), job.data.batch_size
        steps, size = images / job.images_per_step(self.ranks), own
        for factor, fewest_steps in _STEPS_FOR_FACTOR.items():
            if (
                expected.training * factor / 2 < _SHORT_STEP
                and expected.memory * factor <= _MOST_MEMORY
                and steps / factor >= fewest_steps
                and own * factor * self.ranks <= len(self.train)
            ):
                size = own * factor
        return size


def _network(job: TrainJob) -> tuple[str | None, str | None]:
    return job.model_name, job.model.timm_backbone.name if job.model.timm_backbone else None
