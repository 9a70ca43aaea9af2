"""The record of a sweep's trials: sweep.json in its folder, which a launcher's workers share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from anydet.storage.outputs import write_json

LEDGER = "sweep.json"


@dataclass
class Trial:
    """One config of a sweep, and how far it has come."""

    folder: str
    name: str
    settings: dict[str, str]  # its overrides
    status: Literal["unfinished", "finished", "failed"] = "unfinished"
    score: float | None = None
    metric: str | None = None
    error: str | None = None
    schema: str | None = None  # a hash of the config keys that anydet had then
    history: dict[str, float] = field(default_factory=dict)  # scores by step, for a pruner
    pruned: bool = False


@dataclass
class Ledger:
    """The trials of a sweep, and its parent run in MLflow."""

    trials: dict[str, Trial] = field(default_factory=dict)  # by a hash of the trial's config
    tracking: dict[str, Any] | None = None  # the parent run's settings, once it exists
    run_id: str | None = None
    ranked_at: int = 0  # the parent run's latest step; MLflow keeps one value for each


@contextmanager
def opened_ledger(folder: Path) -> Iterator[Ledger]:
    """Yield the record, to this process alone, and save what is changed in it."""
    with FileLock(folder / f".{LEDGER}.lock"):
        ledger = Ledger()
        if (folder / LEDGER).exists():
            content = json.loads((folder / LEDGER).read_text(encoding="utf-8"))
            trials = {key: Trial(**trial) for key, trial in content["trials"].items()}
            ledger = Ledger(**(content | {"trials": trials}))
        yield ledger
        write_json(folder / LEDGER, asdict(ledger))
