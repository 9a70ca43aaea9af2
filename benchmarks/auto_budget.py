"""`experiment=auto` beside fixed settings or its own ImageNet start, with the same time for each.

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

COLUMNS = ("score", ".3f"), ("last", ".3f"), ("steps", ",.0f"), ("minutes", ".1f")
SCORES = "keypoints/AP", "segm/AP", "bbox/AP", "top1"
FIXED = {
    "raccoons": "data.min_size=320 model=fasterrcnn_small",
    "glue_tubes": "data.min_size=320 model=keypointrcnn_small",
    "potholes": "data.min_size=320",
    "fruits": "data.min_size=320",
    "bccd": "data.min_size=320 model=retinanet_small",
    "nuclei": "data.min_size=320",
    "hand_signs": "data.image_size=128 model=classifier",
}


def run(data: Path, folder: Path, keys: str, minutes: float) -> dict[str, float]:
    """A run's best and last score, its steps, and the minutes from its command to its exit."""
    record = folder.with_suffix(".json")
    if not record.exists():
        command = [sys.executable, "-m", "anydet", "train", *keys.split(), f"data.root={data}"]
        command += [f"budget_minutes={minutes}", f"output_dir={folder}"]
        started = time.monotonic()
        subprocess.run([*command, f"tracking.uri={folder.parent / 'mlflow.db'}"], check=True)
        took = (time.monotonic() - started) / 60
        metrics = json.loads((folder / "metrics.json").read_text())
        name = next(k for k in SCORES if f"best/{k}" in metrics)
        scores = {"score": metrics[f"best/{name}"], "last": metrics[f"val/{name}"]}
        record.write_text(json.dumps(scores | {"steps": metrics["train/steps"], "minutes": took}))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--only", nargs="+", choices=FIXED, default=list(FIXED))
    sides = ["fixed", "imagenet", "auto"]
    parser.add_argument("--sides", nargs="+", choices=sides, default=["fixed", "auto"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="the table has the means")
    options = parser.parse_args()
    lines, gains = [], []
    for name in options.only:
        keys = {
            "fixed": f"data=custom {FIXED[name]}",
            "imagenet": "experiment=auto model.backbone.pretrained=true",  # no other start is tried
            "auto": "experiment=auto",
        }
        means = []
        for side in options.sides:
            runs = [
                run(
                    options.data / name,
                    options.results / f"{name}_{side}_{seed}",
                    f"{keys[side]} seed={seed}",
                    options.minutes,
                )
                for seed in options.seeds
            ]
            means.append({key: statistics.mean(each[key] for each in runs) for key, _ in COLUMNS})
        cells = ["; ".join(format(each[key], form) for each in means) for key, form in COLUMNS]
        gain = means[-1]["score"] - means[0]["score"]
        lines.append(f"| `{name}` | {cells[0]} | {gain:+.3f} | {' | '.join(cells[1:])} |")
        if "classifier" not in FIXED[name]:
            gains.append(gain)
    print(f"| Data | Score: {'; '.join(options.sides)} | Gain | Last score | Steps | Minutes |")
    print("|---|---|---|---|---|---|")
    print("\n".join(lines))
    if gains:
        print(f"\nMean gain in AP: {statistics.mean(gains):+.3f}")


if __name__ == "__main__":
    main()
