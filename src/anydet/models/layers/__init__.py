"""Norms, convolution blocks and the FPN."""
