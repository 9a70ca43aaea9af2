"""Checks across splits, and on how much a split has lost."""

from collections.abc import Callable, Mapping

import numpy as np

from anydet.data.audit.findings import LOST_IMAGES, LOST_OBJECTS, Findings, Problem
from anydet.data.index import Index
from anydet.data.settings import DataSettings
from anydet.errors import first_few

_FEW_OBJECTS = 5  # stray clicks, which are a large share only of a very small set


def reasons_to_stop(index: Index, findings: Findings, settings: DataSettings) -> list[str]:
    """What a user must settle or allow before this split is used."""
    reasons, share = [], settings.max_dropped
    for things, problems, kept, few in (
        ("images", LOST_IMAGES, len(index), 0),
        ("objects", LOST_OBJECTS, len(index.labels), _FEW_OBJECTS * bool(share)),
    ):
        lost = sum(finding.count for finding in findings.among(problems))
        if lost > max(share * (lost + kept), few) or (lost and not len(index)):
            causes = "; ".join(
                f"{f.what} ({f.count}): {first_few(f.examples[:2])}"
                for f in findings.among(problems)
            )
            place = f", set data.{findings.split}.images" * (things == "images")
            needed = np.ceil(100 * lost / (lost + kept)) / 100
            allow = f", or go on without them with data.max_dropped={needed:g}"
            reasons.append(
                f"{lost} of {lost + kept} {findings.split} {things} cannot be used: {causes}.\n"
                f"Repair or remove them{place}{allow * bool(kept)}."
            )
    for finding in findings.among((Problem.MOSTLY_CROWD,)):
        if settings.crowd_as_objects is None and findings.split == "train":
            reasons.append(
                f"{finding.count} of {len(index.labels)} training objects are crowd regions, which "
                f"are not learnt, such as {finding.examples[0]}.\nSome tools mark every brush mask "
                "so: set data.crowd_as_objects=true to learn them, or false to go on without."
            )
    return reasons


def _used_names(index: Index) -> set[str]:
    return {index.classes.names[label] for label in np.unique(index.labels).tolist()}


def compare_splits(splits: Mapping[str, Index], findings_of: Callable[[str], Findings]) -> None:
    """Note the images that other splits share with training, and the classes that differ."""
    if not (train := splits.get("train")):
        return
    used = {split: _used_names(index) for split, index in splits.items()}
    anywhere = set().union(*used.values())
    findings_of("train").note(
        Problem.UNUSED_CLASS, *(n for n in train.classes.names if n not in anywhere)
    )
    for split, index in splits.items():
        if split != "train":
            findings = findings_of(split)
            findings.note(Problem.ABSENT_CLASS, *sorted(used["train"] - used[split]))
            findings.note(Problem.UNTRAINED_CLASS, *sorted(used[split] - used["train"]))
            leaked = np.isin(index.digests, train.digests) & (index.digests != 0)

            def both(row: int, index: Index = index) -> str:
                twin = int(np.argmax(train.digests == index.digests[row]))
                return f"{index.file(row)} (as {train.file(twin)})"

            findings.note_where(Problem.LEAKED_IMAGE, leaked, both)
