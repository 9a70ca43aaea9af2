"""Holding out a validation split, and remembering which images a model has seen."""
