"""Pairing masks with photos whose names differ, such as `001_mask` and `001_image`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

_FIRST_WORD = re.compile(r"[^\W\d_]+[-_. ]+|\D+(?=\d)")
_FURTHER_WORD = re.compile(r"[-_. ]+(?=[^\W\d_])|(?<=\d)(?=[^\W\d_]+$)")


def _cores(stem: str) -> list[str]:
    """What is left of a name without its first word, its last words or both; the longest first."""
    first = _FIRST_WORD.match(stem)
    starts = {0, first.end() if first else 0}
    ends = {len(stem), *(word.start() for word in _FURTHER_WORD.finditer(stem))}
    cores = {re.sub(r"(?<!\d)0+(?=\d)", "", stem[start:end]) for start in starts for end in ends}
    # A number tells photos apart, so a name that has one keeps it.
    has_number = any(map(str.isdigit, stem))
    kept = (core for core in cores if core and any(map(str.isdigit, core)) == has_number)
    return sorted(kept, key=lambda core: (-len(core), core))


def similar_names(masks: Iterable[str], photos: Collection[str]) -> dict[str, str]:
    """The stem of the one photo that each mask's stem shares the most with, where there is one."""
    by_core = defaultdict(list)
    for photo in photos:
        for core in _cores(photo):
            by_core[core].append(photo)
    shared, longest = {}, dict[str, int]()
    for mask in masks:
        match = next((core for core in _cores(mask) if core in by_core), None)
        if match and len(by_core[match]) == 1:
            photo = by_core[match][0]
            shared[mask] = photo, len(match)
            longest[photo] = max(longest.get(photo, 0), len(match))
    # If the photo cat_1 is lost, its mask must not go to dog_1, which has a mask of its own.
    return {mask: photo for mask, (photo, length) in shared.items() if length == longest[photo]}
