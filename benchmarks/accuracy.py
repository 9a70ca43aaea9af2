"""AP after a short run on a small dataset: anydet's defaults beside stock torchvision.

python benchmarks/accuracy.py maskrcnn DATA/potholes --min-size 256 --max-size 320
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stock_torchvision


def train_anydet(
    architecture: str, root: Path, min_size: int, max_size: int, steps: int, seed: int
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        overrides = (
            f"model={architecture}_small data=custom data.min_size={min_size} data.batch_size=2 "
            f"data.max_size={max_size} trainer.max_steps={steps} seed={seed} output_dir=run"
        )
        command = [sys.executable, "-m", "anydet", "train", *overrides.split()]
        command.append(f"data.root={root.absolute()}")
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        metrics = json.loads(Path(folder, "run", "metrics.json").read_text(encoding="utf-8"))
    return {name: metrics[name] for name in ("val/bbox/AP", "val/segm/AP") if name in metrics}


def main() -> None:
    trainers = {"anydet": train_anydet, "torchvision": stock_torchvision.train_and_score}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=["maskrcnn", "retinanet"])
    parser.add_argument("root", type=Path)
    parser.add_argument("--min-size", type=int, required=True)
    parser.add_argument("--max-size", type=int, required=True)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--only", choices=list(trainers), help="run one side")
    options = parser.parse_args()
    run = options.architecture, options.root, options.min_size, options.max_size, options.steps
    for seed in options.seeds:
        for name in [options.only] if options.only else trainers:
            started = time.perf_counter()
            figures = "  ".join(f"{k} {v:.3f}" for k, v in trainers[name](*run, seed).items())
            seconds = time.perf_counter() - started
            print(f"seed {seed}  {name:<12}{figures}  {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
