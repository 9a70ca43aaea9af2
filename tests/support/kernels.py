"""Running the Triton kernels on the CPU, in Triton's interpreter."""

import os

import pytest

from anydet.ops.triton import checks


def use_kernels_on_cpu(patch):
    """From here on, the CPU takes the routes of a GPU."""
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("the kernels are compiled for the accelerator in this session")
    pytest.importorskip("triton")
    patch(checks, "GPU_TYPES", {"cpu"})
