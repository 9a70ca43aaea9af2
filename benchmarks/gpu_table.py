"""The whole table of a GPU's speeds: steps beside torchvision's, two trainings, and one photo.

python benchmarks/gpu_table.py DATA

The steps are in bf16 at 800 x 1344, with the same random weights and every mask slot full. To try
it without a GPU, add `--device cpu --batches 1 2 --canvas 160 192 --rounds 1 --steps 4`.

The rows go to standard output as they are measured, and the commands' own output to standard error.
"""

import statistics
import tempfile
import time
from pathlib import Path

import torch
from gpu_step import step_parser, time_step
from parity import NAMES
from table.commands import timed

import anydet
from anydet.peers.timing import OURS, PEER


def row(measure: str, result: str) -> None:
    print(f"| {measure} | {result} |", flush=True)


def photo_milliseconds(predictor: anydet.Predictor, photo: Path) -> float:
    """From the file to the prediction, once the graph is recorded."""
    times = []
    for _ in range(25):
        started = time.perf_counter()
        predictor.predict(photo)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[10:])


def main() -> None:
    parser = step_parser(__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--steps", type=int, default=200, help="of the training on COCO")
    parser.add_argument("--minutes", type=float, default=2, help="of experiment=auto")
    options, started = parser.parse_args(), time.monotonic()
    small, large, side = min(options.batches), max(options.batches), options.canvas[0]
    accelerator = "rocm" if options.device == "cuda" and torch.version.hip else options.device
    device = f"accelerator={accelerator}", f"precision={options.precision}"
    print("| Measure | Result |\n|---|---|")

    with tempfile.TemporaryDirectory() as folder:  # first, while this process holds no memory
        keys = "model=maskrcnn", "data=coco", f"data.root={options.data / 'coco'}"
        keys += f"data.min_size={side}", f"data.batch_size={large}"
        coco = timed(
            "train", Path(folder, "coco"), *device, *keys, f"trainer.max_steps={options.steps}"
        )
        row(f"Mask R-CNN on COCO, batch {large}", f"{coco.images_per_second:.1f} images/s")

        potholes = options.data / "potholes_full"
        keys = "experiment=auto", "model=maskrcnn_small", f"data.min_size={side * 4 // 5}"
        keys += f"data.root={potholes}", f"budget_minutes={options.minutes}"
        auto = timed("train", Path(folder, "auto"), *device, *keys)
        row("`experiment=auto` on `potholes_full`", f"{auto.images_per_second:.1f} images/s")
        row("Its time to the first step", f"{auto.seconds_to_first_step:.1f} s")

        predictor = anydet.Predictor(auto.folder / "checkpoints/best.ckpt", device=accelerator)
        milliseconds = photo_milliseconds(predictor, min(potholes.rglob("*.jpg")))
        row("One photo through `Predictor`", f"{milliseconds:.1f} ms")

    steps = [("maskrcnn", small, False)]
    steps += [(name, large, compiled) for compiled in (False, True) for name in NAMES]
    for name, batch, compiled in steps:
        times = time_step(options, name, batch, compiled)
        measure = f"{NAMES[name]} step, batch {batch}{', compiled' * compiled}"
        row(measure, f"{times[OURS]}; torchvision {times[PEER]}")
    print(f"\nWith accelerator={accelerator}, this took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
