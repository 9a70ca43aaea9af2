"""From a model to an ONNX graph of standard operators and fixed shapes."""

import copy
import logging
import warnings
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn

from anydet.deploy.description import Description
from anydet.errors import UserError, first_line
from anydet.models.base import Model
from anydet.models.convolution import bake_convs
from anydet.models.maskrcnn import MaskRcnn
from anydet.structures import ClassificationBatch, DetectionBatch

op: Any = opset18  # its annotations describe ONNX types, not the tracer's values


class _Graph(nn.Module):
    """Takes images as uint8 [B, H, W, 3], which is how every decoder gives them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
        images, rows = images.permute(0, 3, 1, 2), torch.arange(len(images))
        if sizes is None:
            return (self.model.predict(ClassificationBatch(images, rows)),)
        found = self.model.predict(DetectionBatch(images, sizes, rows))
        masks = () if found.masks is None else (found.masks,)
        return found.boxes, found.scores, found.labels, found.valid.sum(1), *masks


def _padded_nms(boxes, scores, threshold: float, limit: int):  # type: ignore[no-untyped-def]
    """`ops.nms.padded_nms` in ONNX. The exporter takes arguments without a type for tensors."""

    def integers(*values: int) -> object:
        return op.Constant(value_ints=list(values))

    # MIGraphX pads the result with index 0. A first box that is never kept makes that padding too.
    nothing = op.Unsqueeze(op.Constant(value_floats=[0.0] * 4), integers(0))
    boxes = op.Concat(nothing, boxes, axis=0)
    scores = op.Concat(op.Constant(value_floats=[-1.0]), scores, axis=0)
    selected = op.NonMaxSuppression(
        op.Unsqueeze(boxes, integers(0)),
        op.Unsqueeze(scores, integers(0, 1)),
        integers(limit),
        op.Constant(value_floats=[threshold]),
        op.Constant(value_floats=[-0.5]),
    )
    kept = op.Gather(selected, op.Constant(value_int=2), axis=1)
    padded = op.Concat(kept, integers(*[0] * limit), axis=0)
    # Unlike a slice, a gather shows every runtime that the result has a fixed length.
    return op.Sub(op.Gather(padded, integers(*range(limit))), integers(1))


def _without_python_traces(graph: onnx.GraphProto) -> None:
    """The exporter records source paths and stack traces at each node."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")


def trace(model: Model, description: Description, fixed_shapes: bool = False) -> onnx.ModelProto:
    """Without `fixed_shapes`, the mask head runs on the detections alone, and not on each slot."""
    graph = _Graph(copy.deepcopy(model)).eval().requires_grad_(False)
    bake_convs(graph)
    if isinstance(graph.model, MaskRcnn):
        graph.model.fixed_shapes = fixed_shapes
    data, detects = description.data, model.task != "classes"
    canvas = data.canvas if detects and data.canvas else (data.image_size, data.image_size)
    inputs = {"images": torch.zeros(data.batch_size, *canvas, 3, dtype=torch.uint8)}
    outputs = ["scores"]
    if detects:
        inputs["sizes"] = torch.tensor([canvas] * data.batch_size)
        outputs = ["boxes", "scores", "labels", "count"] + ["masks"] * (model.task == "masks")
    graph(*inputs.values())  # fills the caches of anchors, which would keep the tracer's stand-ins
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                opset_version=18,
                dynamo=True,
                custom_translation_table={torch.ops.anydet.padded_nms.default: _padded_nms},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"torch cannot export {model.settings.backbone.name}: "
            f"{first_line(error.__cause__ or error)}. Train with another model.backbone.name."
        ) from error
    assert program
    traced = program.model_proto
    _without_python_traces(traced.graph)
    return traced
