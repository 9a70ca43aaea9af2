"""The checkpoint format, and the weights that a training starts from."""
