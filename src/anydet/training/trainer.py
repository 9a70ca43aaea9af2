"""Configuring Lightning's Trainer."""

import inspect
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel

from anydet.base.instantiation import instantiate
from anydet.hardware.backends.base import Backend
from anydet.hardware.backends.tpu import without_lightnings_tpu_probe
from anydet.hardware.distributed.ddp import own_buffers
from anydet.hardware.selection import Hardware
from anydet.training.timeline import TrainerSettings
from anydet_runtime.errors import UserError, suggestion
from anydet_runtime.stop_requests import handlers_restored

# Trainer arguments that our own keys decide, or that one stream of batches has no use for.
_REPLACED = {
    "accelerator": "use accelerator=",
    "strategy": "it follows from accelerator= and trainer.devices=, and takes the ddp.* keys",
    "precision": "use precision=",
    "plugins": "use precision=",
    "logger": "use logger=csv, or +logger.NAME._target_=CLASS",
    "callbacks": "use +callbacks.NAME._target_=CLASS",
    "default_root_dir": "use output_dir=",
    "enable_checkpointing": "a run always keeps its last and its best checkpoint",
    "sync_batchnorm": "use model.backbone.norm=sync",
    "use_distributed_sampler": "the loaders shard by themselves",
    "overfit_batches": (
        "name one small file as data.train.annotations and data.val.annotations, with "
        "data.score_seen=true"
    ),
    "reload_dataloaders_every_n_epochs": "the data does not change during a run",
    "barebones": "use trainer.enable_progress_bar=false",
    "inference_mode": "validation always runs without gradients",
}
_DDP_HOOKS = ("ddp_comm_hook", "ddp_comm_state", "ddp_comm_wrapper")
_DDP_OWN = {"module", "device_ids", "output_device", "process_group", "device_mesh"}


def _check_names(section: str, names: Iterable[str], known: set[str]) -> None:
    for name in names:
        if name not in known:
            near = suggestion(f"{section}.{name}", [f"{section}.{each}" for each in known])
            raise UserError(f"{section}.{name} is not a setting.{near}")


def check_trainer_arguments(arguments: Mapping[str, Any], ddp: Mapping[str, Any]) -> None:
    """Check the names of the `trainer.*` and `ddp.*` keys that are passed on."""
    for key in arguments.keys() & _REPLACED.keys():
        raise UserError(f"trainer.{key} cannot be set: {_REPLACED[key]}.")
    _check_names("trainer", arguments, set(inspect.signature(Trainer).parameters))
    options = {*inspect.signature(DistributedDataParallel).parameters, *_DDP_HOOKS}
    _check_names("ddp", ddp, options - _DDP_OWN)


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
def lightning_errors() -> Iterator[None]:
    """Raise what Lightning refuses as a UserError, and Ctrl-C as itself.

    Lightning turns Ctrl-C into a silent SystemExit, and ignores the signal from then on.
    """
    try:
        with handlers_restored():
            yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        raise KeyboardInterrupt(*stop.__context__.args) from None
    except (MisconfigurationException, RuntimeError) as error:
        unknown_metric = str(error).startswith("Early stopping conditioned on metric")
        if not (unknown_metric or isinstance(error, MisconfigurationException)):
            raise
        raise UserError(f"Lightning refused the settings: {error}") from error


def _keep_outputs_in(folder: Path, trainer: Trainer) -> None:
    """Left alone, a profiler would report to a silenced log, and checkpoints would meet ours."""
    profiler = trainer.profiler  # type: ignore[attr-defined]
    if not isinstance(profiler, PassThroughProfiler):
        profiler.dirpath = profiler.dirpath or folder
        profiler.filename = profiler.filename or "profile"
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = os.path.realpath(folder / "checkpoints" / "lightning")


def build_trainer(
    hardware: Hardware,
    settings: TrainerSettings,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger] = (),
    folder: Path | None = None,
    ddp: Mapping[str, Any] | None = None,
) -> Trainer:
    """A Trainer for this rank's device. To train, give it a `TimelineLoop`."""
    backend = hardware.backend
    options = own_buffers() | instantiate(ddp or {}, "ddp")
    strategy = backend.strategy(hardware.index, hardware.cluster, **options)
    # Left at "auto", the Trainer would refuse every parallel strategy on a Mac.
    accelerator, strategy.accelerator = backend.accelerator(), None  # type: ignore[assignment]
    plugins: list[Any] = [backend.precision_plugin(hardware.precision, hardware.index)]
    cluster = hardware.cluster if isinstance(strategy, DDPStrategy) else None
    defaults = {"num_sanity_val_steps": 0, "enable_model_summary": False}
    try:
        with without_lightnings_tpu_probe():
            trainer = Trainer(
                accelerator=accelerator,
                strategy=strategy,
                plugins=plugins if cluster else [*plugins, LightningEnvironment()],
                devices=1,
                num_nodes=cluster.nodes if cluster else 1,
                callbacks=[StepBoundary(backend), StopOnTerminate(), *callbacks],
                logger=list(loggers) or False,
                default_root_dir=folder,
                accumulate_grad_batches=settings.accumulate_grad_batches,
                gradient_clip_val=settings.gradient_clip_val,
                limit_val_batches=settings.limit_val_batches,
                log_every_n_steps=settings.log_every_n_steps,
                # Stock callbacks then act at each validation, instead of at each epoch's end.
                check_val_every_n_epoch=None,
                val_check_interval=1,
                enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
                enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
                use_distributed_sampler=False,
                inference_mode=False,
                **(defaults | instantiate(settings.arguments, "trainer")),
            )
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"Lightning refused the trainer's settings: {error}") from error
    if isinstance(strategy, DDPStrategy):  # the Trainer refuses these beside an accelerator object
        strategy.parallel_devices = [backend.device(index) for index in hardware.indices]
    if folder:
        _keep_outputs_in(folder, trainer)
    return trainer
