"""A run's labels, which are read and audited once, whatever settings are then tried on them."""

import copy
from dataclasses import dataclass, replace

from anydet.batches.loading.rocal.loader import why_rocal_missing
from anydet.config.schema import RecipeJob
from anydet.datasets.dataset import Dataset, load_dataset
from anydet.datasets.matching import match_to_model
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import EarlierRun
from anydet.tasks import Task
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class Labels:
    """The splits as they were read with `data` for `task`, before a model is matched to them."""

    dataset: Dataset
    data: DataSettings
    task: Task | None

    @classmethod
    def read(cls, data: DataSettings, task: Task | None, earlier: EarlierRun | None) -> "Labels":
        """The split and the class ids go on from the `earlier` run. Without a task, any suits."""
        if data.loader == "rocal" and (cause := why_rocal_missing()):
            raise UserError(f"data.loader=rocal is not available: {cause}")
        dataset = load_dataset(data, task, ("train", "val"), extra=("test",), earlier=earlier)
        return cls(dataset, data, task)

    def _serve(self, job: RecipeJob) -> bool:
        """Not if drawn at another size, nor if a split was taken for another task's."""
        if job.data.format == "synthetic":
            return job.data == self.data
        splits = self.dataset.splits.values()
        same_fields = all(index.optional_fields == job.task.optional_fields for index in splits)
        return bool(self.task) or (same_fields and all(map(job.task.suits, splits)))

    def for_job(self, job: RecipeJob) -> Dataset:
        """A dataset of the job's own: at its sizes, and with the findings about its model."""
        loaded, model = self.dataset, job.model
        if not self._serve(job):
            loaded = self.read(job.data, job.task, loaded.earlier).dataset
        shared = (*loaded.splits.values(), loaded.earlier, loaded.seen_before)
        own = copy.deepcopy(loaded, {id(each): each for each in shared})
        own.settings = replace(job.data, pixel_range=loaded.settings.pixel_range)
        classes = own.splits["train"].classes
        match_to_model(own, job.task, classes, model.limits.max_detections, model.proposals)
        return own
