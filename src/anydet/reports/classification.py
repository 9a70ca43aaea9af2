"""A classifier's report: tables and pictures that explain its score."""

from collections import Counter
from pathlib import Path

import numpy as np

from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.names import metric_safe
from anydet.reports.confusion import write_confusion
from anydet.reports.files import write_csv
from anydet.reports.side_by_side import class_sheet


def write_report(evaluator: ClassificationEvaluator, folder: Path) -> Scores:
    """Write the report's files. It has no further figures."""
    index, scores = evaluator.index, evaluator.score()
    (truth, guesses), names = evaluator.truth_and_guesses(), index.classes.names
    write_confusion(
        folder, names, Counter(zip(truth.tolist(), guesses[:, 0].tolist(), strict=True))
    )
    columns = [
        [scores[f"class_{figure}/{name}"] for name in metric_safe(names)]
        for figure in ("precision", "recall")
    ]
    table = zip(names, np.bincount(truth, minlength=len(names)).tolist(), *columns, strict=True)
    write_csv(folder / "classes.csv", ("class", "images", "precision", "recall"), table)
    outputs = sorted(evaluator.outputs.items())
    wrong = [(row, best) for row, best in outputs if best[0][0] != index.labels[row]]
    wrong.sort(key=lambda pair: -pair[1][1][0])  # the most confident mistakes first
    rows = (
        [index.file(row), names[index.labels[row]], names[labels[0]], confidences[0]]
        for row, (labels, confidences) in wrong
    )
    write_csv(folder / "worst_images.csv", ("file", "true", "predicted", "score"), rows)
    worst = [row for row, _ in wrong[:16]]
    for name, shown in (("predictions", evaluator.sample()), ("worst_images", worst)):
        if shown:
            class_sheet(evaluator, shown).save(folder / f"{name}.jpg", quality=88)
    return {}
