"""The doctor's small training jobs, which take the same route as `anydet train`."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, distributed

from anydet.commands.console import make_console, tidy_library_output
from anydet.commands.preparation import Prepared, prepare
from anydet.commands.resuming import last_checkpoint
from anydet.commands.train import fit
from anydet.commands.train_job import TrainJob
from anydet.data.settings import AugmentSettings, DataSettings, SyntheticSettings
from anydet.hardware.comparison import relative_error
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.hardware.selfcheck import SMALL_MASK_RCNN
from anydet.tracking.store import TrackingSettings
from anydet.training.checkpoints import load_checkpoint
from anydet.training.freezing import FinetuneSettings
from anydet.training.optimizers import OptimizerSettings
from anydet.training.schedules import ScheduleSettings
from anydet.training.timeline import TrainerSettings
from anydet.training.trainers import quieten_lightning

OptimizerKind = Literal["sgd", "adamw"]

_RANKS_TIMEOUT = 600  # seconds; a collective that cannot connect waits instead of failing


class CheckFailed(Exception):
    """A job ran, and its result is wrong."""


def _job(hardware: Hardware, kind: OptimizerKind) -> TrainJob:
    # fp16 skips updates while it halves its loss scale, which starts at 2 ** 16.
    steps = 18 if hardware.precision == "fp16" else 2
    images = SyntheticSettings(train_images=8, val_images=3)
    return TrainJob(
        accelerator=hardware.backend.name,
        precision=hardware.precision,
        fixed_shapes=False,
        scorer="hotcoco",
        output_dir=None,
        tracking=TrackingSettings(),
        trainer=TrainerSettings(max_steps=steps, gradient_clip_val=1.0, enable_progress_bar=False),
        model=SMALL_MASK_RCNN,
        data=DataSettings(format="synthetic", min_size=64, num_workers=0, synthetic=images),
        augment=AugmentSettings(),
        optimizer=OptimizerSettings(kind, lr=1e-3),
        schedule=ScheduleSettings("step", warmup=0),
        finetune=FinetuneSettings(),
        lightning={},
        ema_decay=0.9,
    )


def _flat(weights: dict[str, Tensor]) -> Tensor:
    return torch.cat([weights[name].cpu().float().flatten() for name in sorted(weights)])


def _train(job: TrainJob, hardware: Hardware, folder: Path) -> tuple[Prepared, dict[str, Any]]:
    """Train, validate and save. The weights and their average must both have moved."""
    tidy_library_output()
    quieten_lightning()
    run = prepare(job, hardware, hardware.backend.ranks())
    before = _flat(run.learner.model.state_dict())
    metrics = fit(run, make_console(quiet=True), folder, None)
    for name, model in (("weights", run.learner.model), ("average", run.learner.evaluated)):
        if torch.equal(_flat(model.state_dict()), before):
            raise CheckFailed(f"the steps left the {name} unchanged")
    if not run.learner.scores:
        raise CheckFailed("validation gave no scores")
    return run, metrics


def check_training(hardware: Hardware, kind: OptimizerKind) -> str:
    """Train and validate, then resume from the checkpoint for one more step."""
    job = _job(hardware, kind)
    with tempfile.TemporaryDirectory() as folder, hardware.kernel_settings():
        first, _ = _train(job, hardware, Path(folder))
        saved = load_checkpoint(last_checkpoint(folder))
        if relative_error(_flat(saved.state_dict), _flat(first.learner.evaluated.state_dict())):
            raise CheckFailed("the checkpoint differs from the weights on the device")
        longer = replace(job.trainer, max_steps=saved.global_step + 1)
        second, metrics = _train(
            replace(job, resume=folder, trainer=longer), hardware, Path(folder)
        )
    if second.learner.first_step != saved.global_step:
        raise CheckFailed(f"the run resumed at step {second.learner.first_step}")
    fused = "fused" if second.learner.optimizer.defaults["fused"] else "not fused"
    return f"{fused}; loss {metrics['train/loss']:.3f} at step {metrics['train/steps']}"


def _check_rank(folder: Path, hardware: Hardware) -> str:
    rank, count = distributed.get_rank(), distributed.get_world_size()
    total = torch.full((1024,), rank + 1.0).to(hardware.device)
    distributed.all_reduce(total)
    hardware.backend.finish_step()
    if not (total.cpu() == count * (count + 1) / 2).all():
        raise CheckFailed(f"the sum over the ranks is wrong on rank {rank}")
    run, metrics = _train(_job(hardware, "sgd"), hardware, folder)
    weights = run.learner.ranks.exchange(_flat(dict(run.learner.model.named_parameters())).detach())
    if any(relative_error(other, weights[0]) > 1e-7 for other in weights):
        raise CheckFailed("the ranks' weights differ after the steps")
    return f"the sum is right, and all have the same weights; loss {metrics['train/loss']:.3f}"


def check_ranks(request: HardwareRequest) -> str:
    """A collective, then DDP steps, a validation and a checkpoint, with a process per device."""
    with tempfile.TemporaryDirectory() as folder:
        return launch(partial(_check_rank, Path(folder)), request, _RANKS_TIMEOUT)
