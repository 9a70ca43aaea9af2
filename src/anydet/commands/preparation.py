"""From a training job to a run that is ready to start. Nothing is written here."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from anydet.commands.jobs import fit_to_device, make_loaders
from anydet.commands.resuming import last_checkpoint
from anydet.commands.train_job import TrainJob
from anydet.data.canvases import shared_canvas
from anydet.data.dataset import Dataset, load_dataset
from anydet.data.loaders import Loaders
from anydet.data.matching import match_to_model
from anydet.data.plans import batches_per_epoch
from anydet.errors import UserError
from anydet.evaluation.evaluators import make_evaluator
from anydet.hardware.ipex import check_ipex
from anydet.hardware.ranks import Ranks
from anydet.hardware.rocal import why_rocal_missing
from anydet.hardware.selection import Hardware
from anydet.models.base import Model
from anydet.models.timm_networks import PretrainedUnavailable
from anydet.structures import Batch, LabelMap
from anydet.training.checkpoints import Checkpoint, load_checkpoint
from anydet.training.initial_weights import initial_model, read_stored_weights
from anydet.training.learner import Learner, Recipe
from anydet.training.restoring import restore_learner, restored_model
from anydet.training.timeline import Timeline, plan_timeline

_DEMO_STEPS = 200  # the default for synthetic data, which is learnt by then
_SEEDED = threading.Lock()  # some runtimes run ranks as threads, which share a generator


def _circumstances(hardware: Hardware, dataset: Dataset) -> dict[str, Any]:
    """What a run's numbers depend on, besides its config."""
    ranks = hardware.member.count if hardware.member else 1
    device = f"{ranks} x {hardware.backend.name} in {hardware.precision}"
    return {"device": device, "fingerprint": dataset.splits["train"].fingerprint()}


@dataclass
class Prepared:
    """Its job has no `auto` left in it."""

    job: TrainJob
    hardware: Hardware
    dataset: Dataset
    learner: Learner
    notes: list[object]
    resumed: Checkpoint | None

    @property
    def classes(self) -> LabelMap:
        return self.dataset.splits["train"].classes

    @property
    def loaders(self) -> Loaders:
        job = self.job
        return make_loaders(job.data, job.task, job.fixed_shapes, self.hardware, self.learner.ranks)

    def training_batches(self) -> Iterable[Batch]:
        """From the learner's step to the run's end."""
        job, timeline = self.job, self.learner.recipe.timeline
        batches = timeline.batches_from(self.learner.step)
        train = self.dataset.splits["train"]
        return self.loaders.training(train, job.augment, job.seed, batches, timeline.epoch_length)

    def blank_checkpoint(self, run_id: str | None) -> Checkpoint:
        """All that this run's checkpoints share."""
        job, train = self.job, self.dataset.splits["train"]
        sizes = map(train.size, range(len(train)))
        canvas = shared_canvas(sizes, job.data.preprocessing, 0.95) if train.has_boxes else None
        training = _circumstances(self.hardware, self.dataset)
        return Checkpoint(job.model, self.classes, job.data, {}, 0, run_id, training, canvas)


def _starting_model(job: TrainJob, classes: LabelMap) -> tuple[Model, list[str]]:
    stored = read_stored_weights(job.model)
    settings = job.model.with_norms(job.data.batch_size, stored.settings if stored else None)
    try:
        with _SEEDED:
            torch.manual_seed(job.seed)
            size = job.data.image_size
            model, report = initial_model(settings, classes, stored, size, job.fixed_shapes)
    except PretrainedUnavailable:
        if job.data.format != "synthetic":
            raise
        untrained = replace(job.model, backbone=replace(job.model.backbone, pretrained=False))
        model, _ = _starting_model(replace(job, model=untrained), classes)
        return model, [
            f"The pretrained weights of {job.model.backbone.name} could not be fetched, so this "
            "run starts from random weights and will score lower."
        ]
    return model, [f"{stored.path}: {' '.join(report.lines())}"] if stored and report else []


def _timeline(job: TrainJob, dataset: Dataset, ranks: int) -> Timeline:
    batch, images = job.data.batch_size * ranks, job.schedule.images
    if job.data.format == "synthetic":
        images = images or _DEMO_STEPS * batch * job.trainer.accumulate_grad_batches
    train, val = dataset.splits["train"], dataset.splits["val"]
    epoch_length = batches_per_epoch(train, job.data.preprocessing, batch)
    return plan_timeline(job.trainer, len(train), len(val), batch, images, epoch_length)


def _read_last_checkpoint(job: TrainJob) -> Checkpoint | None:
    if not (job.resume and (path := last_checkpoint(job.resume)).is_file()):
        return None
    checkpoint = load_checkpoint(path)
    if not checkpoint.training:
        raise UserError(f"{path} has no training state to resume from.")
    return checkpoint


def _checkpoint_to_resume(job: TrainJob, ranks: Ranks) -> Checkpoint | None:
    """The first rank's. Another node may lack the folder, or have an older copy of it."""
    own = _read_last_checkpoint(job)
    stamps = ranks.exchange(own and (own.run_id, own.global_step))
    return own if len(set(stamps)) == 1 else ranks.share(own)


def prepare(job: TrainJob, hardware: Hardware, ranks: Ranks) -> Prepared:
    if job.ipex:
        check_ipex(hardware)
    if job.data.loader == "rocal" and (cause := why_rocal_missing()):
        raise UserError(f"data.loader=rocal is not available: {cause}")
    dataset = load_dataset(job.data, job.task, ("train", "val"), extra=("test",))
    classes, limit = dataset.splits["train"].classes, job.model.detection_limit
    if job.task == "classes" and len(classes) < 2:
        raise UserError(f"A classifier needs two classes, and there is only {classes.names[0]}.")
    match_to_model(dataset, job.task, classes, limit)
    job = replace(
        job,
        accelerator=hardware.backend.name,
        precision=hardware.precision,
        data=fit_to_device(dataset, hardware),
        fixed_shapes=job.fixed_shapes or hardware.backend.compiles_per_shape,
    )
    resumed, notes = _checkpoint_to_resume(job, ranks), list[str]()
    if resumed:
        model = restored_model(resumed, job.model, classes, job.fixed_shapes)
    else:
        model, notes = _starting_model(job, classes)
    model.roi_align = job.roi_align_on(hardware)
    timeline = _timeline(job, dataset, ranks.count)
    rate = job.optimizer.peak_rate(timeline.global_batch, job.model.adamw_lr_factor)
    optimizer = replace(job.optimizer, lr=rate)
    job = replace(job, model=model.settings, optimizer=optimizer)
    recipe = Recipe(timeline, job.optimizer, job.schedule, job.finetune, job.ema_decay, job.seed)
    evaluator = make_evaluator(dataset.splits["val"], job.task, limit, job.scorer)
    ranks.on_first(evaluator.rehearse)
    learner = Learner(model, evaluator, ranks, recipe, hardware, job.ipex)
    notes += restore_learner(learner, resumed, _circumstances(hardware, dataset)) if resumed else []
    everything = [*hardware.notices, *dataset.findings, *notes]
    return Prepared(job, hardware, dataset, learner, everything, resumed)
