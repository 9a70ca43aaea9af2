"""Predictions as labels for a person to correct."""
