"""`anydet benchmark`."""
