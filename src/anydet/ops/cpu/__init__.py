"""Routes that are faster on a CPU."""
