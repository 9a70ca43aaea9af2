"""Moved."""

from anydet_runtime.counting import CountRecord as CountRecord
