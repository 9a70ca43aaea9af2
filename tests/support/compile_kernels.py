"""Build each kernel for a GPU that need not be there, with the arguments that its operator gives.

python compile_kernels.py hip gfx942 64
"""

import re
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from anydet.ops.triton import operators

backend, architecture, warp_size = sys.argv[1:]
target = GPUTarget(
    backend, int(architecture) if backend == "cuda" else architecture, int(warp_size)
)


def build(kernel, grid, *arguments, **options):
    named = list(zip(kernel.params, arguments, strict=True))
    constants = {p.name: value for p, value in named if p.is_constexpr}
    signature = {p.name: "constexpr" if p.is_constexpr else mangle_type(x) for p, x in named}
    built = triton.compile(ASTSource(kernel, signature, constants), target, options)
    assert built.asm["cubin" if backend == "cuda" else "hsaco"]
    assert not re.search(r"(\b|x)f64\b", built.asm["ttir"])
    print(built.name)


operators._launch = build
boxes, valid = torch.rand(2, 9, 4), torch.ones(2, 9, dtype=torch.bool)
operators.suppress(boxes, valid.long(), 0.5, 5)
operators.best_overlaps(boxes, valid, boxes, True)
taps = [torch.zeros(3, 7, 4, dtype=torch.int64), torch.zeros(3, 7, 4)] * 2
for dtype in (torch.float32, torch.bfloat16, torch.float16):
    operators.spread_bins(operators.pool_bins(torch.zeros(9, 256, dtype=dtype), taps), taps, 9)
