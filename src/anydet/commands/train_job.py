"""The `train` command's config, typed."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from anydet.bounds import between, positive
from anydet.commands.data_settings import absolute, settle_data
from anydet.commands.jobs import Job
from anydet.data.settings import AugmentSettings, DataSettings
from anydet.models.base import ModelSettings, Task
from anydet.models.build import describe_architecture
from anydet.settings import parse_settings
from anydet.tracking.store import resolve_uri
from anydet.training.checkpoints import parse_model_settings
from anydet.training.freezing import FinetuneSettings
from anydet.training.optimizers import OptimizerSettings
from anydet.training.schedules import ScheduleSettings
from anydet.training.timeline import TrainerSettings
from anydet.training.trainers import check_trainer_arguments


@dataclass(frozen=True, kw_only=True)
class TrainJob(Job):
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    augment: AugmentSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    finetune: FinetuneSettings
    lightning: dict[str, Any]  # the `trainer.*` keys that go to Lightning unchanged
    resume: str | None = None
    log_model: bool = False
    ema_decay: float | None = between(0, 0.999999, None)
    early_stopping_patience: int | None = positive(None)
    checkpoint_every_steps: int | None = positive(None)
    checkpoint_every_minutes: float | None = positive(None)

    @property
    def task(self) -> Task:
        return describe_architecture(self.model.architecture)[1]

    def as_config(self) -> dict[str, Any]:
        config = asdict(replace(self, resume=None))
        # So that resuming finds the store from any folder. A server's URI may hold credentials.
        if (uri := resolve_uri(self.tracking.uri)).startswith("sqlite:"):
            config["tracking"]["uri"] = uri
        config["trainer"] |= config.pop("lightning")
        return config


def parse_train_job(config: dict[str, Any]) -> TrainJob:
    config, trainer = dict(config), dict(config["trainer"])
    if steps := trainer.pop("fast_dev_run", False):
        trainer |= {"max_steps": int(steps), "limit_val_batches": int(steps)}
    own = {field.name for field in fields(TrainerSettings)}
    config["trainer"] = {key: value for key, value in trainer.items() if key in own}
    config["lightning"] = {key: value for key, value in trainer.items() if key not in own}
    check_trainer_arguments(config["lightning"])

    model, data = parse_model_settings(config.pop("model")), config.pop("data")
    weights = model.weights if model.weights == "torchvision" else absolute(model.weights)
    backbone = replace(model.backbone, weights=absolute(model.backbone.weights))
    job = replace(
        parse_settings(TrainJob, config), model=replace(model, weights=weights, backbone=backbone)
    )
    return replace(job, data=settle_data(data, job.task))
