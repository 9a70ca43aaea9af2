"""The time of a training step on each side, taken in turns."""

import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import nn

from anydet.errors import is_out_of_memory
from anydet.ops.roi_align import RoiAlignRoute
from anydet.peers.pairs import Inputs, Pair

PEER = "torchvision"


@dataclass(frozen=True)
class StepTimer:
    """Times forward, backward and SGD at a learning rate of 0, so that every step is alike."""

    autocast: Callable[[], AbstractContextManager[Any]]
    synchronize: Callable[[], object]
    fused: bool
    rounds: int
    warmup: int = 3

    def _stepper(self, model: nn.Module, *arguments: Any) -> Callable[[], float]:
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.SGD(trainable, 0.0, momentum=0.9, fused=self.fused or None)

        def step() -> float:
            optimizer.zero_grad()
            self.synchronize()
            started = time.perf_counter()
            with self.autocast():
                loss = torch.stack(list(model(*arguments).values())).sum()
            loss.backward()
            optimizer.step()
            self.synchronize()
            seconds = time.perf_counter() - started
            if not loss.isfinite():
                raise FloatingPointError(f"the loss of {type(model).__name__} is not finite")
            return seconds

        return step

    def measure(self, pair: Pair, inputs: Inputs) -> dict[str, list[float]]:
        """The seconds of each round, for `PEER` and for each of our routes.

        A side that runs out of memory has none.
        """
        ours = self._stepper(pair.ours, inputs.batch)
        steps = {PEER: self._stepper(pair.theirs, inputs.images, inputs.targets), "anydet": ours}
        routes: dict[str, RoiAlignRoute] = {}
        if pair.ours.settings.mask_slots:
            routes = {f"roi_align={route}": route for route in get_args(RoiAlignRoute)}
            steps = {PEER: steps[PEER], **dict.fromkeys(routes, ours)}
        seconds: dict[str, list[float]] = {side: [] for side in steps}
        for _ in range(self.warmup + self.rounds):
            for side, step in list(steps.items()):
                pair.ours.roi_align = routes.get(side, "gather")
                try:
                    seconds[side].append(step())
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
