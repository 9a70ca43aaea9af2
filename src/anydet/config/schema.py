"""The typed settings of each command. Their defaults are the defaults of the config keys.

`scripts/write_defaults.py` copies those into `conf/`, where Hydra finds them without importing
torch.
"""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar

from anydet.base.bounds import between, positive
from anydet.base.settings import parse_settings
from anydet.config.data import absolute, settle_data
from anydet.config.keys import Job, StoredModelJob
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.evaluation.coco_scores import Scorer
from anydet.hardware.selection import HardwareRequest
from anydet.models.base import ModelSettings
from anydet.runlog.settings import SQLITE, TrackingSettings, resolve_uri
from anydet.tasks import Task
from anydet.training.freezing import FinetuneSettings
from anydet.training.learning_rate import ScheduleSettings
from anydet.training.optim import OptimizerSettings
from anydet.training.timeline import TrainerSettings
from anydet.training.trainer import check_trainer_arguments
from anydet.weights.checkpoints import parse_model_settings, task_of
from anydet.weights.initial import resolve_settings
from anydet_runtime.errors import UserError

Section = dict[str, Any]

# These sections pass the keys that they do not know on, as `arguments`.
_OPEN_SECTIONS = {
    "trainer": TrainerSettings,
    "optimizer": OptimizerSettings,
    "schedule": ScheduleSettings,
}


@dataclass(frozen=True, kw_only=True)
class DeviceJob(Job):
    """The keys of the commands that run a model under Lightning."""

    accelerator: str = "auto"
    precision: str = "auto"
    seed: int = between(0, 2**32 - 1, 0)
    ipex: bool = False  # Intel's archived extension, for the CPU and XPUs
    fixed_shapes: bool = False  # no host reads and no data-dependent shapes, at some cost in speed
    tf32: bool | None = None  # round a GPU's float32 products; by default with bf16 and fp16
    trainer: TrainerSettings = TrainerSettings()  # Lightning's names; its other arguments work too

    def resolved(self) -> Self:
        """This job with whatever the files that it names decide."""
        return self

    def hardware_request(self, owns_process: bool) -> HardwareRequest:
        """The devices and the precision that this job asks for."""
        devices, nodes = self.trainer.devices, self.trainer.num_nodes
        return HardwareRequest(
            self.accelerator, self.precision, devices, nodes, self.tf32, owns_process
        )


@dataclass(frozen=True, kw_only=True)
class ScoringJob(DeviceJob):
    """The keys of the commands that score a model, and track the result."""

    scorer: Scorer = "hotcoco"  # or pycocotools
    report: bool = True  # pictures, curves and the analysis of errors
    tracking: TrackingSettings = TrackingSettings()


@dataclass(frozen=True, kw_only=True)
class RecipeJob(DeviceJob):
    """The keys that decide a training step."""

    model: ModelSettings = ModelSettings()
    model_name: str | None = None  # the choice of model=, which is filled in for the header
    data: DataSettings = DataSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    ema_decay: float | None = between(0, 0.999999, None)  # such as 0.999, to keep averaged weights
    compile: bool = False  # run training steps through torch.compile
    capture: Literal["auto"] | bool = "auto"  # replay the training step as a device graph
    augment: AugmentSettings = AugmentSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    ddp: Section = field(default_factory=dict)  # such as ddp.find_unused_parameters=true

    def check(self) -> None:
        if self.compile and self.ipex:
            raise UserError("compile=true and ipex=true both replace the model's layers. Drop one.")
        if self.ipex and self.optimizer.muon_heads:
            raise UserError("IPEX brings its own AdamW, which has no optimizer.muon_heads.")

    @property
    def task(self) -> Task:
        """The model's task."""
        return task_of(self.model)

    def hardware_request(self, owns_process: bool) -> HardwareRequest:
        return replace(super().hardware_request(owns_process), compact_heap=self.task.shapes_vary)

    def images_per_step(self, ranks: int) -> int:
        """Over all ranks."""
        return self.data.batch_size * ranks * self.trainer.accumulate_grad_batches

    def with_length(self, steps: int) -> Self:
        """This job for so many steps, whatever length it had."""
        trainer = replace(self.trainer, max_steps=steps, max_epochs=None, earlier_lengths=())
        return replace(self, trainer=trainer)

    def for_timing(self, steps: int) -> Self:
        """This job for so many steps, without a validation."""
        return replace(self, trainer=replace(self.trainer, limit_val_batches=0)).with_length(steps)

    def unfrozen(self) -> Self:
        """This job with all that it ever trains training from the first step."""
        if self.finetune.unfreeze_at is None:
            return self
        return replace(self, finetune=replace(self.finetune, unfreeze_at=0))


@dataclass(frozen=True, kw_only=True)
class TrainJob(RecipeJob, ScoringJob):
    """The keys of `anydet train`."""

    resume: str | None = None  # an earlier output_dir, or auto with a fixed output_dir
    budget_minutes: float | None = positive(None)  # fit the run's length to this time
    auto_settings: bool = False  # choose the keys that are not given; experiment=auto sets it
    early_stopping_patience: int | None = positive(None)  # validations without a better score
    checkpoint_every_steps: int | None = positive(None)  # besides the one at each validation
    checkpoint_every_minutes: float | None = positive(15.0)
    log_model: bool = False  # also log the best checkpoint as an MLflow model
    callbacks: dict[str, Section | None] = field(default_factory=dict)  # each with a _target_
    logger: dict[str, Section | None] = field(default_factory=dict)  # likewise
    pruner: Section | None = None  # in a sweep: one of Optuna's, with a _target_

    @property
    def fits_budget(self) -> bool:
        """Whether the clock is to decide the run's length. A length that is given wins."""
        return bool(self.budget_minutes) and not self.trainer.has_length

    def as_config(self) -> dict[str, Any]:
        """The content of the run's `config.yaml`."""
        config = asdict(replace(self, resume=None))
        # So that resuming finds the store from any folder. A server's URI may hold credentials.
        if (uri := resolve_uri(self.tracking.uri)).startswith(SQLITE) and self.tracking.enabled:
            config["tracking"]["uri"] = uri
        config["tracking"]["experiment"] = self.tracking.experiment_name
        for name in _OPEN_SECTIONS:
            config[name] |= config[name].pop("arguments")
        return config


@dataclass(frozen=True, kw_only=True)
class BenchmarkJob(RecipeJob):
    """The keys of `anydet benchmark`."""

    steps: int = positive(20)  # that are timed
    warmup_steps: int = positive(5)
    profile: bool = False  # also write a trace of three more steps
    largest_batch_up_to: int | None = positive(None)  # such as 256, to find the largest that fits


@dataclass(frozen=True, kw_only=True)
class EvaluateJob(ScoringJob, StoredModelJob):
    """The keys of `anydet evaluate`."""

    model: Section | None = None
    predictions: str | None = None  # a COCO results file, instead of a checkpoint
    split: Literal["val", "test", "train"] = "val"  # or test, or train
    openvino_device: str | None = None  # for a model.xml: CPU, GPU or NPU

    def check(self) -> None:
        sources = [self.checkpoint, self.predictions, (self.model or {}).get("weights")]
        if sum(map(bool, sources)) != 1 or (self.model and not sources[-1]):
            raise UserError(
                "Name one thing to score: checkpoint=FILE, predictions=FILE, or a model= with its "
                "model.weights=. A checkpoint needs no model=."
            )

    @property
    def subject(self) -> str:
        """The file or the address of what is scored."""
        return self.checkpoint or self.predictions or (self.model or {})["weights"]

    def resolved(self) -> Self:
        if not self.model:
            return self
        return replace(self, model=asdict(_model_settings(self.model, self.data)))


J = TypeVar("J", bound=DeviceJob)
R = TypeVar("R", bound=RecipeJob)


def parse_job(kind: type[J], config: Section) -> J:
    """A config as the settings of its command."""
    config, trainer = dict(config), dict(config.get("trainer", {}))
    config.pop("roi_align", None)  # stored configs have it, and it never changed a result
    if steps := trainer.pop("fast_dev_run", False):
        trainer |= {"max_steps": int(steps), "limit_val_batches": int(steps)}
    config["trainer"] = trainer
    for name, settings in _OPEN_SECTIONS.items():
        if isinstance(section := config.get(name), dict):
            own = {each.name for each in fields(settings)} - {"arguments"}
            others = {key: value for key, value in section.items() if key not in own}
            config[name] = {key: section[key] for key in own & section.keys()}
            config[name]["arguments"] = others
    job = parse_settings(kind, config)
    check_trainer_arguments(job.trainer.arguments, config.get("ddp") or {})
    return job.resolved()


def _model_settings(values: Section, data: Section, resumed: bool = False) -> ModelSettings:
    """A `model` section as settings, with absolute paths. A resumed run has resolved its own."""
    model = parse_model_settings(values)
    if model.weights != "torchvision":
        model = replace(model, weights=absolute(model.weights))
    if model.timm_backbone:
        model = model.with_backbone(weights=absolute(model.timm_backbone.weights))
    return model if resumed else resolve_settings(model, data.get("tile") or data.get("min_size"))


def parse_recipe_job(kind: type[R], config: Section) -> R:
    """The same for a command that trains, with absolute paths and the model's own settings."""
    model = _model_settings(config["model"], config["data"], bool(config.get("resume")))
    data = settle_data(config["data"] | model.preprocessing, task_of(model))
    job = parse_job(kind, {k: v for k, v in config.items() if k not in ("model", "data")})
    return replace(job, model=model, data=data)
