"""What `anydet export` can be asked for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from anydet.base.bounds import fraction, positive
from anydet.config.keys import StoredModelJob
from anydet.runlog.settings import TrackingSettings
from anydet_runtime.engines.onnx_providers import provider_named
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError


@dataclass(frozen=True, kw_only=True)
class ExportJob(StoredModelJob):
    """The keys of `anydet export`."""

    format: Literal["onnx", "openvino"] = "onnx"  # or openvino
    fixed_shapes: bool = False  # run the mask head on every slot, for runtimes that need that
    real_images: bool = True  # false reads no data, and checks the export on drawn shapes
    fp16: bool = False  # onnx: compute in half precision; openvino: store the weights so
    int8: bool = False
    int8_max_drop: float = fraction(0.02)  # of AP or top-1; past it the export fails
    calibration_images: int = positive(300)
    log_model: bool = False  # also upload the export to MLflow, as a model that can be served
    tracking: TrackingSettings = TrackingSettings()

    def check(self) -> None:
        if not self.checkpoint or is_export(Path(self.checkpoint)):
            raise UserError(
                "export needs checkpoint=FILE, such as OUTPUT_DIR/checkpoints/best.ckpt."
            )
        if self.fp16 and self.int8:
            raise UserError("fp16=true and int8=true both choose the precision. Drop one of them.")
        if self.int8 and not self.real_images:
            raise UserError("int8=true calibrates on the training images. Drop real_images=false.")
        if self.onnx_provider and self.format != "onnx":
            raise UserError("onnx_provider is for format=onnx. Drop one of them.")
        if self.onnx_provider and self.onnx_provider.lower() != "auto":
            provider_named(self.onnx_provider.lower())  # a slip shows before the long trace
