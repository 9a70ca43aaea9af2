"""Triton kernels for NVIDIA, AMD and Intel GPUs. None uses float64, which some of those lack.

`operators.py` wraps the kernels, and imports Triton at their first call. `checks.py` decides
whether a device may use them.
"""
