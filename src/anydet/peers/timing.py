"""The time of a training step on each side, taken in turns."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from anydet.hardware.graphs import graphs_on
from anydet.models.base import Model
from anydet.peers.pairs import Inputs, Pair
from anydet.structures import DetectionBatch
from anydet.training.capture.step import CapturedStep
from anydet.training.capture.update import DeviceUpdate
from anydet.training.clipping import Clipping
from anydet_runtime.errors import is_out_of_memory

PEER, OURS = "torchvision", "anydet"


@dataclass(frozen=True)
class StepTimer:
    """Times forward, backward and SGD at a learning rate of 0, so that every step is alike.

    Our step is captured wherever training would capture it.
    """

    autocast: Callable[[], AbstractContextManager[Any]]
    synchronize: Callable[[], object]
    fused: bool
    rounds: int
    warmup: int = 1  # rounds
    steps: int = 1  # in a round; with several, the host can run ahead of the device

    def _optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return torch.optim.SGD(trainable, 0.0, momentum=0.9, fused=self.fused or None)

    def _eager_step(self, model: nn.Module, *arguments: Any) -> Callable[[], Tensor]:
        optimizer = self._optimizer(model)

        def step() -> Tensor:
            optimizer.zero_grad()
            with self.autocast():
                loss = torch.stack(list(model(*arguments).values())).sum()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    def _our_step(self, model: Model, batch: DetectionBatch) -> Callable[[], Tensor]:
        device, eager_step = batch.images.device, self._eager_step(model, batch)
        if not (graphs := graphs_on(device)):
            return eager_step
        optimizer, scale = self._optimizer(model), torch.ones((), device=device)
        captured = CapturedStep(model, DeviceUpdate(model, optimizer, None), graphs, self.autocast)

        def step() -> Tensor:
            captured.prepare(batch, may_update=True)
            if not captured.is_on:
                return eager_step()
            loss, _ = captured.run(batch, 1, scale, Clipping())
            if not captured.updates:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            return loss.detach()

        return step

    def _round(self, step: Callable[[], Tensor]) -> float:
        self.synchronize()
        started = time.perf_counter()
        losses = [step() for _ in range(self.steps)]
        self.synchronize()
        seconds = time.perf_counter() - started
        if not losses[-1].isfinite():
            raise FloatingPointError("a loss is not finite")
        return seconds / self.steps

    def measure(self, pair: Pair, inputs: Inputs) -> dict[str, list[float]]:
        """A step's seconds in each round, for `PEER` and `OURS`. A side out of memory has none."""
        steps = {
            PEER: self._eager_step(pair.theirs, inputs.images, inputs.targets),
            OURS: self._our_step(pair.ours, inputs.batch),
        }
        seconds: dict[str, list[float]] = {side: [] for side in steps}
        for _ in range(self.warmup + self.rounds):
            for side, step in list(steps.items()):
                try:
                    seconds[side].append(self._round(step))
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    del steps[side]
        return {
            side: times[self.warmup :] if side in steps else [] for side, times in seconds.items()
        }


def describe_times(seconds: dict[str, list[float]]) -> dict[str, str]:
    """Each side's median, and for ours the median and the range of its speed-ups in the rounds."""
    described = {}
    for side, times in seconds.items():
        described[side] = f"{1000 * statistics.median(times):,.0f} ms" if times else "out of memory"
        if times and seconds[PEER] and side != PEER:
            ratios = [theirs / ours for theirs, ours in zip(seconds[PEER], times, strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            described[side] += f", {statistics.median(ratios):.2f}x torchvision's speed ({spread})"
    return described
