"""Running a checkpoint in PyTorch."""

from lightning.fabric.utilities import move_data_to_device

from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.engine import Engine
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.structures import Batch, Output
from anydet.weights.checkpoints import Checkpoint


class CheckpointEngine(Engine):
    """A checkpoint's model in PyTorch."""

    def __init__(self, checkpoint: Checkpoint, accelerator: str, precision: str) -> None:
        self._hardware = hardware = select_hardware(HardwareRequest(accelerator, precision))
        self._precision = hardware.backend.precision_plugin(hardware.precision, hardware.index)
        if fixed_shapes := hardware.backend.compiles_per_shape:
            checkpoint = checkpoint.on_one_canvas()
        self.full_batches = fixed_shapes
        self.model = checkpoint.build_model(fixed_shapes).to(hardware.device)
        hardware.check_model(self.model.needs_host, checkpoint.model.architecture)
        self.device = f"{hardware.describe()}, {hardware.precision}"
        self.description = Description(
            self.model.task,  # type: ignore[arg-type]
            checkpoint.classes,
            checkpoint.data,
            checkpoint.model.limits.max_detections,
            checkpoint.model.limits.score_threshold,
            run_id=checkpoint.run_id,
            split=checkpoint.split,
            thresholds=checkpoint.thresholds,
        )

    def predict(self, batch: Batch) -> Output:
        with self._precision.forward_context():
            output = self.model.predict(move_data_to_device(batch, self._hardware.device))
        self._hardware.backend.finish_step()
        return move_data_to_device(output, "cpu")
