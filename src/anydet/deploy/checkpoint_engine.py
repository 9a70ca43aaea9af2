"""Running a checkpoint in PyTorch."""

from collections.abc import Callable
from dataclasses import asdict, replace

from lightning.fabric.utilities import move_data_to_device

from anydet.batches.arrays import as_batch, as_found
from anydet.deploy.replayed_model import ReplayedModel
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware
from anydet.structures import Batch, Output
from anydet.weights.checkpoints import Checkpoint
from anydet_runtime.arrays import Arrays, Found
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.engine import Engine


def _hardware_for(checkpoint: Checkpoint, accelerator: str, precision: str | None) -> Hardware:
    """Without a `precision`, an accelerator takes the one that the thresholds were set in."""
    hardware = select_hardware(HardwareRequest(accelerator, precision or "fp32"))
    backend, index = hardware.backend, hardware.index
    if precision or backend.name == "cpu":
        return hardware
    match checkpoint.precision:
        case "bf16" | "fp16" as validated if backend.runs_natively(validated, index):
            return replace(hardware, precision=validated)
    return hardware


class CheckpointEngine(Engine):
    """A checkpoint's model in PyTorch."""

    def __init__(self, checkpoint: Checkpoint, accelerator: str, precision: str | None) -> None:
        self._hardware = hardware = _hardware_for(checkpoint, accelerator, precision)
        self._precision = hardware.backend.precision_plugin(hardware.precision, hardware.index)
        if fixed_shapes := hardware.backend.compiles_per_shape:
            checkpoint = checkpoint.on_one_canvas()
        self.full_batches, self.accelerated = fixed_shapes, hardware.backend.name != "cpu"
        self.model = checkpoint.build_model(fixed_shapes).to(hardware.device)
        hardware.check_model(self.model.needs_host, checkpoint.model.architecture)
        self._run: Callable[[Batch], Output] = self._on_device
        if graphs := hardware.backend.graphs(hardware.index):
            self._run = ReplayedModel(self._on_device, graphs)
        self.device = f"{hardware.describe()}, {hardware.precision}"
        self.description = Description(
            self.model.task,
            checkpoint.classes,
            asdict(checkpoint.data),
            checkpoint.model.limits.max_detections,
            checkpoint.model.limits.score_threshold,
            run_id=checkpoint.run_id,
            split=checkpoint.split,
            thresholds=checkpoint.thresholds,
            counting=checkpoint.counting,
            capacity=checkpoint.model.capacity,
        )

    def _on_device(self, batch: Batch) -> Output:
        with self._hardware.kernel_settings(), self._precision.forward_context():
            return self.model.predict(batch)

    def predict(self, inputs: Arrays) -> Found:
        output = self._run(move_data_to_device(as_batch(inputs), self._hardware.device))
        self._hardware.backend.finish_step()
        return as_found(move_data_to_device(output, "cpu"))
