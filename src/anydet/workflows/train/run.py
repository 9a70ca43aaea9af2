"""Building a run from its plan. `train`, `benchmark`, the folds and the trials all do it here."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.plans import batches_per_epoch
from anydet.config.schema import RecipeJob
from anydet.console.display import describe_classes
from anydet.datasets.dataset import Dataset
from anydet.datasets.findings import code_pages_read
from anydet.evaluation.coco_scores import Scorer
from anydet.models.base import Model
from anydet.structures import Batch
from anydet.training.loops import TimelineLoop
from anydet.training.module import Recipe, TrainingModule
from anydet.training.resume import position, restore_module, restored_model
from anydet.training.timeline import Timeline, plan_timeline
from anydet.training.trainer import build_trainer, lightning_errors
from anydet.weights.checkpoints import Checkpoint
from anydet.weights.initial import initial_model
from anydet.weights.transfer import TransferReport
from anydet.workflows.devices import make_loaders
from anydet.workflows.train.borrowing import starting_weights
from anydet.workflows.train.plan import Plan, R, R_co
from anydet_runtime.errors import UserError
from anydet_runtime.preprocessing import shared_canvas

_DEMO_STEPS = 200  # the default for synthetic data, which is learnt by then
_SEEDED = threading.Lock()  # some runtimes run ranks as threads, which share a generator


@dataclass(frozen=True)
class Run(Generic[R_co]):
    """One rank's model, optimiser and loaders, ready for the first step."""

    plan: Plan[R_co]
    module: TrainingModule
    loaders: Loaders
    notes: list[str]  # all that the user should know of the device, the data and the model
    knows_classes: bool  # the starting weights give it a score before any step

    @property
    def timeline(self) -> Timeline:
        """The run's steps, epochs and validations."""
        return self.module.recipe.timeline

    def batches(self) -> Iterable[Batch]:
        """The training batches from the first step to the run's end."""
        job, timeline = self.plan.job, self.timeline
        numbers = timeline.batches_from(self.plan.first_step, may_grow=bool(self.plan.budget))
        stream = job.seed, numbers, timeline.epoch_length, timeline.progress_at
        return self.loaders.training(self.plan.dataset.splits["train"], job.augment, *stream)

    def fit(
        self,
        callbacks: Sequence[Callback],
        loggers: Sequence[Logger] = (),
        folder: Path | None = None,
        batches: Iterable[Batch] | None = None,
        validates_start: bool = False,
    ) -> None:
        """Take the steps and the validations under Lightning, on other `batches` if given."""
        plan, job, module = self.plan, self.plan.job, self.module
        trainer = build_trainer(plan.hardware, job.trainer, callbacks, loggers, folder, job.ddp)
        step, validated_step = (0, -1) if validates_start else position(plan.resumed)
        trainer.fit_loop = TimelineLoop(trainer, self.timeline, step, validated_step)
        validates = job.trainer.limit_val_batches != 0
        validation = self.loaders.evaluation(plan.dataset.splits["val"]) if validates else None
        with lightning_errors():
            trainer.fit(module, self.batches() if batches is None else batches, validation)
            had_finished = trainer.global_step == plan.first_step and not module.scores
            if had_finished and validates:
                trainer.validate(module, validation, verbose=False)

    def header(self) -> dict[str, object]:
        """The device, the model and the data, in words."""
        job, dataset = self.plan.job, self.plan.dataset
        parameters = sum(parameter.numel() for parameter in self.module.model.parameters())
        images = ", ".join(f"{len(index):,} {split}" for split, index in dataset.splits.items())
        title = job.model.title
        if job.model_name and job.model_name != job.model.architecture:
            title = f"{job.model_name} ({title})"
        return {
            "Device": self.plan.hardware.describe(),
            "Precision": job.precision,
            "Model": f"{title}, {parameters / 1e6:.1f}M parameters",
            "Size": job.task.describe_size(job.data),
            "Classes": describe_classes(dataset.splits["train"].classes.names)
            + code_pages_read(dataset.findings),
            "Images": f"{images}{' (held out)' if dataset.held_out else ''}; {dataset.format}",
        }


def build(plan: Plan[R], scorer: Scorer = "hotcoco") -> Run[R]:
    """Assemble the run. It decides nothing, and writes nothing. Every rank calls this."""
    job, dataset, hardware, ranks = plan.job, plan.dataset, plan.hardware, plan.ranks
    notes = [*hardware.notices, *dataset.notes(), *plan.notes]

    if plan.resumed:
        model, report = restored_model(plan.resumed, job.model, job.fixed_shapes), None
    else:
        model, report = _starting_model(job, dataset)
    if report:
        notes.append(f"{job.model.weights}: {' '.join(report.lines())}")
    hardware.check_model(model.needs_host, job.model.architecture)
    if model.trains_grid_sample and (cause := hardware.backend.why_not_grid_sample()):
        raise UserError(f"{job.model.title} cannot train on {hardware.backend.name}: {cause}")

    evaluator = job.task.evaluator(dataset.splits["val"], job.model.limits.max_detections, scorer)
    ranks.on_rank_zero(evaluator.rehearse)

    recipe = Recipe(
        timeline=_timeline(job, dataset, ranks.count),
        optimizer=job.optimizer,
        schedule=job.schedule,
        finetune=job.finetune,
        ema_decay=job.ema_decay,
        seed=job.seed,
        ipex=job.ipex,
        compile=job.compile and not hardware.backend.compiles_per_shape,
        capture=job.capture,
    )
    module = TrainingModule(model, evaluator, ranks, recipe, hardware, _template(plan))
    if plan.resumed and plan.resumed.training:
        notes += restore_module(module, plan.resumed)
    if recipe.compile:
        notes.append("compile=true: the first step on each new size of image may take minutes.")

    loaders = make_loaders(job.data, job.task, job.fixed_shapes, hardware, ranks)
    knows_classes = bool(report and (report.kept_classes or report.borrowed))
    return Run(plan, module, loaders, notes, knows_classes)


def _starting_model(job: RecipeJob, dataset: Dataset) -> tuple[Model, TransferReport | None]:
    """The seeded model with its starting weights, and what those have given it."""
    classes, stored = dataset.splits["train"].classes, starting_weights(job, dataset)
    with _SEEDED:
        torch.manual_seed(job.seed)
        size, borrow = job.data.image_size, job.finetune.borrow or ()
        return initial_model(job.model, classes, stored, size, job.fixed_shapes, borrow)


def _timeline(job: RecipeJob, dataset: Dataset, ranks: int) -> Timeline:
    batch, images = job.data.batch_size * ranks, job.schedule.images
    if job.data.format == "synthetic":
        images = images or _DEMO_STEPS * job.images_per_step(ranks)
    train, val = dataset.splits["train"], dataset.splits["val"]
    epoch_length = batches_per_epoch(train, job.data.preprocessing, batch, job.augment.repeat_rare)
    return plan_timeline(job.trainer, len(train), len(val), batch, images, epoch_length)


def _template(plan: Plan[RecipeJob]) -> Checkpoint:
    """A checkpoint without weights. `training` has what decides the numbers besides the job."""
    job, train, val = plan.job, plan.dataset.splits["train"], plan.dataset.splits["val"]
    sizes = map(train.size, range(len(train)))
    return Checkpoint(
        job.model,
        train.classes,
        job.data,
        state_dict={},
        training={
            "device": f"{plan.ranks.count} x {job.accelerator} in {job.precision}",
            "fingerprint": train.fingerprint(),
            "val_fingerprint": val.fingerprint(),
        },
        canvas=shared_canvas(sizes, job.data.preprocessing, 0.95) if train.has_boxes else None,
        split=plan.dataset.record().to_text(),
        model_name=job.model_name,
        precision=job.precision,
    )
