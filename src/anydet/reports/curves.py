"""A run's losses and scores over its steps, as a table and a picture."""

import re
from collections.abc import Mapping
from pathlib import Path

from anydet.reports.files import figure, write_csv

History = Mapping[int, Mapping[str, float]]  # by step

_SCORES = re.compile(r"val/((?!class_)\w+/AP(50)?|top[15])")


def write_curves(folder: Path, history: History, best_step: int, drawn: bool) -> list[Path]:
    """Write curves.csv, and if they are to be `drawn`, curves.png."""
    steps = sorted(history)
    names = list(dict.fromkeys(name for step in steps for name in history[step]))
    rows = ([step, *map(history[step].get, names)] for step in steps)
    write_csv(folder / "curves.csv", ["step", *names], rows)
    if not drawn:
        return [folder / "curves.csv"]
    panels = {
        "Losses": [name for name in names if name.startswith("train/loss")],
        "Validation": [name for name in names if _SCORES.fullmatch(name)],
        "Learning rate": ["train/lr"],
    }
    with figure(folder / "curves.png", (13, 3.8)) as drawing:
        for axes, (title, shown) in zip(drawing.subplots(1, 3), panels.items(), strict=True):
            for name in shown:
                own = [step for step in steps if name in history[step]]
                label = name.partition("/")[2].removeprefix("loss_")
                style = ".-" if len(own) < 30 else "-"
                axes.plot(own, [history[step][name] for step in own], style, label=label)
            if title == "Validation" and best_step:
                axes.axvline(best_step, color="grey", linestyle=":", label="best checkpoint")
            axes.set(title=title, xlabel="Step", ylim=(0, None))
            if len(shown) > 1:
                axes.legend(fontsize=8)
    return [folder / "curves.csv", folder / "curves.png"]
