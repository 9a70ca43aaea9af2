"""The heads of the two-stage detectors."""
