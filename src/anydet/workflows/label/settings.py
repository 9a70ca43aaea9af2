"""The keys of `anydet label`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from anydet.config.keys import Job


@dataclass(frozen=True, kw_only=True)
class LabelJob(Job):
    """The keys of `anydet label`."""

    make: Literal["masks", "selection"] | None = None  # masks or selection
    data: dict[str, Any] = field(default_factory=dict)
    accelerator: str = "auto"
    precision: str = "auto"
