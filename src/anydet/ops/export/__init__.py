"""Kernels for exports, made of what inference runtimes run well and alike."""
