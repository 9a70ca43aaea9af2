"""The training loop and its parts, on Lightning."""
