"""Scoring predictions, and the files that report on them."""
