"""Configuring Lightning's Trainer."""

import inspect
import logging
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy

from anydet.errors import UserError, suggestion
from anydet.hardware.backend import Backend
from anydet.hardware.ddp import own_buffers
from anydet.hardware.selection import Hardware
from anydet.hardware.tpu import without_lightnings_tpu_probe
from anydet.signals import handlers_restored
from anydet.training.timeline import TrainerSettings

# Trainer arguments that our own keys decide, or that one stream of batches has no use for.
_REPLACED = {
    "accelerator": "use accelerator=",
    "strategy": "it follows from accelerator= and trainer.devices=",
    "precision": "use precision=",
    "plugins": "use precision=",
    "logger": "use the tracking.* keys",
    "callbacks": "a config names no code",
    "default_root_dir": "use output_dir=",
    "enable_checkpointing": "a run always keeps its last and its best checkpoint",
    "sync_batchnorm": "use model.backbone.norm=sync",
    "use_distributed_sampler": "the loaders shard by themselves",
    "overfit_batches": "train and validate on the same small file with data.val.annotations=",
    "min_epochs": "use trainer.min_steps=",
    "reload_dataloaders_every_n_epochs": "the data does not change during a run",
    "barebones": "use trainer.enable_progress_bar=false",
    "inference_mode": "validation always runs without gradients",
}


def check_trainer_arguments(arguments: Mapping[str, Any]) -> None:
    """Check the `trainer.*` keys that go to Lightning unchanged."""
    known = set(inspect.signature(Trainer).parameters)
    for key in arguments:
        if key in _REPLACED:
            raise UserError(f"trainer.{key} cannot be set: {_REPLACED[key]}.")
        if key not in known:
            near = suggestion(f"trainer.{key}", [f"trainer.{name}" for name in known])
            raise UserError(f"trainer.{key} is not a setting.{near}")


def quieten_lightning() -> None:
    """Its banners and tips repeat our header, or advise on choices that are deliberate."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    for category in (FutureWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", ".*LeafSpec", category)
    warnings.filterwarnings("ignore", r".*GPU available but not used")
    warnings.filterwarnings("ignore", r"barrier\(\): using the device under current context")


class StepBoundary(Callback):
    """Lets a tracing device run each batch as one graph, before anything reads a result."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def _finish(self, *args: Any, **kwargs: Any) -> None:
        self.backend.finish_step()

    on_train_start = on_train_batch_end = _finish
    on_validation_batch_start = on_validation_batch_end = _finish


class StopOnTerminate(Callback):
    """Treats SIGTERM as Ctrl-C. Lightning's handler exits with 0, and can hang on a lost rank."""

    def _install(self, *args: Any, **kwargs: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)

    on_train_start = on_validation_start = _install


@contextmanager
def interruptible() -> Iterator[None]:
    """Lightning turns Ctrl-C into a silent SystemExit, and then ignores it; this undoes both."""
    try:
        with handlers_restored():
            yield
    except SystemExit as stop:
        raise KeyboardInterrupt(*getattr(stop.__context__, "args", ())) from None


def build_trainer(
    hardware: Hardware,
    settings: TrainerSettings,
    callbacks: list[Callback],
    **arguments: Any,
) -> Trainer:
    backend = hardware.backend
    strategy = backend.strategy(hardware.index, hardware.member, **own_buffers())
    # Left at "auto", the Trainer would refuse every parallel strategy on a Mac.
    accelerator, strategy.accelerator = backend.accelerator(), None  # type: ignore[assignment]
    plugins: list[Any] = [backend.precision_plugin(hardware.precision, hardware.index)]
    member = hardware.member if isinstance(strategy, DDPStrategy) else None
    defaults: dict[str, Any] = {
        "logger": False,
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
    }
    try:
        with without_lightnings_tpu_probe():
            trainer = Trainer(
                accelerator=accelerator,
                strategy=strategy,
                plugins=plugins if member else [*plugins, LightningEnvironment()],
                devices=1,
                num_nodes=member.nodes if member else 1,
                callbacks=[StepBoundary(backend), StopOnTerminate(), *callbacks],
                max_epochs=1,
                accumulate_grad_batches=settings.accumulate_grad_batches,
                gradient_clip_val=settings.gradient_clip_val,
                limit_val_batches=settings.limit_val_batches,
                enable_checkpointing=False,
                enable_progress_bar=False,
                use_distributed_sampler=False,
                inference_mode=False,
                **(defaults | arguments),
            )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"Lightning refused the trainer.* settings: {error}") from error
    if isinstance(strategy, DDPStrategy):  # the Trainer refuses these beside an accelerator object
        strategy.parallel_devices = [backend.device(index) for index in hardware.indices]
    return trainer
