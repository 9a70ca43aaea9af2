"""Opening a run, a checkpoint or an export, and the data that it is to be shown."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from anydet.config.data import with_data_keys
from anydet.config.keys import Job
from anydet.data.settings import DataSettings
from anydet.data.splits.record import EarlierRun
from anydet.deploy.runtime.engine import Engine
from anydet.deploy.runtime.opening import is_export, open_engine
from anydet.errors import UserError
from anydet.structures import Limits
from anydet.workflows.earlier_runs import parse_record

_IN_A_FOLDER = ("checkpoints/best.ckpt", "model.onnx", "model.xml")


@dataclass(frozen=True, kw_only=True)
class SplitJob(Job):
    """The keys of the commands that run trained models over a split, on one device."""

    data: dict[str, Any]
    accelerator: str = "auto"  # for checkpoints; an export runs on its runtime's default
    precision: str = "auto"


class StoredModel(NamedTuple):
    """A trained model, ready to run."""

    path: Path
    engine: Engine
    earlier: EarlierRun  # its training

    @property
    def data(self) -> DataSettings:
        """Its data and its preprocessing, with the job's `data.*` keys applied."""
        return self.engine.description.data


def open_model(place: str, job: SplitJob) -> StoredModel:
    """`place` is a model's file, or the output folder of a training or an export."""
    path = Path(place).expanduser()
    if path.is_dir():
        found = [path / name for name in _IN_A_FOLDER if (path / name).is_file()]
        if not found:
            raise UserError(f"{path} has no {', '.join(_IN_A_FOLDER)}. Give a run's output_dir.")
        path = found[0]
    device = ("auto", "fp32") if is_export(path) else (job.accelerator, job.precision)
    engine = open_engine(path, *device, Limits())
    own = engine.description
    engine.description = with_data_keys(own, job.data, is_export(path))
    return StoredModel(
        path, engine, EarlierRun(path, own.data, own.classes, parse_record(own.split, path))
    )
