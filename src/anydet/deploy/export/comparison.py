"""An export's self-check: its answers in the real runtime, beside PyTorch's."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from anydet.deploy.export.check_images import BLANK, with_grain
from anydet.ops.boxes import pairwise_iou
from anydet_runtime.arrays import Arrays, Found
from anydet_runtime.engines.engine import Engine
from anydet_runtime.outputs.fields import FIELDS, fields_in
from anydet_runtime.predict.fitting import inputs_for

# For float32. Rounding differs by about a hundredth of these; boxes are in canvas pixels.
LIMITS = {"score": 1e-3, "box": 0.25} | {k: x for f in FIELDS for k, x in f.tolerances.items()}
# Rounding can also swap two near-equal candidates in a top-k or in NMS.
_UNPAIRED_SHARE = 0.05
_TIE = 1e-6
_TRIES_WITH_GRAIN = 2
_BEST_SCORE_LIMIT = 0.05  # where detections cannot be paired: on a blank image, and with fp16

Verdict = Literal["passed", "mismatch", "unverified"]


@dataclass
class Comparison:
    """How far an export's answers are from PyTorch's."""

    compared: int = 0  # detections, or a classifier's images, that both sides have
    unpaired: int = 0  # detections that one side alone has
    largest: dict[str, float] = field(default_factory=dict)  # differences, by `LIMITS`' names
    best_score_gap: float = 0.0  # between the two sides' best scores of an image
    finite: bool = True
    grain: bool = False  # whether noise was added to the images, to break ties
    milliseconds: dict[str, float] = field(default_factory=dict)  # per image

    def note(self, differences: Arrays) -> None:
        """Record the largest of each kind."""
        for name, gaps in differences.items():
            if gaps.size:
                self.largest[name] = max(self.largest.get(name, 0.0), float(abs(gaps).max()))

    def faults(self, weights: str) -> list[str]:
        """Rounded weights change answers: fp16 is held to its best scores, and int8 to its AP."""
        if not self.finite:
            return ["it gives values that are not finite"]
        if weights == "int8":
            return []
        faults, gap = [], self.best_score_gap
        if gap > _BEST_SCORE_LIMIT:
            faults.append(f"an image's best score differs by {gap:.3g}")
        if weights == "fp32":
            faults += [
                f"a {name} differs by {value:.3g} (limit {LIMITS[name]})"
                for name, value in self.largest.items()
                if value > LIMITS[name]
            ]
            if self.unpaired > _UNPAIRED_SHARE * 2 * self.compared:
                faults.append(f"{self.unpaired} detections appear on one side only")
        return faults

    def fails_only_in_pairing(self, weights: str) -> bool:
        """Whether detections on one side only are all that is wrong."""
        return bool(self.faults(weights)) and not replace(self, unpaired=0).faults(weights)

    def verdict(self, weights: str) -> Verdict:
        """The outcome in one word, for an export with such weights."""
        return "mismatch" if self.faults(weights) else "passed" if self.compared else "unverified"

    def report(self, weights: str) -> dict[str, Any]:
        """This check's part of `export.json`."""
        return {"verdict": self.verdict(weights), **asdict(self)}


def _unexplained(own: Found, other: Found, paired: np.ndarray, cut_off: float) -> int:
    """Count the unpaired, less those at the cut-off, and ties that each side broke its own way."""

    def equals(found: Found) -> np.ndarray:
        return (abs(own.scores[:, None] - found.scores) <= _TIE).sum(1)

    tied = (equals(own) > 1) & (equals(other) > 0)
    return int((~paired & ~tied & (own.scores > cut_off * (1 + LIMITS["score"]))).sum())


def _compare_detections(
    result: Comparison, expected: Found, actual: Found, threshold: float, exact: bool
) -> None:
    full = expected.valid.all() or actual.valid.all()
    expected, actual = expected.without_padding(), actual.without_padding()
    cut_off = (
        max(float(f.scores.min()) for f in (expected, actual) if len(f.scores))
        if full
        else threshold
    )
    if exact:
        near = abs(expected.boxes[:, None] - actual.boxes).max(2) <= LIMITS["box"]
        near &= abs(expected.scores[:, None] - actual.scores) <= LIMITS["score"]
    else:
        near = pairwise_iou(torch.tensor(expected.boxes), torch.tensor(actual.boxes)).numpy() > 0.9
    near &= expected.labels[:, None] == actual.labels
    result.unpaired += _unexplained(expected, actual, near.any(1), cut_off)
    result.unpaired += _unexplained(actual, expected, near.any(0), cut_off)
    if len(mine := np.flatnonzero(near.any(1))):
        gaps = abs(expected.scores[mine, None] - actual.scores)
        first, second = expected[mine], actual[np.where(near[mine], gaps, np.inf).argmin(1)]
        result.compared += len(mine)
        result.note({"box": first.boxes - second.boxes, "score": first.scores - second.scores})
        for each in fields_in(first):
            result.note(each.differences(first, second))


def compare(reference: Engine, export: Engine, images: Mapping[str, Image.Image]) -> Comparison:
    """Run both engines on the same images, and pair their answers.

    The places of a plain background tie, and rounding picks among them. The final scores need not
    show such a tie, as after soft-NMS. Grain removes the ties, and leaves a real fault as it is.
    """
    result = _compare_once(reference, export, images)
    for seed in range(_TRIES_WITH_GRAIN):
        if result.fails_only_in_pairing(export.description.weights):
            result = replace(_compare_once(reference, export, with_grain(images, seed)), grain=True)
    return result


def _compare_once(
    reference: Engine, export: Engine, images: Mapping[str, Image.Image]
) -> Comparison:
    description, result = export.description, Comparison()
    threshold, size = description.score_threshold or 0.0, description.batch_size
    times: dict[str, list[float]] = {"pytorch": [], "export": []}
    names, exact = list(images), description.weights == "fp32"
    for start in range(0, len(names), size):
        inputs = inputs_for([images[name] for name in names[start : start + size]], description)
        outputs = []
        for side, engine, count in (
            ("pytorch", reference, len(inputs["images"])),
            ("export", export, size),
        ):
            started = time.perf_counter()
            outputs.append(engine.predict(inputs))
            times[side].append(1000 * (time.perf_counter() - started) / count)
        for n, name in enumerate(names[start : start + size]):
            expected, actual = (output[n] for output in outputs)
            if not all(np.isfinite(values).all() for values in vars(actual).values()):
                result.finite = False
                continue
            if name == BLANK or not exact:
                best = [float(side.scores.max(initial=threshold)) for side in (expected, actual)]
                result.best_score_gap = max(result.best_score_gap, abs(best[0] - best[1]))
            if not description.detects:
                result.compared += 1
                result.note({"score": expected.scores - actual.scores})
            elif name != BLANK:  # there all places tie, so only the best score has one right value
                _compare_detections(result, expected, actual, threshold, exact)
    result.milliseconds = {
        side: statistics.median(each[1:] or each) for side, each in times.items()
    }
    return result
