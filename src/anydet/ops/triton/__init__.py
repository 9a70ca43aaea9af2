"""Triton kernels for NVIDIA, AMD and Intel GPUs. None uses float64, which some of those lack.

`operators.py` wraps them, and imports Triton at their first call. `kernels.py` says which function
each stands in for, and `checks.py` whether a device may use it.
"""
