"""An export's self-check: its answers in the real runtime, beside PyTorch's."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from anydet.deploy.export.check_images import BLANK, with_grain
from anydet.deploy.runtime.engine import Engine
from anydet.ops.boxes import pairwise_iou
from anydet.structures import Detections, Output

# For float32. Rounding differs by about a hundredth of these; boxes are in canvas pixels.
LIMITS = {"score": 1e-3, "box": 0.25, "mask": 1e-2}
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

    def note(self, name: str, first: Tensor, second: Tensor) -> None:
        """Record the largest difference between two tensors."""
        if first.numel():
            gap = float((first - second).abs().max())
            self.largest[name] = max(self.largest.get(name, 0.0), gap)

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


def _unexplained(own: Detections, other: Detections, paired: Tensor, cut_off: float) -> int:
    """Count the unpaired, less those at the cut-off, and ties that each side broke its own way."""

    def equals(found: Detections) -> Tensor:
        return ((own.scores[:, None] - found.scores).abs() <= _TIE).sum(1)

    tied = (equals(own) > 1) & (equals(other) > 0)
    return int((~paired & ~tied & (own.scores > cut_off * (1 + LIMITS["score"]))).sum())


def _compare_detections(
    result: Comparison, expected: Detections, actual: Detections, threshold: float, exact: bool
) -> None:
    full = expected.valid.all() or actual.valid.all()
    expected, actual = expected.without_padding(), actual.without_padding()
    cut_off = (
        max(float(f.scores.min()) for f in (expected, actual) if len(f.scores))
        if full
        else threshold
    )
    if exact:
        near = (expected.boxes[:, None] - actual.boxes).abs().amax(2) <= LIMITS["box"]
        near &= (expected.scores[:, None] - actual.scores).abs() <= LIMITS["score"]
    else:
        near = pairwise_iou(expected.boxes, actual.boxes) > 0.9
    near &= expected.labels[:, None] == actual.labels
    result.unpaired += _unexplained(expected, actual, near.any(1), cut_off)
    result.unpaired += _unexplained(actual, expected, near.any(0), cut_off)
    if len(mine := near.any(1).nonzero()[:, 0]):
        gaps = (expected.scores[mine, None] - actual.scores).abs()
        theirs = gaps.masked_fill(~near[mine], torch.inf).argmin(1)
        result.compared += len(mine)
        result.note("box", expected.boxes[mine], actual.boxes[theirs])
        result.note("score", expected.scores[mine], actual.scores[theirs])
        if expected.masks is not None and actual.masks is not None:
            result.note("mask", expected.masks[mine], actual.masks[theirs])
        if expected.image_masks is not None and actual.image_masks is not None:
            logits = expected.image_masks[mine], actual.image_masks[theirs]
            result.note("mask", *map(torch.sigmoid, logits))


def _best_score(output: Output, threshold: float) -> float:
    return max(
        threshold, float((output.scores if isinstance(output, Detections) else output).max())
    )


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
    threshold, size = description.score_threshold or 0.0, description.data.batch_size
    times: dict[str, list[float]] = {"pytorch": [], "export": []}
    names, exact = list(images), description.weights == "fp32"
    for start in range(0, len(names), size):
        batch = description.task.test_batch(
            [images[name] for name in names[start : start + size]], description.data.preprocessing
        )
        outputs = []
        for side, engine, count in (
            ("pytorch", reference, len(batch.images)),
            ("export", export, size),
        ):
            started = time.perf_counter()
            outputs.append(engine.predict(batch))
            times[side].append(1000 * (time.perf_counter() - started) / count)
        for n, name in enumerate(names[start : start + size]):
            expected, actual = (
                o.of_image(n) if isinstance(o, Detections) else o[n] for o in outputs
            )
            fields = actual if isinstance(actual, Detections) else [actual]
            if not all(values is None or values.isfinite().all() for values in fields):
                result.finite = False
                continue
            if name == BLANK or not exact:
                gap = abs(_best_score(expected, threshold) - _best_score(actual, threshold))
                result.best_score_gap = max(result.best_score_gap, gap)
            if isinstance(expected, Tensor) and isinstance(actual, Tensor):
                result.compared += 1
                result.note("score", expected, actual)
            elif name != BLANK:  # there all places tie, so only the best score has one right value
                assert isinstance(expected, Detections) and isinstance(actual, Detections)
                _compare_detections(result, expected, actual, threshold, exact)
    result.milliseconds = {
        side: statistics.median(each[1:] or each) for side, each in times.items()
    }
    return result
