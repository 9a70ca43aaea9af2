"""The speed of `anydet train` itself. A peer takes a step after each of its steps."""

import contextlib
import copy
import io
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from anydet.cli.main import run_command
from anydet.training.callbacks.monitor import LossMonitor
from anydet.training.module import TrainingModule
from table.rows import Row

_STEPS_PER_ROUND = 10  # as many as lie between two loggings


def _rates_beside(
    peer: Callable[[TrainingModule, Any], float], keys: list[str], rounds: int
) -> tuple[list[float], list[float]]:
    """Images per second by round. Ours count all the time between two of the peer's steps."""
    end_batch, theirs, ours, sizes, clock = LossMonitor.on_train_batch_end, [], [], [], [0.0]

    def then_the_peer(monitor: LossMonitor, *arguments: Any) -> None:
        end_batch(monitor, *arguments)
        ours.append(time.perf_counter() - clock[0])
        sizes.append(len((batch := arguments[3]).images))
        theirs.append(peer(monitor.module, batch))
        clock[0] = time.perf_counter()

    steps = 2 + rounds * _STEPS_PER_ROUND
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        mock.patch.object(LossMonitor, "on_train_batch_end", then_the_peer),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        fixed = "data=custom accelerator=cpu precision=fp32 trainer.limit_val_batches=1"
        length = [f"trainer.max_steps={steps}", f"trainer.val_check_interval={steps}"]
        places = [f"output_dir={folder}/run", f"tracking.uri={folder}/runs.db"]
        run_command("train", [*fixed.split(), *length, *places, *keys])
    parts = [slice(start, start + _STEPS_PER_ROUND) for start in range(2, steps, _STEPS_PER_ROUND)]
    return tuple([sum(sizes[p]) / sum(side[p]) for p in parts] for side in (theirs, ours))


def _bare_stepper() -> Callable[[TrainingModule, Any], float]:
    """An eager copy of the model, which gets each batch ready-made and the same weights."""
    made: list[Any] = []

    def bare_step(module: TrainingModule, batch: Any) -> float:
        if not made:
            made.append(copy.deepcopy(module.model))
            trainable = [p for p in made[0].parameters() if p.requires_grad]
            made.append(torch.optim.AdamW(trainable, fused=True))
        model, optimizer = made
        started = time.perf_counter()
        sum(model(batch).values()).backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds = time.perf_counter() - started
        model.load_state_dict(module.model.state_dict())  # those that the next step will have
        return seconds

    return bare_step


def bare_step_row(root: Path, rounds: int) -> Row:
    keys = ["model=maskrcnn_small", "data.min_size=256", "data.max_size=320", f"data.root={root}"]
    rates = _rates_beside(_bare_stepper(), keys, rounds)
    return Row("`train.py` beside the bare step, `maskrcnn_small`", *rates, "images/s")


def compile_row(model: str, root: Path, rounds: int) -> Row:
    """The warm-up is the time to the end of the first step, with an empty compiler cache."""
    keys = [f"model={model}", "compile=true", "data.num_workers=0", f"data.root={root}"]
    if model != "classifier":
        keys += ["data.min_size=256", "data.max_size=320", "augment.scales=[1]"]
    bare_step, ends = _bare_stepper(), []

    def noting_the_time(module: TrainingModule, batch: Any) -> float:
        ends.append(time.perf_counter())
        return bare_step(module, batch)

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache),
    ):
        started = time.perf_counter()
        rates = _rates_beside(noting_the_time, keys, rounds)
    note = f"warm-up {ends[0] - started:.0f} s"
    return Row(f"`compile=true` beside the eager step, `{model}`", *rates, "images/s", note)


def _timm_loop(root: Path) -> Iterator[float]:
    """Yields each step's time. The images must be square, so that resizing needs no padding."""
    steps = [
        v2.PILToTensor(),
        v2.Resize((224, 224)),
        v2.RandomHorizontalFlip(),
        v2.TrivialAugmentWide(interpolation=2),
        v2.RandomErasing(0.1),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
    images = ImageFolder(root / "train", v2.Compose(steps))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(images.classes))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    loader = DataLoader(images, 16, shuffle=True, drop_last=True)
    started = time.perf_counter()
    for pixels, labels in itertools.chain.from_iterable(itertools.repeat(loader)):
        logits = model(pixels.contiguous(memory_format=torch.channels_last))
        torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield time.perf_counter() - started
        started = time.perf_counter()


def classifier_row(root: Path, rounds: int) -> Row:
    loop, keys = _timm_loop(root), ["model=classifier", "data.num_workers=0", f"data.root={root}"]
    rates = _rates_beside(lambda *_: next(loop), keys, rounds)
    return Row("`train.py` beside a timm loop, ResNet-18", *rates, "images/s")
