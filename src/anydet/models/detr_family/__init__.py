"""Detectors that predict a set of queries. Their networks come from transformers, an extra."""
