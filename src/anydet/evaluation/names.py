"""Class names as parts of metric names."""

import re
from collections.abc import Sequence


def metric_safe(names: Sequence[str]) -> list[str]:
    """Keep what MLflow accepts on every system, and keep different names different."""
    safe = [re.sub(r"[^\w .-]|^\.|\.$", "_", name).strip()[:150] or "_" for name in names]
    # A name that needed no change keeps its spelling. Some stores ignore letter case.
    taken: set[str] = set()
    for n in sorted(range(len(names)), key=lambda n: safe[n] != names[n]):
        while safe[n].casefold() in taken:
            safe[n] += f"_{n}"
        taken.add(safe[n].casefold())
    return safe
