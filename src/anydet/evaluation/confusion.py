"""The confusion matrix, as a table and as a picture."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anydet.evaluation.report_files import figure, shortened, write_csv

_DRAWN_CLASSES = 30


def write_confusion(
    folder: Path, names: Sequence[str], truth: np.ndarray, predicted: np.ndarray
) -> None:
    """The table lists every pair that occurs; the picture shows the most confused classes."""
    pairs = Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
    rows = [(names[a], names[b], count) for (a, b), count in sorted(pairs.items())]
    write_csv(folder / "confusion_matrix.csv", ("true", "predicted", "count"), rows)

    wrong = truth != predicted
    errors = np.bincount(np.concatenate((truth[wrong], predicted[wrong])), minlength=len(names))
    shown = sorted(np.argsort(-errors, kind="stable")[:_DRAWN_CLASSES].tolist())
    counts = np.array([[pairs[a, b] for b in shown] for a in shown])
    shares = counts / np.bincount(truth, minlength=len(names))[shown, None].clip(min=1)
    side = 3.5 + 0.3 * len(shown)
    with figure(folder / "confusion_matrix.png", (side, side)) as drawing:
        axes = drawing.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        labels = [shortened(names[label]) for label in shown]
        axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(shown)), labels)
        whole = len(shown) == len(names)
        title = "Confusion matrix" if whole else f"The {len(shown)} most confused classes"
        axes.set(xlabel="Predicted", ylabel="True", title=title)
        for y, x in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[y, x] > 0.5 else "black"
            axes.text(x, y, str(counts[y, x]), ha="center", va="center", color=colour, size=8)
