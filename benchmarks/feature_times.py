"""The time of each other feature on one device, from the command line and from Python.

python benchmarks/feature_times.py DATA --accelerator cuda

The rows go to standard output as they are measured, and the commands' own output to standard error.
"""

import argparse
import tempfile
import time
from pathlib import Path

from gpu_table import row
from table.commands import timed

import anydet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--accelerator", default="auto")
    parser.add_argument("--steps", type=int, default=100, help="of each training")
    parser.add_argument("--size", type=int, default=320, help="of the detectors' images")
    options = parser.parse_args()
    data, device = options.data, f"accelerator={options.accelerator}"
    potholes = f"data.root={data / 'potholes'}", f"data.min_size={options.size}"
    trainings = {
        "classifier": ("hand_signs", "model=classifier", f"data.root={data / 'hand_signs'}"),
        "detr": ("potholes", "model=detr", "model.weights=hf://facebook/detr-resnet-50", *potholes),
        "maskrcnn_small": ("potholes", "model=maskrcnn_small", *potholes),
        "tiles": (
            "nuclei",
            "model=maskrcnn_small",
            f"data.root={data / 'nuclei'}",
            "data.tile=256",
        ),
    }
    print("| Measure | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (dataset, *keys) in trainings.items():
            keys += [device, "data=custom", f"trainer.max_steps={options.steps}"]
            run = timed("train", Path(folder, name), *keys)
            row(
                f"`train`, {name}",
                f"{run.images_per_second:.1f} images/s; {run.seconds:.0f} s in all",
            )
            photos = sorted(p for p in (data / dataset).rglob("*") if p.suffix.lower() == ".jpg")
            source = photos[-1].parent
            photos, model = [p for p in photos if p.parent == source], f"checkpoint={run.folder}"
            command = timed(
                "predict", Path(folder, f"{name}-found"), device, model, f"source={source}"
            )
            row(f"`predict`, {name}, {len(photos)} photos", f"{command.seconds:.1f} s")
            predictor = anydet.Predictor(run.folder, device=options.accelerator)
            started = time.perf_counter()
            list(predictor.predict_many(photos))
            row("The same in `predict_many`", f"{time.perf_counter() - started:.1f} s")

        model = f"checkpoint={Path(folder, 'maskrcnn_small')}"
        runs = f"runs=[{Path(folder, 'maskrcnn_small')},{Path(folder, 'detr')}]"
        for name, command_name, *keys in (
            ("`predict`, a video", "predict", model, f"source={data / 'videos' / 'cars.mp4'}"),
            ("`review`", "review", model),
            ("`compare`", "compare", runs),
        ):
            row(
                name,
                f"{timed(command_name, Path(folder, command_name), device, *keys).seconds:.1f} s",
            )


if __name__ == "__main__":
    main()
