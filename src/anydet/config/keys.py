"""The keys that every command has, and those of the commands that start from a trained model.

They are apart from `schema`, which imports Lightning.
"""

from dataclasses import dataclass, field
from typing import Any

from anydet.base.bounds import Settings, between, fraction
from anydet_runtime.structures import Limits


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """The typed config of a command."""

    output_dir: str | None = None  # by default a new folder under outputs/
    imports: tuple[str, ...] = ()  # modules that register models, parts, formats or datasets


@dataclass(frozen=True, kw_only=True)
class StoredModelJob(Job):
    """The keys of a command that opens a checkpoint or an export."""

    checkpoint: str | None = None  # a checkpoint; except for export, also a model.onnx or .xml
    data: dict[str, Any] = field(default_factory=dict)
    onnx_provider: str | None = None  # cpu, cuda, tensorrt, migraphx, directml or coreml
    max_detections: int | None = between(1, 100_000, None)  # these two replace the model's own
    score_threshold: float | None = fraction(None)

    @property
    def limits(self) -> Limits:
        """What to report per image, where that is not left to the model."""
        return Limits(self.score_threshold, self.max_detections)
