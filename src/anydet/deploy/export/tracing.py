"""From a model to an ONNX graph of standard operators and fixed shapes."""

import copy
import io
import logging
import warnings
from contextlib import redirect_stderr
from typing import Any

import onnx
import torch
from onnxscript import opset18
from PIL import Image
from torch import Tensor, nn

from anydet.batches.arrays import as_batch, fields_of
from anydet.deploy.export.padding import padding_hidden
from anydet.models.base import Model
from anydet.weights.providers import users_code
from anydet_runtime.engines.description import Description
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.predict.fitting import inputs_for
from anydet_runtime.preprocessing import Preprocessing

op: Any = opset18  # its annotations describe ONNX types, not the tracer's values


class _Graph(nn.Module):
    """A model's `predict`, from a graph's inputs to its outputs."""

    def __init__(self, model: Model, inputs: list[str], own_canvases: Preprocessing | None) -> None:
        super().__init__()
        self.model, self.inputs, self.own_canvases = model, inputs, own_canvases

    def named_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        batch = as_batch(dict(zip(self.inputs, inputs, strict=True)))
        with padding_hidden(self.model, batch, self.own_canvases):
            fields = fields_of(self.model.predict(batch))
        # The valid slots come first, so their number says all.
        return dict(("count", x.sum(1)) if k == "valid" else (k, x) for k, x in fields.items())

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(*inputs).values())


def _padded_nms(boxes, scores, threshold: float, limit: int):  # type: ignore[no-untyped-def]
    """`ops.export.kernels.padded_nms` in ONNX. Arguments without a type are tensors."""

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


def trace(
    model: Model,
    description: Description,
    fixed_shapes: bool = False,
    own_canvases: Preprocessing | None = None,
) -> onnx.ModelProto:
    """The graph of a copy of `model`. With `fixed_shapes`, no inner shape depends on the data.

    With `own_canvases`, the network sees each image on the canvas that those rules give it.
    """
    blank = Image.new("RGB", description.input_size[::-1])
    arrays = inputs_for([blank] * description.batch_size, description)
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    graph = _Graph(copy.deepcopy(model), list(inputs), own_canvases).eval().requires_grad_(False)
    graph.model.prepare_for_export(fixed_shapes)
    # This also fills the caches of anchors, which would otherwise keep the tracer's stand-ins.
    outputs = list(graph.named_outputs(*inputs.values()))
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        # Where tracing fails, torch prints the whole graph so far.
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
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
        cure = "Train another model, or another model.backbone.name."
        if own := " ".join(map(str, users_code(model.settings))):
            cure = f"Check that the code of {own} predicts with tensor operations of fixed shapes."
        raise UserError(
            f"torch cannot export {model.settings.title}: {first_line(error.__cause__ or error)}. "
            + cure
        ) from error
    assert program
    traced = program.model_proto
    _without_python_traces(traced.graph)
    return traced
