"""The doctor's small training jobs, which take the same route as `anydet train`."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor, distributed

from anydet.config.schema import TrainJob
from anydet.console.display import Display
from anydet.datasets.settings import NO_AUGMENTATION, DataSettings, SyntheticSettings
from anydet.hardware.launch import launch
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.peers.comparison import relative_error
from anydet.runlog.settings import TrackingSettings
from anydet.training.learning_rate import ScheduleSettings
from anydet.training.module import TrainingModule
from anydet.training.optim import OptimizerSettings
from anydet.training.resume import last_checkpoint
from anydet.training.timeline import TrainerSettings
from anydet.weights.checkpoints import load_checkpoint
from anydet.workflows.doctor.operators import SMALL_MASK_RCNN
from anydet.workflows.invocation import Invocation
from anydet.workflows.train.command import train_on

OptimizerKind = Literal["sgd", "adamw"]

_RANKS_TIMEOUT = 600  # seconds; a collective that cannot connect waits instead of failing


class CheckFailed(Exception):
    """A job ran, and its result is wrong."""


def _job(hardware: Hardware, kind: OptimizerKind, folder: Path) -> TrainJob:
    # fp16 skips updates while it halves its loss scale, which starts at 2 ** 16.
    steps = 18 if hardware.precision == "fp16" else 2
    if hardware.backend.graphs(hardware.index):
        steps += 3  # a graph takes over at the third
    images = SyntheticSettings(train_images=8, val_images=3)
    return TrainJob(
        output_dir=str(folder / "run"),
        report=False,
        tracking=TrackingSettings(enabled=False),
        trainer=TrainerSettings(max_steps=steps, gradient_clip_val=1.0),
        model=SMALL_MASK_RCNN,
        data=DataSettings(format="synthetic", min_size=64, num_workers=0, synthetic=images),
        augment=NO_AUGMENTATION,
        optimizer=OptimizerSettings(kind, lr=1e-3),
        schedule=ScheduleSettings("step", warmup=0),
        ema_decay=0.9,
    )


def _flat(weights: dict[str, Tensor]) -> Tensor:
    return torch.cat([weights[name].cpu().float().flatten() for name in sorted(weights)])


class _Witness(Callback):
    """Keeps the module, with its weights and its step from before it trains."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.module: TrainingModule = pl_module
        self.weights, self.step = _flat(pl_module.model.state_dict()), trainer.global_step


def _train(job: TrainJob, hardware: Hardware) -> tuple[_Witness, dict[str, Any]]:
    """Train, validate and save. The weights and their average must both have moved."""
    silent, seen = Invocation("train", {}, display=Display(shown=False)), _Witness()
    metrics = train_on(job, silent, [seen], [], hardware).metrics
    for name, model in (("weights", seen.module.model), ("average", seen.module.evaluated)):
        if torch.equal(_flat(model.state_dict()), seen.weights):
            raise CheckFailed(f"the steps left the {name} unchanged")
    if not seen.module.scores:
        raise CheckFailed("validation gave no scores")
    return seen, metrics


def check_training(hardware: Hardware, kind: OptimizerKind) -> str:
    """Train and validate, then resume from the checkpoint for one more step."""
    with tempfile.TemporaryDirectory() as folder, hardware.kernel_settings():
        job = _job(hardware, kind, Path(folder))
        first, _ = _train(job, hardware)
        saved = load_checkpoint(last_checkpoint(str(job.output_dir)))
        if relative_error(_flat(saved.state_dict), _flat(first.module.evaluated.state_dict())):
            raise CheckFailed("the checkpoint differs from the weights on the device")
        longer = replace(job.trainer, max_steps=saved.global_step + 1)
        second, metrics = _train(replace(job, resume=job.output_dir, trainer=longer), hardware)
    if second.step != saved.global_step:
        raise CheckFailed(f"the run resumed at step {second.step}")
    fused = "fused" if second.module.optimizer.defaults["fused"] else "not fused"
    if captured := first.module.captured:
        fused += f", {captured.replays} steps replayed as a graph"
    return f"{fused}; loss {metrics['train/loss']:.3f} at step {metrics['train/steps']}"


def _check_rank(folder: Path, hardware: Hardware) -> str:
    rank, count = distributed.get_rank(), distributed.get_world_size()
    total = torch.full((1024,), rank + 1.0).to(hardware.device)
    distributed.all_reduce(total)
    hardware.backend.finish_step()
    if not (total.cpu() == count * (count + 1) / 2).all():
        raise CheckFailed(f"the sum over the ranks is wrong on rank {rank}")
    seen, metrics = _train(_job(hardware, "sgd", folder), hardware)
    weights = seen.module.ranks.all_gather(
        _flat(dict(seen.module.model.named_parameters())).detach()
    )
    if any(relative_error(other, weights[0]) > 1e-7 for other in weights):
        raise CheckFailed("the ranks' weights differ after the steps")
    return f"the sum is right, and all have the same weights; loss {metrics['train/loss']:.3f}"


def check_ranks(request: HardwareRequest) -> str:
    """A collective, then DDP steps, a validation and a checkpoint, with a process per device."""
    with tempfile.TemporaryDirectory() as folder:
        return launch(partial(_check_rank, Path(folder)), request, _RANKS_TIMEOUT)
