"""Kernels for CPUs. `kernels.py` says which function each stands in for."""
