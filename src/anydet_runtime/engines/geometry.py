"""Finding the nodes of an exported graph that hold coordinates, ranks and indices.

They must stay in float32 when the networks around them run in int8, bf16 or fp16.
"""

from collections.abc import Iterable
from typing import NamedTuple

FP16_TOO_NARROW = (
    "a detector's ranks and box offsets need float32: fp16 has whole numbers up to 2,048 only"
)
LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Convolution", "ConvolutionBackpropData"}


class Node(NamedTuple):
    """A node of an ONNX or an OpenVINO graph."""

    name: str
    kind: str
    sources: list[str]  # the node or graph input behind each of its inputs


def geometry_nodes(nodes: Iterable[Node]) -> set[str]:
    """All that follows a top-k or the `sizes` input, up to the next layer with fixed weights.

    `nodes` are in the order that they run in. A `Sign` gives a mask, which any precision holds.
    """
    found = {"sizes"}
    for name, kind, sources in nodes:
        carried = sources[1:] if kind in LAYERS else sources
        if kind == "TopK" or (kind != "Sign" and not found.isdisjoint(carried)):
            found.add(name)
    return found - {"sizes"}
