"""The training step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from anydet.errors import UserError
from anydet.evaluation.evaluator import Evaluator
from anydet.hardware import ipex
from anydet.hardware.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.models.base import Model
from anydet.structures import Batch
from anydet.training.averaging import WeightAverage
from anydet.training.freezing import FinetuneSettings, frozen_parameters, set_trainable
from anydet.training.optimizers import OptimizerSettings, build_optimizer
from anydet.training.schedules import ScheduleSettings, rate_factor
from anydet.training.timeline import Timeline
from anydet.training.validator import Validator


@dataclass(frozen=True)
class Recipe:
    """Everything besides the model and the data that decides the weights."""

    timeline: Timeline
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    ema_decay: float | None = None
    seed: int = 0

    def rate_at(self, step: int) -> float:
        peak = self.optimizer.peak_rate(self.timeline.global_batch)
        return peak * rate_factor(self.schedule, step, self.timeline.steps)


def _fuses(wanted: bool | None, hardware: Hardware, use_ipex: bool) -> bool:
    """Settle `optimizer.fused`."""
    obstacle = hardware.backend.why_not_fused(hardware.index)
    if hardware.precision == "fp16":
        obstacle = "in fp16 its gradients stay scaled, which clipping cannot use."
    if use_ipex:
        obstacle = "IPEX brings its own optimisers."
    if wanted and obstacle:
        raise UserError(f"optimizer.fused=true cannot be used: {obstacle} Leave the key out.")
    return wanted is not False and not obstacle


class Learner(Validator):
    """Rates, samples and dropout all derive from the step's number, and keep no state."""

    def __init__(
        self,
        model: Model,
        evaluator: Evaluator,
        ranks: Ranks,
        recipe: Recipe,
        hardware: Hardware,
        use_ipex: bool = False,
    ) -> None:
        # Moved first, because some devices replace the parameters that an optimiser would hold.
        super().__init__(model.to(hardware.device), evaluator, ranks)
        self.recipe, finetune = recipe, recipe.finetune
        self.backend = hardware.backend
        self.first_step = 0
        self.average = WeightAverage(model, recipe.ema_decay) if recipe.ema_decay else None
        frozen = frozen_parameters(model, finetune.train)
        late = frozen if finetune.unfreeze_at is not None else []
        set_trainable(model, frozen, False)
        fused = _fuses(recipe.optimizer.fused, hardware, use_ipex)
        self.optimizer = build_optimizer(
            model, recipe.optimizer, late, finetune.backbone_lr_factor, fused
        )
        if use_ipex:  # which may replace the parameters, so the late ones are looked up again
            set_trainable(model, late, True)
            self.optimizer = ipex.optimize(hardware, model, self.optimizer)
            late = frozen_parameters(model, finetune.train) if late else []
            set_trainable(model, late, False)
        self.late = late

    @property
    def step(self) -> int:
        """The number of finished optimiser steps."""
        return self.first_step + self.global_step

    def ends_step(self, batch_idx: int) -> bool:
        return (batch_idx + 1) % self.recipe.timeline.accumulation == 0

    @property
    def evaluated(self) -> Model:
        return self.average.model if self.average else self.model

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def _unfreeze(self) -> None:
        set_trainable(self.model, self.late, True)
        self.late = []
        strategy = self.trainer.strategy
        if isinstance(strategy, DDPStrategy):  # DDP averages only what took gradients at its start
            assert isinstance(strategy.model, DistributedDataParallel)
            strategy.model._remove_autograd_hooks()
            strategy.model = self
            strategy.configure_ddp()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        recipe, timeline = self.recipe, self.recipe.timeline
        if self.late and self.step >= round((recipe.finetune.unfreeze_at or 0) * timeline.steps):
            self._unfreeze()
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.rate_at(self.step) * group["rate_factor"]
        place = [recipe.seed, self.step, batch_idx % timeline.accumulation, self.ranks.rank]
        self.backend.seed(int(np.random.SeedSequence(place).generate_state(1)[0]))

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        losses: dict[str, Tensor] = self.model(batch)
        terms = torch.stack(list(losses.values()))
        return {"loss": terms.sum(), "names": list(losses), "terms": terms.detach()}

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # Lightning's own clipping refuses fused optimisers, even where no gradient is scaled.
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
            clip(self.model.parameters(), gradient_clip_val)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.average:
            self.average.update(self.model, self.step + 1)  # Lightning has yet to count it

    def on_validation_start(self) -> None:
        # Each rank gathers its own norm statistics, and the checkpoint holds the first rank's.
        if self.ranks.count > 1:
            for buffer in self.evaluated.buffers():
                torch.distributed.broadcast(buffer, src=0)
