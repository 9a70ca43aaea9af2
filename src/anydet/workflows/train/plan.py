"""The plan of a run: its job with nothing left open, and its data. Nothing is written here."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import psutil

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import BatchPlan
from anydet.batches.transforms.tiles import has_large_objects
from anydet.config.schema import RecipeJob
from anydet.datasets.dataset import Dataset
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.models.base import ModelSettings
from anydet.training.callbacks.budget import Budget
from anydet.training.learning_rate import peak_lr
from anydet.training.resume import position, resumed_settings
from anydet.weights.backbones import can_fetch_backbone
from anydet.weights.checkpoints import Checkpoint
from anydet.workflows.devices import data_on_device, on_device
from anydet.workflows.earlier_runs import starting_checkpoint
from anydet_runtime.errors import UserError

R = TypeVar("R", bound=RecipeJob)
R_co = TypeVar("R_co", bound=RecipeJob, covariant=True)


@dataclass(frozen=True)
class Plan(Generic[R_co]):
    """Everything that decides a run. `build` makes the run from it.

    Attributes:
        job: with the device, the sizes, the norms and the learning rate settled
        dataset: audited, and on the training split's classes
        resumed: the checkpoint that the run goes on from
        budget: the time that the run must end in, if that decides its length
        notes: what settling has to tell the user
    """

    job: R_co
    dataset: Dataset
    hardware: Hardware
    ranks: Ranks
    resumed: Checkpoint | None = None
    budget: Budget | None = None
    notes: tuple[str, ...] = ()

    @property
    def first_step(self) -> int:
        """The steps that the run has behind it when it starts."""
        return position(self.resumed)[0]

    def noting(self, *notes: str) -> Self:
        """This plan with more to tell."""
        return replace(self, notes=(*self.notes, *notes))


def plan_for(
    job: R, dataset: Dataset, hardware: Hardware, ranks: Ranks, resumed: Checkpoint | None = None
) -> Plan[R]:
    """Settle what the device, the data and the starting weights decide of a job."""
    train = dataset.splits["train"]
    if resumed:
        model, notes = resumed_settings(resumed, job.model, train.classes), list[str]()
    else:
        model, notes = _starting_settings(job)
    lr = peak_lr(job.optimizer, job.images_per_step(ranks.count), model.adamw_lr_factor)
    settled = replace(
        on_device(job, hardware),
        model=model,
        data=_data_settings(dataset, hardware),
        optimizer=replace(job.optimizer, lr=lr),
    )
    _check_batch_fits(settled, train)
    if settled.augment.transforms:
        _rehearse_transforms(settled, train)
    return Plan(settled, dataset, hardware, ranks, resumed).noting(
        *notes, *_idle_keys(job, hardware)
    )


def _starting_settings(job: RecipeJob) -> tuple[ModelSettings, list[str]]:
    """The model with each `auto` decided, and notes. Only the demo does without its download."""
    model, notes = job.model, []
    if job.data.format == "synthetic" and model.timm_backbone and not can_fetch_backbone(model):
        notes.append(
            f"The pretrained weights of {model.timm_backbone.name} could not be fetched, so this "
            "run starts from random weights and will score lower."
        )
        model = model.with_backbone(pretrained=False)
    start = starting_checkpoint(model)
    return model.settled(job.data.batch_size, start.model if start else None), notes


def _data_settings(dataset: Dataset, hardware: Hardware) -> DataSettings:
    data = data_on_device(dataset, hardware)
    if data.tile and data.tile_whole_image is None:
        return replace(data, tile_whole_image=has_large_objects(dataset.splits["train"], data))
    return data


def _check_batch_fits(job: RecipeJob, train: Index) -> None:
    """Refuse at once a batch whose bytes alone would get the process killed."""
    data = job.data
    height, width = job.task.canvas_for(train.size(0), data.preprocessing)
    needed, memory = 3 * data.batch_size * height * width, psutil.virtual_memory().total
    if needed > memory:
        raise UserError(
            f"A batch of {data.batch_size:,} images of {width} x {height} takes {needed / 1e9:.0f} "
            f"GB, and this machine has {memory / 1e9:.0f}. Lower data.batch_size, or their size."
        )


def _rehearse_transforms(job: RecipeJob, train: Index) -> None:
    """Meet any trouble with `augment.transforms` now, and not in a loader's worker."""
    rules = job.data.preprocessing
    batches = job.task.batches(ImageSource(train), rules, job.augment, False)
    batches[BatchPlan([0], job.task.canvas_for(train.size(0), rules), [0])]


def _idle_keys(job: RecipeJob, hardware: Hardware) -> list[str]:
    """Notes on keys that do nothing here. Stored configs have such keys, so none is refused."""
    notes = [
        f"augment.{key} does nothing for {job.model.architecture}."
        for key in job.task.unused_keys
        if getattr(job.augment, key) not in (getattr(AugmentSettings, key), 0, (1,))
    ]
    if job.finetune.borrow and not job.model.weights:
        notes.append("finetune.borrow does nothing without model.weights.")
    if job.trainer.val_check_interval and job.trainer.check_val_every_n_epoch:
        notes.append("trainer.check_val_every_n_epoch does nothing beside val_check_interval.")
    if job.compile and hardware.backend.compiles_per_shape:
        notes.append(f"compile does nothing on a {hardware.backend.name}, which always compiles.")
    if job.ddp and (not hardware.cluster or hardware.backend.own_launcher()):
        notes.append("The ddp.* keys do nothing on one device, or on a TPU.")
    return notes
