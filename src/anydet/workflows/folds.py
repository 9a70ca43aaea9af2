"""Out-of-fold predictions: each training image is predicted by a model that has not seen it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.config.stored_run import read_config
from anydet.data.audit.findings import Findings
from anydet.data.dataset import Dataset
from anydet.data.splits.splitting import choose_held_out
from anydet.display import Display
from anydet.errors import UserError
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.training.callbacks.monitor import LossMonitor
from anydet.training.callbacks.progress import TrainingProgress
from anydet.training.loops import TimelineLoop
from anydet.training.trainer import build_trainer, lightning_errors
from anydet.workflows import preparation


def recipe_of(model_file: Path, steps: int | None) -> TrainJob:
    """The job that trained a checkpoint, for one device, and with one validation at its end."""
    folder = model_file.absolute().parent.parent
    if model_file.parent.name != "checkpoints" or not (folder / "config.yaml").is_file():
        raise UserError(
            f"folds trains as the run of {model_file} did, and needs its config.yaml. Give a "
            "checkpoint that is still in its run's folder."
        )
    job = parse_recipe_job(TrainJob, read_config(folder) | {"resume": str(folder)})
    once = {"val_check_interval": 2**31, "check_val_every_n_epoch": None, "limit_val_batches": None}
    trainer = replace(job.trainer, devices=1, num_nodes=1, arguments={}, **once)  # type: ignore[arg-type]
    if steps:
        trainer = replace(trainer, max_steps=steps, max_epochs=None, earlier_lengths=())
    return replace(job, trainer=trainer)


def split_into_folds(dataset: Dataset, count: int) -> list[np.ndarray]:
    """The rows of each fold. Copies of a photo, and a video's frames, stay in one."""
    images, folds = dataset.kinship("train"), []
    if len(images.index) < 2 * count:
        raise UserError(
            f"folds={count} needs {2 * count} images, and there are {len(images.index)}."
        )
    left = np.arange(len(images.index))
    for parts in range(count, 1, -1):
        if len(left) > 1:
            rest = replace(images, index=images.index.select_images(left))
            held = choose_held_out(rest, 1 / parts, parts, Findings("train"))
            folds.append(left[held])
            left = left[~held]
    return [*folds, left]


def predict_out_of_fold(
    job: TrainJob, dataset: Dataset, count: int, hardware: Hardware, display: Display
) -> dict[int, Any]:
    """Train a model for each fold, and return an evaluator's outputs for every training image."""
    job, index = preparation.on_device(job, hardware), dataset.splits["train"]
    outputs: dict[int, Any] = {}
    job, ranks = replace(job, data=preparation.data_on_device(dataset, hardware)), Ranks()
    for number, held in enumerate(split_into_folds(dataset, count), 1):
        display.say(f"Fold {number} of {count}: training without {len(held):,} of the images")
        others = np.setdiff1d(np.arange(len(index)), held)
        splits = {"train": index.select_images(others), "val": index.select_images(held)}
        fold = replace(dataset, splits=splits)
        own, module, _ = preparation.build_module(job, fold, hardware, ranks)
        losses = LossMonitor(module, splits["train"], own.trainer.log_every_n_steps)
        trainer = build_trainer(
            hardware, own.trainer, [losses, TrainingProgress(display, losses, True)]
        )
        trainer.fit_loop = TimelineLoop(trainer, module.recipe.timeline, 0, 0)
        loaders = preparation.make_loaders(own.data, own.task, own.fixed_shapes, hardware, ranks)
        batches = preparation.training_batches(own, fold, loaders, module.recipe.timeline, 0)
        with lightning_errors():
            trainer.fit(module, batches, loaders.evaluation(splits["val"]))
        outputs |= {int(held[row]): output for row, output in module.evaluator.outputs.items()}
    return outputs
