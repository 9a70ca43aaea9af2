"""The confusion matrix, as a table and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from anydet.reports.files import figure, write_csv
from anydet_runtime.pictures.drawing import shortened

_DRAWN_CLASSES = 30


def write_confusion(
    folder: Path, names: Sequence[str], pairs: Mapping[tuple[int, int], int]
) -> None:
    """`pairs` counts each true and predicted label. The picture shows the most confused classes."""
    rows = [(names[a], names[b], count) for (a, b), count in sorted(pairs.items())]
    write_csv(folder / "confusion_matrix.csv", ("true", "predicted", "count"), rows)

    errors, totals = np.zeros((2, len(names)), int)
    for (truth, predicted), count in pairs.items():
        totals[truth] += count
        errors[[truth, predicted]] += count * (truth != predicted)
    shown = sorted(np.argsort(-errors, kind="stable")[:_DRAWN_CLASSES].tolist())
    counts = np.array([[pairs.get((a, b), 0) for b in shown] for a in shown])
    shares = counts / totals[shown, None].clip(min=1)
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
