"""What a keypoint model's report adds to a detector's: how far off each point is."""

from pathlib import Path

import numpy as np

from anydet.evaluation.keypoint_scores import KeypointEvaluator
from anydet.reports.files import write_csv

_HEADER = "point", "sigma", "labelled", "measured", "mean error", "median error", "largest error"


def write_point_errors(evaluator: KeypointEvaluator, folder: Path) -> None:
    """A row for each point. It is measured on the objects that were found, in pixels."""
    index, pixels = evaluator.index, evaluator.errors().pixels
    names, (items, points) = index.classes.point_names, index.labelled_points()
    scored = np.isin(items, evaluator.matches().objects)
    labelled = np.bincount(points[scored, 0].astype(int), minlength=len(names))
    rows = []
    for name, sigma, count, errors in zip(names, evaluator.sigmas, labelled, pixels.T, strict=True):
        own = errors[~np.isnan(errors)]
        figures = [round(f(own), 2) if len(own) else None for f in (np.mean, np.median, np.max)]
        rows.append([name, round(sigma, 6), count, len(own), *figures])
    write_csv(folder / "keypoints.csv", _HEADER, rows)
