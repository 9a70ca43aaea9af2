"""A checkpoint and its exports on the validation images: their scores and their counts."""

from dataclasses import dataclass, replace

import numpy as np

from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.workflows.scoring import run_engine
from anydet_runtime.counting import CountRule
from anydet_runtime.engines.engine import Engine
from anydet_runtime.outputs.coco_results import Result

MOST_IMAGES = 500  # of a larger set, so many are taken at even steps
_NEAR_THRESHOLD = 0.05  # a detection whose score is so near may fall on either side
_FEW_OBJECTS, _SMALL_SHARE = 2, 0.05


@dataclass(frozen=True)
class Validated:
    """One form of a model on the validation images. A classifier has no counts."""

    scores: dict[str, float]  # the main ones
    objects: int | None = None
    bounds: tuple[int, int] = (0, 0)  # the counts at slightly higher and lower thresholds

    def report(self, prefix: str) -> dict[str, float]:
        """Its part of `export.json`."""
        counts = {} if self.objects is None else {"objects": self.objects}
        return {f"{prefix}/{name}": value for name, value in self.scores.items()} | counts

    def counts_like(self, other: "Validated") -> bool:
        """Whether no more than borderline detections set the `other` count apart from this one."""
        slack = max(_FEW_OBJECTS, _SMALL_SHARE * (self.objects or 0))
        return self.bounds[0] - slack <= (other.objects or 0) <= self.bounds[1] + slack


def sample_of(dataset: Dataset) -> Dataset:
    """The dataset itself, or a copy with `MOST_IMAGES` validation images."""
    index = dataset.splits["val"]
    if len(index) <= MOST_IMAGES:
        return dataset
    rows = np.linspace(0, len(index) - 1, MOST_IMAGES).astype(int)
    return replace(dataset, splits={"val": index.select_images(rows)})


def _count(rule: CountRule, results: list[Result]) -> int:
    boxes = np.array([each["bbox"] for each in results]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    scores = np.array([each["score"] for each in results])
    labels = np.array([each["category_id"] - 1 for each in results], int)
    return int(rule.counted(boxes, scores, labels).sum())


def validated(engine: Engine, dataset: Dataset, display: Display) -> Validated:
    """Run `engine` over the validation images."""
    module, own = run_engine(engine, dataset, "val", display), engine.description
    scores = {name: module.scores[f"val/{name}"] or 0.0 for name in module.evaluator.main_scores}
    if not own.detects:
        return Validated(scores)
    rule = own.count_rule()
    if len(module.evaluator.index.classes) < len(own.classes):  # data.class_map has merged some
        rule = CountRule((float(np.mean(rule.thresholds)),) * len(own.classes))

    def count(shift: float) -> int:
        shifted = rule._replace(thresholds=tuple(each + shift for each in rule.thresholds))
        return sum(_count(shifted, results) for results in module.evaluator.outputs.values())

    return Validated(scores, count(0), (count(_NEAR_THRESHOLD), count(-_NEAR_THRESHOLD)))
