"""CPU time and memory of `anydet label make=selection`, for 1,000 and 10,000 photos. Linux only.

python benchmarks/selection_cost.py

The photos are generated JPEGs of 256 x 192 pixels, and a tenth of them are chosen. Each time comes
from a fresh process, after its imports.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

import anydet


def write_photos(folder: Path, count: int) -> None:
    """Smooth random pictures, each a variation on one of 50 scenes."""
    rng = np.random.default_rng(0)
    scenes = rng.integers(0, 128, (50, 6, 8, 3), np.uint8)
    folder.mkdir()
    for number in range(count):
        cells = rng.choice(scenes) + rng.integers(0, 128, (6, 8, 3), np.uint8)
        Image.fromarray(cells).resize((256, 192)).save(folder / f"{number}.jpg")


def measure(folder: Path, count: int) -> str:
    import_module("anydet.workflows.label.selection")
    keys = {"make": "selection", "source": folder / "photos", "count": count // 10}
    started = time.process_time()
    anydet.label(keys | {"accelerator": "cpu", "output_dir": folder / "chosen"})
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF)
    return f"{count:,} photos: {seconds:.1f} CPU-seconds, {peak.ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    lines, spawning = [], multiprocessing.get_context("spawn")
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, spawning) as process:
            write_photos(Path(scratch) / "photos", count)
            lines.append(process.submit(measure, Path(scratch), count).result())
    print("\n".join(lines))


if __name__ == "__main__":
    main()
