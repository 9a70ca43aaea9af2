"""Running a checkpoint in PyTorch."""

from lightning.fabric.utilities import move_data_to_device

from anydet.deploy.description import Description
from anydet.deploy.engine import Engine, Output
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.structures import Batch
from anydet.training.checkpoints import Checkpoint


class CheckpointEngine(Engine):
    def __init__(self, checkpoint: Checkpoint, accelerator: str, precision: str) -> None:
        self._hardware = hardware = select_hardware(HardwareRequest(accelerator, precision))
        self._precision = hardware.backend.precision_plugin(hardware.precision, hardware.index)
        if fixed_shapes := hardware.backend.compiles_per_shape:
            checkpoint = checkpoint.on_one_canvas()
        self.model = checkpoint.build_model(fixed_shapes).to(hardware.device)
        self.device = f"{hardware.describe()}, {hardware.precision}"
        self.description = Description(
            self.model.task,
            checkpoint.classes,
            checkpoint.data,
            checkpoint.model.detection_limit,
            getattr(checkpoint.model, "score_threshold", None),
            run_id=checkpoint.run_id,
        )

    def __call__(self, batch: Batch) -> Output:
        with self._precision.forward_context():
            output = self.model.predict(move_data_to_device(batch, self._hardware.device))
        self._hardware.backend.finish_step()
        return move_data_to_device(output, "cpu")
