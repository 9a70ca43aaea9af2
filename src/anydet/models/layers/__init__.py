"""Convolutions, norms and the FPN."""
