"""Data that comes from code instead of label files."""

from collections.abc import Callable

from anydet.base.registry import Registry
from anydet.datasets.index import Fields, Index
from anydet.datasets.settings import DataSettings

# Takes the settings, a split, whether the model classifies, and the optional fields to read.
# None means that it lacks the split.
IndexSource = Callable[[DataSettings, str, bool, Fields], Index | None]

SOURCES = Registry[IndexSource]("data.format", "anydet.datasets", (f"{__name__}.synthetic",))
