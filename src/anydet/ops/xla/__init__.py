"""Kernels for TPUs, in place of operators that XLA would run on the host."""
