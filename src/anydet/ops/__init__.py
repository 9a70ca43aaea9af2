"""Tensor functions on padded batches. Shape letters are defined in `anydet.structures`.

The modules here hold the plain functions. The packages beside them hold kernels, each of which
stands in for one function on one target. `dispatch.py` chooses among them.
"""

import anydet.ops.cpu.kernels  # noqa: F401
import anydet.ops.export.kernels  # noqa: F401
import anydet.ops.triton.kernels  # noqa: F401
import anydet.ops.xla.kernels  # noqa: F401
