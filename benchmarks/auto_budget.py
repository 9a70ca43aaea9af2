"""`experiment=auto` beside fixed settings, with the same time for each.

    python benchmarks/auto_budget.py DATA results

A run whose folder is already there is not repeated, so the table can be made in parts.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

COLUMNS = ("score", ".3f"), ("steps", ","), ("minutes", ".1f")
FIXED = {
    "potholes": "data.min_size=320",
    "fruits": "data.min_size=320",
    "bccd": "data.min_size=320 model=retinanet_small",
    "nuclei": "data.min_size=320",
    "hand_signs": "data.image_size=128 model=classifier",
}


def run(data: Path, folder: Path, keys: str, minutes: float) -> dict[str, float]:
    """The best score of a run, its steps, and the minutes from its command to its exit."""
    record = folder.with_suffix(".json")
    if not record.exists():
        command = [sys.executable, "-m", "anydet", "train", *keys.split(), f"data.root={data}"]
        command += [f"budget_minutes={minutes}", f"output_dir={folder}"]
        started = time.monotonic()
        subprocess.run([*command, f"tracking.uri={folder.parent / 'mlflow.db'}"], check=True)
        took = (time.monotonic() - started) / 60
        metrics = json.loads((folder / "metrics.json").read_text())
        best = next(
            metrics[k] for k in ("best/segm/AP", "best/bbox/AP", "best/top1") if k in metrics
        )
        record.write_text(
            json.dumps({"score": best, "steps": metrics["train/steps"], "minutes": took})
        )
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--only", nargs="+", choices=FIXED, default=list(FIXED))
    parser.add_argument("--sides", nargs="+", choices=["fixed", "auto"], default=["fixed", "auto"])
    parser.add_argument("--seed", type=int, default=0, help="give each its own results folder")
    options = parser.parse_args()
    lines, gains = [], []
    for name in options.only:
        keys = {"fixed": f"data=custom {FIXED[name]}", "auto": "experiment=auto"}
        keys = {side: f"{given} seed={options.seed}" for side, given in keys.items()}
        runs = [
            run(
                options.data / name, options.results / f"{name}_{side}", keys[side], options.minutes
            )
            for side in options.sides
        ]
        cells = ["; ".join(format(each[key], form) for each in runs) for key, form in COLUMNS]
        gain = runs[-1]["score"] - runs[0]["score"]
        lines.append(f"| `{name}` | {cells[0]} | {gain:+.3f} | {cells[1]} | {cells[2]} |")
        if "classifier" not in FIXED[name]:
            gains.append(gain)
    print(f"| Data | Score: {'; '.join(options.sides)} | Gain | Steps | Minutes |")
    print("|---|---|---|---|---|")
    print("\n".join(lines))
    if gains:
        print(f"\nMean gain in AP: {statistics.mean(gains):+.3f}")


if __name__ == "__main__":
    main()
