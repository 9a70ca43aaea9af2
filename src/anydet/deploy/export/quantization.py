"""INT8 with NNCF."""

import contextlib
import ctypes
import gc
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import nncf
import numpy as np

from anydet.batches.transforms.tiles import typical_input
from anydet.datasets.index import Index
from anydet_runtime.arrays import Arrays
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.engine import filled
from anydet_runtime.predict.fitting import inputs_for


class _Calibration:
    """Training images, fitted as at test time. NNCF passes over them several times."""

    def __init__(self, index: Index, description: Description, images: int) -> None:
        self.index, self.description = index, description
        rows = np.random.default_rng(0).permutation(len(index))[:images]
        size = description.batch_size
        self.batches = [rows[start : start + size] for start in range(0, len(rows), size)]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Arrays]:
        own = self.description
        for rows in self.batches:
            images = [typical_input(self.index, row, own.preprocessing) for row in rows]
            yield filled(inputs_for(images, own), own.batch_size)


@contextlib.contextmanager
def _signal_stack_kept() -> Iterator[None]:
    """NNCF's OpenVINO cores can leave an unmapped one, and the next signal would then crash."""
    if sys.platform != "linux":
        yield
        return
    sigaltstack, before = ctypes.CDLL(None).sigaltstack, ctypes.create_string_buffer(64)
    sigaltstack(None, before)
    try:
        yield
    finally:
        gc.collect()
        sigaltstack(before, None)


def quantize(
    graph: Any, geometry: set[str], index: Index, description: Description, images: int
) -> Any:
    """Quantise an ONNX or OpenVINO graph, except for the nodes named in `geometry`."""
    logging.getLogger("nncf").setLevel(logging.ERROR)  # its own call would silence shared handlers
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it seeks CUDA
    calibration = _Calibration(index, description, images)
    # Its progress bars have no switch.
    quiet = contextlib.redirect_stdout(io.StringIO())
    with warnings.catch_warnings(action="ignore"), quiet, _signal_stack_kept():
        return nncf.quantize(
            graph,
            nncf.Dataset(calibration),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(calibration),
            ignored_scope=nncf.IgnoredScope(names=sorted(geometry), validate=False),
        )
