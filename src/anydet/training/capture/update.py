"""The end of a step, in a form that a graph can hold: clipping, the optimiser and the average."""

import warnings
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from anydet.hardware.replay import Groups
from anydet.models.base import Model
from anydet.training.averaging import WeightAverage
from anydet.training.clipping import Clipping


class DeviceUpdate:
    """Takes the learning rates and the average's share from tensors, as a graph keeps no number.

    Outside its own step the optimiser has plain numbers, for schedulers, loggers and checkpoints.
    """

    def __init__(self, model: Model, optimizer: Optimizer, average: WeightAverage | None) -> None:
        device = next(model.parameters()).device
        self._model, self._optimizer, self._average = model, optimizer, average
        self._rates = [torch.zeros((), device=device) for _ in optimizer.param_groups]
        self._share = torch.zeros((), device=device)
        self._first: tuple[object, list[dict[str, Any]]] | None = None  # the state and the options

    def _options(self) -> list[dict[str, Any]]:
        return [group | {"lr": None, "params": None} for group in self._optimizer.param_groups]

    def fits_graph(self) -> bool:
        """Whether this is torch's fused SGD or AdamW, and only its rates have moved."""
        optimizer = self._optimizer
        is_fused = type(optimizer) in (SGD, AdamW) and optimizer.defaults["fused"]
        hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
        if not is_fused or hooked:
            return False
        options = self._options()
        self._first = self._first or (optimizer.state, options)  # only now has a resume loaded them
        return optimizer.state is self._first[0] and options == self._first[1]

    def prepare(self, step: int) -> None:
        """Fill in the numbers of step number `step`, counted from 1."""
        for rate, group in zip(self._rates, self._optimizer.param_groups, strict=True):
            rate.fill_(group["lr"])
        if self._average:
            self._share.fill_(self._average.share(step))

    def run(self, clipping: Clipping) -> None:
        """Apply the parameters' gradients."""
        clipping.apply(self._model)
        groups = self._optimizer.param_groups
        self._optimizer.param_groups = [
            group | {"lr": rate, "capturable": True}
            for group, rate in zip(groups, self._rates, strict=True)
        ]
        try:
            with warnings.catch_warnings():  # the first steps on each shape are eager
                warnings.filterwarnings("ignore", ".*constructed with capturable=True")
                self._optimizer.step()
        finally:
            self._optimizer.param_groups = groups
        if self._average:
            self._average.move(self._model, self._share)

    def state(self) -> Groups:
        """The tensors that `run` changes."""
        groups: Groups = defaultdict(list)
        groups["weights"] = [p for p in self._model.parameters() if p.requires_grad]
        for values in self._optimizer.state.values():
            for name, value in values.items():
                if isinstance(value, Tensor):
                    groups[f"optimiser's {name}"].append(value)
        if self._average:
            groups["averaged weights"] = self._average.tensors()
        return dict(groups)
