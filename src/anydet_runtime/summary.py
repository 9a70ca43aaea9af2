"""A job's closing lines, on what was counted and what was not."""

from collections import Counter

from .counting import CountRecord
from .errors import first_few
from .outputs.counts import Counts, CrossingCounts
from .tracking.following import Following


def _by_class(counts: Counter[str]) -> str:
    return first_few([f"{count:,} {name}" for name, count in counts.most_common()], 6)


def _found(counts: Counts) -> str:
    photos = counts.images - counts.frames
    places = [f"{photos:,} images"] if photos or not counts.videos else []
    if counts.videos:
        videos = "1 video" if counts.videos == 1 else f"{counts.videos:,} videos"
        places += [f"{counts.frames:,} frames of {videos}"]
    found = f"{counts.totals.total():,} in {' and '.join(places)}"
    return f"{found}: {_by_class(counts.totals)}" if counts.classes > 1 and counts.totals else found


def _crossed(crossings: CrossingCounts, by_class: bool) -> dict[str, str]:
    ways: dict[str, list[str]] = {}
    for (line, direction), counts in crossings.totals.items():
        classes = f" ({_by_class(counts)})" if by_class and counts else ""
        ways.setdefault(f"Line {line}", []).append(f"{counts.total():,} {direction}{classes}")
    return {title: ", ".join(each) for title, each in ways.items()}


def describe_counts(
    counts: Counts,
    crossings: CrossingCounts | None,
    following: Following,
    record: CountRecord | None,
) -> dict[str, str]:
    """The lines by their titles. `record` is how the model has counted in validation."""
    lines = {"Found": _found(counts)}
    if crossings:
        lines |= _crossed(crossings, counts.classes > 1)
    if record:
        lines["Accuracy"] = f"The model {record.describe()}"
    left_out = [f"{counts.too_weak:,} detections below their threshold"]
    if repeats := counts.passed_over - following.flickers:
        left_out += [f"{repeats:,} that repeat an object"]
    if following.flickers:
        left_out += [f"{following.flickers:,} that came and went too fast for an object"]
    if counts.too_weak or counts.passed_over:
        lines["Left out"] = ", and ".join(filter(None, (", ".join(left_out[:-1]), left_out[-1])))
    if following.others:
        lines["Others"] = f"Not among the classes: {_by_class(following.others)}"
    return lines
