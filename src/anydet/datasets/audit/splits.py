"""Checks across splits, and on how much a split has lost."""

from collections.abc import Callable, Mapping

import numpy as np

from anydet.datasets.findings import LOST_IMAGES, LOST_OBJECTS, Findings, Problem
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings
from anydet_runtime.errors import first_few

_FEW_OBJECTS = 5  # stray clicks, which are a large share only of a very small set


def _may_lose_a_class(index: Index, findings: Findings) -> bool:
    """Whether going on without what was dropped could leave a whole class out."""
    if findings.among((Problem.LOST_CLASS, Problem.UNNAMED_OBJECT)):
        return True
    # A reader drops these before their classes are known.
    unread = findings.among((Problem.SHARED_IMAGE_ID, Problem.UNKNOWN_IMAGE))
    return bool(unread) and len(index.used_classes) < len(index.classes)


def _cure(things: str, index: Index, findings: Findings, lost: int, kept: int) -> str:
    """Dropping data is advised only where every class is known to survive it."""
    split, safe = findings.split, kept and not _may_lose_a_class(index, findings)
    cures = ["Repair or remove them" if safe or not kept else "Repair them"]
    if things == "images":
        cures.append(f"set data.{split}.images" if safe else f"or set data.{split}.images")
    if findings.among((Problem.SHARED_IMAGE_ID,)):
        cures.append(f"list files that were pasted together as data.{split}.annotations=[a,b]")
    if safe:
        needed = np.ceil(100 * lost / (lost + kept)) / 100
        cures.append(f"or go on without them with data.max_dropped={needed:g}")
    gone = [name for each in findings.among((Problem.LOST_CLASS,)) for name in each.examples]
    if gone and kept:
        return f"{', '.join(cures)}. They hold all there is of {first_few(gone)}."
    return f"{', '.join(cures)}."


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
            reasons.append(
                f"{lost} of {lost + kept} {findings.split} {things} cannot be used: {causes}.\n"
                + _cure(things, index, findings, lost, kept)
            )
    for finding in findings.among((Problem.MOSTLY_CROWD,)):
        if settings.crowd_as_objects is None and findings.split == "train":
            all_survive = index.select_objects(~index.crowd).used_classes == index.used_classes
            otherwise = ", or false to go on without" if all_survive else ""
            reasons.append(
                f"{finding.count} of {len(index.labels)} training objects are crowd regions, which "
                f"are not learnt, such as {finding.examples[0]}.\nSome tools mark every brush mask "
                f"so: set data.crowd_as_objects=true to learn them{otherwise}."
            )
    return reasons


def compare_classes(splits: Mapping[str, Index], findings_of: Callable[[str], Findings]) -> None:
    """Note the classes that training and another split do not both have objects of."""
    if not (train := splits.get("train")):
        return
    used = {split: index.used_classes for split, index in splits.items()}
    anywhere = set().union(*used.values())
    findings_of("train").note(
        Problem.UNUSED_CLASS, *(n for n in train.classes.names if n not in anywhere)
    )
    for split in [split for split in splits if split != "train"]:
        findings = findings_of(split)
        findings.note(Problem.ABSENT_CLASS, *sorted(used["train"] - used[split]))
        findings.note(Problem.UNTRAINED_CLASS, *sorted(used[split] - used["train"]))
