"""Trials that differ only in their seed, and which of those groups differ by more than chance."""

import json
import math
import statistics
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from anydet.sweeps.ledger import Trial


@dataclass
class SeedGroup:
    """The finished trials of one choice of settings."""

    trials: list[Trial]
    like_the_best: bool = False  # it cannot be told from the group with the highest mean

    @property
    def scores(self) -> list[float]:
        """Each seed's score."""
        return [trial.score or 0.0 for trial in self.trials]

    @property
    def mean(self) -> float:
        """Of the scores."""
        return statistics.fmean(self.scores)

    @property
    def spread(self) -> float | None:
        """The standard deviation over the seeds, if there are several."""
        return statistics.stdev(self.scores) if len(self.trials) > 1 else None

    @property
    def name(self) -> str:
        """What varies, apart from the seed."""
        words = self.trials[0].name.split(" ")
        return " ".join(word for word in words if not word.startswith("seed=")) or "all trials"


def _lowest_like_the_best(groups: list[SeedGroup], sweep: Path) -> list[float]:
    """For each group, the lowest mean at which it cannot be told from the first.

    With repeated seeds that is Student's test, on the spread within all groups. Without, it is
    the lower end of the best trial's interval over images.
    """
    best, freedom = groups[0], sum(len(group.trials) - 1 for group in groups)
    if freedom:
        from scipy.special import stdtrit

        squares = sum((score - group.mean) ** 2 for group in groups for score in group.scores)
        reach = float(stdtrit(freedom, 0.975)) * math.sqrt(squares / freedom)
        sizes = (1 / len(best.trials) + 1 / len(group.trials) for group in groups)
        return [best.mean - reach * math.sqrt(size) for size in sizes]
    low, (trial,) = None, best.trials
    with suppress(OSError, ValueError):
        low = json.loads((sweep / trial.folder / "metrics.json").read_bytes()).get(
            f"{trial.metric}_low"
        )
    return [best.mean if low is None else low] * len(groups)


def group_seeds(trials: list[Trial], sweep: Path) -> list[SeedGroup]:
    """The groups, from the highest mean on. A pruned trial has no final score, and is left out."""
    alike = defaultdict(list)
    for trial in trials:
        if trial.score is not None and not trial.pruned:
            alike[frozenset(item for item in trial.settings.items() if item[0] != "seed")].append(
                trial
            )
    groups = sorted(map(SeedGroup, alike.values()), key=lambda group: -group.mean)
    if groups:
        for group, lowest in zip(groups[1:], _lowest_like_the_best(groups, sweep)[1:], strict=True):
            group.like_the_best = group.mean >= lowest
    return groups
