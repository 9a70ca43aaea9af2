"""The checkpoint in the two forms that an export is held against."""

from dataclasses import asdict, replace

from anydet.batches.arrays import as_batch
from anydet.config.data import data_for, settle_data
from anydet.deploy.checkpoint_engine import CheckpointEngine
from anydet.deploy.export.padding import padding_hidden
from anydet.models.anchor_based import AnchorDetectorSettings
from anydet.models.base import ModelSettings
from anydet.models.detr_family.settings import DetrFamilySettings
from anydet.ops.install import bake_convs
from anydet.weights.checkpoints import Checkpoint
from anydet.workflows.export.settings import ExportJob
from anydet_runtime.arrays import Arrays, Found
from anydet_runtime.engines.engine import Engine


def _sees_padding(model: ModelSettings) -> bool:
    """Whether the feature maps are known to span the canvas. A model may also cut the image out."""
    if isinstance(model, DetrFamilySettings):
        return not model.spec.stretches
    return isinstance(model, AnchorDetectorSettings)


class Reference(Engine):
    """What the graph must compute, in PyTorch: with its limits, its canvas and its batch size.

    Attributes:
        checkpoint: the same model as `predict` runs it, with a canvas for each shape of image
        own_canvases: the sizes of that model, if the graph is to hide the padding beyond them
    """

    def __init__(self, job: ExportJob, stored: Checkpoint) -> None:
        def with_keys(**changes: object) -> Checkpoint:
            values = data_for(job.data | changes, stored.data)
            data = settle_data(values | {"batch_size": job.data["batch_size"] or 1}, stored.task)
            return replace(stored.with_limits(job.limits), data=data)

        self.data = data = with_keys().on_one_canvas().data
        self.task = stored.task
        plain = with_keys() if data.tile else with_keys(canvas=None)
        self.checkpoint = CheckpointEngine(plain, "cpu", "fp32")
        self.model, self.device = self.checkpoint.model, self.checkpoint.device
        bake_convs(self.model)
        rules = plain.data.preprocessing
        self.description = replace(
            self.checkpoint.description,
            data=asdict(data),
            trained_on_canvas=rules.canvas == data.canvas,
        )
        self.chose_canvas = bool(data.canvas) and not (job.data["canvas"] or rules.canvas)
        self.own_canvases = rules if self.chose_canvas and _sees_padding(stored.model) else None

    def predict(self, inputs: Arrays) -> Found:
        with padding_hidden(self.model, as_batch(inputs), self.own_canvases):
            return self.checkpoint.predict(inputs)
