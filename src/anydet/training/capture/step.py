"""A training step that replays as a graph for each canvas.

A graph holds the forward and the backward pass. It holds the update too, unless something must see
or change the gradients first. Then the loss that it returns hands the finished gradients to
autograd, so that accumulation, loss scaling, DDP and callbacks work as they do without a graph.
"""

import logging
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from anydet.hardware.graphs import Graphs
from anydet.hardware.host_work import NotCaptured
from anydet.hardware.replay import Groups, Replayed
from anydet.models.anchor_based import AnchorDetectorSettings
from anydet.models.base import Model
from anydet.ops.precision import without_autocast
from anydet.ops.slots import with_slots
from anydet.ops.triton.kernels import has_matching_kernel
from anydet.structures import Batch, DetectionBatch
from anydet.training.capture.python_state import PythonState, hooks_of
from anydet.training.capture.update import DeviceUpdate
from anydet.training.clipping import Clipping
from anydet_runtime.errors import UserError

log = logging.getLogger(__name__)

Losses = dict[str, Tensor]

# Changes to the model that come this many steps apart, this often, cost more than graphs save.
_CLOSE_CHANGES, _MOST_CLOSE_CHANGES = 50, 8


def refusal(cause: object) -> UserError:
    """The error for `capture=true`."""
    return UserError(
        f"The training step cannot be captured as a graph: {cause}.\n"
        "Use capture=auto, which then trains without one."
    )


class _KnownGradients(torch.autograd.Function):
    """Ties a loss to the parameters, whose `gradients` at `scale` times that loss are known."""

    @staticmethod
    def forward(
        context: Any, loss: Tensor, scale: Tensor, gradients: list[Tensor], *parameters: Tensor
    ) -> Tensor:
        context.scale, context.gradients = scale, gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *torch._foreach_mul(context.gradients, gradient / context.scale)


def _least_slots(model: Model, device: torch.device) -> int:
    """Room for the objects of most datasets, where the matching kernel skips the empty slots."""
    own = model.settings
    matches_by_iou = isinstance(own, AnchorDetectorSettings) and own.matcher.kind == "iou"
    return 128 if matches_by_iou and has_matching_kernel(device) else 0


class CapturedStep:
    """Call `prepare` before each batch, and if it agrees, `run` in place of the model.

    Args:
        autocast: the forward pass's context. It must not cache its casts
        required: raise a `UserError` where the default is a note and eager steps

    Attributes:
        is_on: whether `run` is to take the current batch
        updates: whether `run` then takes the whole step
    """

    def __init__(
        self,
        model: Model,
        update: DeviceUpdate,
        graphs: Graphs,
        autocast: Callable[[], AbstractContextManager[Any]],
        required: bool = False,
    ) -> None:
        self._model, self._update, self._graphs = model, update, graphs
        self._autocast, self._required = autocast, required
        self._replayed = Replayed(self._step, graphs, self._state, self._scratch)
        self._hooks = hooks_of(model)
        self._own_hooks = sum(map(len, self._hooks))  # later ones are a callback's
        self._python: PythonState | None = None
        self._parameters: dict[str, nn.Parameter] = {}
        self._gradients: dict[str, Tensor] = {}  # all the graphs write into these
        self._slots = _least_slots(model, graphs.device)
        self._steps_unchanged = self._close_changes = 0
        self.is_on = self.updates = self._has_given_up = self._model_has_run = False

    @property
    def replays(self) -> int:
        """The number of batches that a graph has taken."""
        return self._replayed.replays

    def prepare(self, batch: Batch, may_update: bool) -> None:
        """Decide how this batch runs. `may_update` says that nothing else needs its gradients."""
        self.is_on = self.updates = False
        if self._has_given_up:
            self._gradients.clear()
            return
        try:
            self._follow_model(batch)
        except NotCaptured as cause:
            self._give_up(cause)
            return
        hooked = any(
            p._backward_hooks or p._post_accumulate_grad_hooks for p in self._parameters.values()
        )
        # The optimiser rounds a rate that is a tensor, so only without it are all bits the same.
        exact = torch.are_deterministic_algorithms_enabled()
        self.is_on = True
        self.updates = may_update and not (hooked or exact) and self._update.fits_graph()

    def run(
        self, batch: Batch, step: int, scale: Tensor, clipping: Clipping
    ) -> tuple[Tensor, Losses]:
        """Return the loss and its terms.

        Args:
            step: the step's number, counted from 1
            scale: the factor that the caller will put on the loss before its backward pass
        """
        if self.updates:
            self._update.prepare(step)
        inputs = self._padded(batch), scale, clipping if self.updates else None
        with without_autocast(self._graphs.device):
            try:
                losses, reached = self._replayed(*inputs)
            except NotCaptured as cause:
                self._give_up(cause)
                losses, reached = self._replayed.eagerly(*inputs)
        if self._model_has_run:  # and may have filled its caches
            self._python, self._model_has_run = PythonState(self._model), False
        loss = torch.stack(list(losses.values())).sum()
        if self.updates:
            self._show_gradients(reached)
            return loss, losses
        names = [name for name in self._parameters if name in reached]
        gradients, parameters = ([x[n] for n in names] for x in (self._gradients, self._parameters))
        return _KnownGradients.apply(loss, scale, gradients, *parameters), losses

    def _step(
        self, batch: Batch, scale: Tensor, clipping: Clipping | None
    ) -> tuple[Losses, frozenset[str]]:
        """What a graph holds. Returns the losses, and the parameters that have gradients."""
        self._model_has_run = True
        # Autograd ties a parameter to the stream of its first use, which may be DDP's. These share
        # the parameters' memory, and are new on the stream that records.
        aliases: dict[str, Tensor] = {
            name: nn.Parameter(p.detach()) for name, p in self._parameters.items()
        }
        with torch.enable_grad():
            with self._autocast():
                losses = torch.func.functional_call(self._model, aliases, (batch,))
            loss = torch.stack(list(losses.values())).sum() * scale
            gradients = torch.autograd.grad(loss, list(aliases.values()), allow_unused=True)
        reached = {name: x for name, x in zip(aliases, gradients, strict=True) if x is not None}
        torch._foreach_copy_([self._gradients[name] for name in reached], list(reached.values()))
        if clipping:
            self._show_gradients(frozenset(reached))
            self._update.run(clipping)
        return {name: term.detach() for name, term in losses.items()}, frozenset(reached)

    def _show_gradients(self, reached: frozenset[str]) -> None:
        for name, parameter in self._parameters.items():
            parameter.grad = self._gradients[name] if name in reached else None

    def _state(self) -> Groups:
        return {"buffers": list(self._model.buffers())} | (
            self._update.state() if self.updates else {}
        )

    def _scratch(self) -> Groups:
        return {"gradients": list(self._gradients.values())}

    def _padded(self, batch: Batch) -> Batch:
        """The batch with as many object slots as any before it, so that a canvas has one graph.

        Padding can reorder a sum, so a deterministic run has a graph for each number of slots.
        """
        if not isinstance(batch, DetectionBatch) or torch.are_deterministic_algorithms_enabled():
            return batch
        assert batch.targets is not None
        slots = batch.targets.valid.shape[1]
        if slots < self._slots:
            return batch._replace(targets=with_slots(batch.targets, self._slots))
        if slots > self._slots:
            self._slots = slots
            self._replayed.forget()
        return batch

    def _follow_model(self, batch: Batch) -> None:
        """Start anew if a callback, or the run itself, has changed the model."""
        if sum(map(len, self._hooks)) > self._own_hooks:
            raise NotCaptured("the model has hooks, which a replay would not call")
        self._steps_unchanged += 1
        if self._python and not self._python.has_changed():
            return
        is_close = self._steps_unchanged < _CLOSE_CHANGES
        self._close_changes, self._steps_unchanged = (self._close_changes + 1) * is_close, 0
        if self._close_changes > _MOST_CLOSE_CHANGES:
            raise NotCaptured("something keeps changing the model between its steps")
        self._replayed.forget()
        self._hooks = hooks_of(self._model)
        for parameter in self._parameters.values():
            if not parameter.requires_grad:
                parameter.grad = None
        self._parameters = {n: p for n, p in self._model.named_parameters() if p.requires_grad}
        self._gradients = {name: torch.zeros_like(p) for name, p in self._parameters.items()}
        if not self._python:
            self._rehearse(batch)

    def _rehearse(self, batch: Batch) -> None:
        """Look for what a replay would leave out, in two passes that leave no trace."""
        inputs = batch, torch.ones((), device=self._graphs.device), None
        first = PythonState(self._model)
        try:
            self._replayed.rehearse(*inputs, watched=False)
            second, numbers = PythonState(self._model), random.getstate()
            with self._graphs.refusing_waits():
                self._replayed.rehearse(*inputs, watched=True)
            if second.has_other_objects():
                raise NotCaptured("the model assigns to an attribute in each step")
            if random.getstate() != numbers:
                raise NotCaptured("it draws random numbers on the host")
        except NotCaptured:
            first.restore()
            raise

    def _give_up(self, cause: NotCaptured) -> None:
        if self._required:
            raise refusal(cause) from cause
        log.warning(f"The training step is not captured as a graph, and so is slower: {cause}.")
        self._has_given_up = True
        self._replayed.forget()
