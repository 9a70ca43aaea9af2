"""Opening a run, a checkpoint or an export, and the data that it is to be shown."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from anydet.config.data import with_data_keys
from anydet.config.keys import Job
from anydet.datasets.dataset import Dataset
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import EarlierRun
from anydet.datasets.stored_settings import data_of
from anydet.deploy.checkpoint_engine import CheckpointEngine
from anydet.deploy.opening import open_engine
from anydet.tasks import Task, task_named
from anydet.weights.checkpoints import load_checkpoint
from anydet.weights.places import is_published, model_file
from anydet.workflows.crowding import checkpoint_with_room, make_room_in_export
from anydet.workflows.earlier_runs import parse_record
from anydet_runtime.engines.engine import Engine, ExportEngine
from anydet_runtime.engines.opening import is_export
from anydet_runtime.structures import Limits


@dataclass(frozen=True, kw_only=True)
class SplitJob(Job):
    """The keys of the commands that run trained models over a split, on one device."""

    data: dict[str, Any]
    accelerator: str = "auto"  # for checkpoints; an export runs on its runtime's default
    precision: str = "auto"


class StoredModel(NamedTuple):
    """A trained model, ready to run."""

    name: str  # its address, or else its file
    path: Path
    engine: Engine
    earlier: EarlierRun  # its training

    @property
    def data(self) -> DataSettings:
        """Its data and its preprocessing, with the job's `data.*` keys applied."""
        return data_of(self.engine.description)

    @property
    def task(self) -> Task:
        """What it predicts."""
        return task_named(self.engine.description.task)


def open_model(place: str, job: SplitJob) -> StoredModel:
    """`place` is a model's file, the output folder of a training or an export, or an address."""
    path = model_file(place)
    device = ("auto", "fp32") if is_export(path) else (job.accelerator, job.precision)
    engine = open_engine(path, *device, Limits())
    own = engine.description
    engine.description = with_data_keys(own, job.data, is_export(path))
    earlier = EarlierRun(path, data_of(own), own.classes, parse_record(own.split, path))
    return StoredModel(place if is_published(place) else str(path), path, engine, earlier)


def engine_for(model: StoredModel, dataset: Dataset, job: SplitJob) -> tuple[Engine, list[str]]:
    """The model's engine, with limits that hold the most crowded image; and a note on them."""
    if isinstance(model.engine, ExportEngine):
        make_room_in_export(dataset, model.engine)
        return model.engine, []
    checkpoint, raised = checkpoint_with_room(dataset, load_checkpoint(model.path))
    if not raised:
        return model.engine, []
    checkpoint = replace(checkpoint, data=model.data)
    return CheckpointEngine(checkpoint, job.accelerator.lower(), job.precision), raised
