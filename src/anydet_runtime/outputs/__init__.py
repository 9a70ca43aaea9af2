"""Predictions as tables and as COCO results."""
