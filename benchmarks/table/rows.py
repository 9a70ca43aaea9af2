"""A row of the table, and where measured ones are kept."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Row:
    measure: str
    peer: list[float]  # a value per round
    ours: list[float]
    unit: str  # seconds give a speed-up; with any other unit, the ratio is ours over the peer's
    note: str = ""

    def _ratio(self, peer: float, ours: float) -> float:
        return peer / ours if self.unit == "s" else ours / peer

    def cells(self) -> list[str]:
        ratios = [self._ratio(*pair) for pair in zip(self.peer, self.ours, strict=True)]
        ratio = statistics.median(ratios)
        medians = (statistics.median(side) for side in (self.peer, self.ours))
        values = [f"{value:,.{0 if value >= 100 else 2}f} {self.unit}" for value in medians]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)}"
        return [self.measure, *values, f"**{ratio:.2f}**", spread, self.note]


def as_markdown(rows: list[Row]) -> str:
    titles = ["Measure", "Peer", "anydet", "Ratio", "Range in rounds", "Notes"]
    lines = [titles, ["---"] * len(titles), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def take_turns(
    sides: Sequence[Callable[[], float]], rounds: int, warm: bool = False
) -> list[list[float]]:
    """Return each side's results. Unless they are `warm`, a first round is not counted."""
    results = [[side() for side in sides] for _ in range(rounds + (not warm))][-rounds:]
    return [list(column) for column in zip(*results, strict=True)]


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    """Return what `path` holds, after measuring it if need be."""
    if not path.exists():
        path.write_text(json.dumps(measure(), indent=1), encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))
