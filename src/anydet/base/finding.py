"""One thing that the audit has found in a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Finding:
    """One kind of problem in one split, with its count and some examples."""

    kind: str
    split: str
    what: str
    action: str
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return as_one_note([self])


def as_one_note(findings: Sequence[Finding]) -> str:
    """The same finding in one or more splits, in a sentence."""
    first, counts = findings[0], ", ".join(f"{each.count} in {each.split}" for each in findings)
    where = f"{counts}, such as {first.examples[0]}"
    return f"{first.what[0].upper()}{first.what[1:]} ({where}): {first.action}."
