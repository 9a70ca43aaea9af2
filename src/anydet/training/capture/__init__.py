"""`capture=auto`: replaying the training step as a device graph."""
