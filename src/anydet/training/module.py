"""The LightningModule that trains a model."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import ReduceLROnPlateau

from anydet.evaluation.evaluator import Evaluator
from anydet.hardware import ipex
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.graphs import Graphs
from anydet.hardware.selection import Hardware
from anydet.models.base import Model
from anydet.models.encoder_decoder import share_feature_cache
from anydet.models.layers.norms import BatchNorm
from anydet.structures import Batch
from anydet.training.averaging import WeightAverage
from anydet.training.capture.step import CapturedStep, Losses, refusal
from anydet.training.capture.update import DeviceUpdate
from anydet.training.clipping import Clipping
from anydet.training.compiling import compile_model, uncompiled
from anydet.training.freezing import FinetuneSettings, frozen_parameters, set_trainable
from anydet.training.learning_rate import ScheduleSettings, build_scheduler, current_lr
from anydet.training.optim import OptimizerSettings, build_optimizer, fuses
from anydet.training.state import on_host, storable, trainer_state
from anydet.training.timeline import Timeline
from anydet.training.validation import ValidationModule
from anydet.weights.checkpoints import Checkpoint, checkpoint_content

_GRADIENT_HOOKS = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)


@dataclass(frozen=True)
class Recipe:
    """Everything besides the model and the data that decides the weights."""

    timeline: Timeline
    optimizer: OptimizerSettings  # with its `lr` settled
    schedule: ScheduleSettings
    finetune: FinetuneSettings
    ema_decay: float | None
    seed: int
    ipex: bool
    compile: bool = False
    capture: Literal["auto"] | bool = "auto"


def why_not_fused(hardware: Hardware, use_ipex: bool) -> str | None:
    """What keeps this run from torch's fused optimisers, if anything does."""
    if use_ipex:
        return "IPEX brings its own optimisers."
    if hardware.precision == "fp16":
        return "in fp16 its gradients stay scaled, which clipping cannot use."
    return hardware.backend.why_not_fused(hardware.index)


def _graphs(model: Model, recipe: Recipe, hardware: Hardware) -> Graphs | None:
    """Settle `capture`, as far as that can be done before a step."""
    if not recipe.capture:
        return None
    if model.needs_host:
        cause = f"model={model.settings.architecture} reads tensors on the host"
    elif hardware.cluster and any(isinstance(x, BatchNorm) and x.synced for x in model.modules()):
        cause = "norm=sync waits for the other ranks in each layer"
    elif recipe.ipex:
        cause = "IPEX keeps weights of its own"
    elif graphs := hardware.backend.graphs(hardware.index):
        return graphs
    else:
        cause = f"torch {torch.__version__} has no graphs for accelerator={hardware.backend.name}"
    if recipe.capture is True:
        raise refusal(cause)
    return None


class TrainingModule(ValidationModule):
    """A model with its optimiser, schedule and weight average. Callbacks get it as `pl_module`.

    Every random draw of a step derives from the seed and the step's number, so no generator's
    state has to be stored.

    Attributes:
        model: the network that trains
        template: what all of this run's checkpoints share
        lr: the learning rate of the latest step
        captured: what replays the steps as graphs, if anything does
    """

    model: Model

    def __init__(
        self,
        model: Model,
        evaluator: Evaluator,
        ranks: Ranks,
        recipe: Recipe,
        hardware: Hardware,
        template: Checkpoint,
    ) -> None:
        # Moved first, because some devices replace the parameters that an optimiser would hold.
        super().__init__(model.to(hardware.device), evaluator, ranks, template.data)
        self.recipe, self.backend, self.template = recipe, hardware.backend, template
        self.average = WeightAverage(model, recipe.ema_decay) if recipe.ema_decay else None
        finetune = recipe.finetune
        frozen = frozen_parameters(model, finetune.train)
        late = frozen if finetune.unfreeze_at is not None else []
        set_trainable(model, [] if late else frozen, False)
        fused = fuses(recipe.optimizer, why_not_fused(hardware, recipe.ipex))
        self.optimizer = build_optimizer(
            model, recipe.optimizer, late, finetune.backbone_lr_factor, fused
        )
        if recipe.ipex:  # which may replace the parameters, so the late ones are looked up again
            self.optimizer = ipex.optimize(hardware, model, self.optimizer)
            late = frozen_parameters(model, finetune.train) if late else []
        set_trainable(model, late, False)
        self.late = late
        if finetune.caches_features(hardware.device):
            share_feature_cache(model, self.evaluated)
        self.scheduler = build_scheduler(self.optimizer, recipe.schedule, recipe.timeline)
        self.first_options = [dict(group, params=None) for group in self.optimizer.param_groups]
        self.lr = current_lr(self.optimizer)
        self.captured: CapturedStep | None = None
        if graphs := _graphs(model, recipe, hardware):
            update = DeviceUpdate(model, self.optimizer, self.average)
            autocast = self.backend.precision_plugin(hardware.precision, hardware.index)
            required = recipe.capture is True
            self.captured = CapturedStep(model, update, graphs, autocast.forward_context, required)
        self._may_update = False
        if recipe.compile:
            compile_model(model, hardware, static=graphs is not None)

    @property
    def evaluated(self) -> Model:
        return self.average.model if self.average else self.model

    def ends_step(self, batch_idx: int) -> bool:
        """Whether this batch is the last of those whose gradients a step accumulates."""
        return (batch_idx + 1) % self.recipe.timeline.accumulation == 0

    def checkpoint(self, resumable: bool) -> Checkpoint:
        """The run as it stands."""
        return replace(
            self.template,
            state_dict=on_host(self.evaluated.state_dict()),
            global_step=self.global_step,
            training=self._training_state() if resumable else None,
        )

    def _training_state(self) -> dict[str, Any]:
        """What resuming needs besides the evaluated weights."""
        return {
            **(self.template.training or {}),
            "weights": on_host(self.model.state_dict()) if self.average else None,
            "optimizer": storable(self.optimizer.state_dict(), "the optimiser"),
            "optimizer_name": self.recipe.optimizer.name,
            "optimizer_options": storable({"groups": self.first_options}, "the optimiser"),
            "scheduler": storable(self.scheduler.state_dict(), "the scheduler"),
            "scheduler_name": type(self.scheduler).__name__,
            "timeline": asdict(self.recipe.timeline),
            **trainer_state(self.trainer),
        }

    def configure_optimizers(self) -> Any:
        if isinstance(self.scheduler, ReduceLROnPlateau):  # it steps at each validation
            return self.optimizer
        schedule = {"scheduler": self.scheduler, "interval": self.recipe.schedule.interval}
        return {"optimizer": self.optimizer, "lr_scheduler": schedule}

    def _unfreeze(self) -> None:
        set_trainable(self.model, self.late, True)
        self.late = []
        strategy = self.trainer.strategy
        if isinstance(strategy, DDPStrategy):  # DDP averages only what took gradients at its start
            assert isinstance(strategy.model, DistributedDataParallel)
            strategy.model._remove_autograd_hooks()
            strategy.model = self
            strategy.configure_ddp()

    def on_train_start(self) -> None:
        trainer, precision = self.trainer, self.trainer.precision_plugin
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self._may_update = not (
            self.ranks.count > 1
            or self.recipe.timeline.accumulation > 1
            or getattr(precision, "scaler", None)
            or any(is_overridden(hook, each) for hook in _GRADIENT_HOOKS for each in callbacks)
        )

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        recipe, timeline, step = self.recipe, self.recipe.timeline, self.global_step
        length = timeline.length_at(step)
        if self.late and step >= round((recipe.finetune.unfreeze_at or 0) * length):
            self._unfreeze()
        self.lr = current_lr(self.optimizer)
        place = [recipe.seed, step, batch_idx % timeline.accumulation, self.ranks.rank]
        self.backend.seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
        if self.captured:
            self.captured.prepare(batch, self._may_update)

    def _captured_losses(self, captured: CapturedStep, batch: Batch) -> tuple[Tensor, Losses]:
        trainer, scale = self.trainer, torch.ones((), device=self.device)
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            scale = scaler.scale(scale)
        scale = scale / self.recipe.timeline.accumulation
        clipping = Clipping(trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
        return captured.run(batch, self.global_step + 1, scale, clipping)

    @property
    def _graph_updates(self) -> bool:
        """Whether `training_step` takes the whole step, which Lightning then must not repeat."""
        return bool(self.captured and self.captured.updates)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        if self.captured and self.captured.is_on:
            loss, losses = self._captured_losses(self.captured, batch)
        else:
            losses = self.model(batch)
            loss = torch.stack(list(losses.values())).sum()
        terms = torch.stack(list(losses.values()))
        # For callbacks. Loggers get means from `LossMonitor`, which reads the device less often.
        named = {f"train/loss_{name}": term for name, term in losses.items()}
        # Nothing is reduced. A mean would keep a count, whose reset gives a TPU a new graph.
        self.log_dict({"train/loss": loss, **named}, logger=False, reduce_fx="sum")
        return {"loss": loss, "names": list(losses), "terms": terms.detach()}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        Clipping(gradient_clip_val, gradient_clip_algorithm).apply(self.model)

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if not self._graph_updates:
            super().optimizer_zero_grad(*args, **kwargs)

    def backward(self, *args: Any, **kwargs: Any) -> None:
        if not self._graph_updates:
            super().backward(*args, **kwargs)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        if self._graph_updates:
            optimizer_closure()
            return
        super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        if self.average:
            self.average.update(self.model, self.global_step + 1)  # Lightning has yet to count it

    def on_validation_start(self) -> None:
        # Each rank gathers its own norm statistics, and the checkpoint holds the first rank's.
        if self.ranks.count > 1:
            for buffer in self.evaluated.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        with uncompiled(self.recipe.compile):
            return super().validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        if not self.scores_count:
            return
        if self.ranks.rank == 0:  # which has the outputs, and writes the checkpoints
            point = self.evaluator.operating_point()
            thresholds = tuple(point.thresholds.tolist()) if point else None
            known = thresholds and thresholds[: len(self.template.classes)]
            counting = point.record if point else None
            self.template = replace(self.template, thresholds=known, counting=counting)
        defined = {name: value for name, value in self.scores.items() if value is not None}
        for logger in self.loggers:  # Lightning would round them, and count the steps from 0
            logger.log_metrics(defined, self.global_step)
            logger.save()
        if isinstance(self.scheduler, ReduceLROnPlateau) and self.global_step:  # not the start's
            self.scheduler.step(self.score)

    @property
    def scores_count(self) -> bool:
        """Whether this validation is part of the run: no sanity check, and no finished run's."""
        return self.trainer.state.fn == "fit" and not self.trainer.sanity_checking

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lightning's `ModelCheckpoint` then writes files that every anydet command opens."""
        own = checkpoint_content(self.checkpoint(resumable="optimizer_states" in checkpoint))
        checkpoint.clear()
        checkpoint.update(own, epoch=self.current_epoch)
