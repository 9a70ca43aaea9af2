"""What tracking, tables and the drawn video add to a model's time, and their memory. Linux only.

python benchmarks/video_cost.py time [--checkpoint FILE] [--sizes 256 360]
python benchmarks/video_cost.py memory

`time` runs a 720p video of five moving shapes, on a grainy ground that pans. Without a checkpoint,
it first trains `fasterrcnn_small` on such shapes. The model's own time is that of its batches
alone, already fitted to their canvas. The job's is that of `anydet.predict`, less its start.
The two take turns, and the ratio is the median over the rounds.

`memory` gives the peak of a fresh process for 1,000 and for 10,000 frames. To be quick it takes
small frames, in which a new object comes every second, and the tests' model that finds colours.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
from PIL import Image, ImageDraw

import anydet
from anydet.base.process_state import ask_for_huge_pages
from anydet.config.data import with_data_keys
from anydet.deploy.opening import open_engine
from anydet_runtime.job import keep_nothing
from anydet_runtime.predict.predictor import batch_size_of
from anydet_runtime.predict.sources import Source
from anydet_runtime.structures import Limits

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.moving import RED, SIZE, ColourEngine, drawn

RATE, START = 25, 8  # the frames of a second, and those whose time counts as the start
ROUNDS = 5


def write_video(path: Path, frames: Iterable[Image.Image], size: tuple[int, int]) -> Path:
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", RATE, options={"preset": "veryfast"})
        stream.width, stream.height = size
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_image(frame)))
        video.mux(stream.encode())
    return path


def shapes(count: int) -> Iterator[Image.Image]:
    rng = np.random.default_rng(0)
    ground = Image.fromarray(rng.integers(70, 110, (180, 640, 3), np.uint8)).resize((2560, 720))
    colours = "red", "yellow", "cyan", "white", "lime"
    for number in range(count):
        frame = ground.crop((number % 1280, 0, number % 1280 + 1280, 720))
        pen = ImageDraw.Draw(frame)
        for n, colour in enumerate(colours):
            x, y = (250 * n + 6 * number) % 1280, 40 + 125 * n
            (pen.ellipse if n % 2 else pen.rectangle)((x, y, x + 130, y + 130), colour)
        yield frame


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def model_alone(checkpoint: Path, video: Path, size: int) -> float:
    engine = open_engine(checkpoint, "auto", None, Limits())
    engine.description = with_data_keys(engine.description, {"min_size": size}, False)
    source, total = Source(video.parent, [video.name]), 0.0
    batches = list(source.read(engine.description, batch_size_of(engine, None), keep_nothing))
    for n, batch in enumerate([batches[0], *batches]):
        parts = [fitted.inputs for _, _, fitted in batch]
        inputs = {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
        total += timed(engine.predict, inputs) * (n > 0)
    return total


def measure_time(folder: Path, checkpoint: Path | None, sizes: list[int], frames: int) -> list[str]:
    if not checkpoint:
        keys = {"model": "fasterrcnn_small", "trainer.max_steps": 60, "tracking.enabled": False}
        checkpoint = anydet.train(keys | {"output_dir": folder / "run"}).best_checkpoint
    short, long = (
        write_video(folder / f"{count}.mp4", shapes(count), (1280, 720))
        for count in (START, START + frames)
    )
    results, lines = [], []

    def predict(video: Path, size: int) -> None:
        keys = {"checkpoint": checkpoint, "source": video, "lines": [[640, 0, 640, 720]]}
        output = folder / f"out{len(results)}"
        results.append(anydet.predict(keys | {"data.min_size": size, "output_dir": output}))

    for size in sizes:
        predict(short, size)
        ratios, seconds = [], []
        for _ in range(ROUNDS):
            start, whole = (timed(predict, video, size) for video in (short, long))
            seconds.append(model_alone(checkpoint, long, size) / (START + frames))
            ratios.append((whole - start) / frames / seconds[-1])
        objects = len(results[-1].objects) / (START + frames)
        lines.append(
            f"data.min_size={size}, {objects:.1f} objects a frame: {np.median(ratios):.2f} times "
            f"({min(ratios):.2f} to {max(ratios):.2f}) the model's {np.median(seconds):.3f} s"
        )
    return lines


def peak_memory(video: Path) -> tuple[int, float]:
    (model := video.with_suffix(".ckpt")).touch()
    keys = {"checkpoint": model, "source": video, "lines": [[80, 0, 80, 96]]}
    with patch("anydet.workflows.predict.open_engine", lambda *_: ColourEngine()):
        result = anydet.predict(keys | {"output_dir": video.with_suffix("")})
    # `ru_maxrss` would start from the parent's size.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("ascii"))[0]
    return result.metrics["tracks"], int(peak) / 1024


def lanes(number: int) -> Image.Image:
    return drawn(
        [((number + n * RATE) % (2 * RATE) * 4 - 20, 10 + 50 * n, 16, 16, RED) for n in (0, 1)]
    )


def measure_memory(folder: Path, counts: list[int]) -> list[str]:
    lines, peaks = [], []
    for count in counts:
        video = write_video(folder / f"{count}.mp4", map(lanes, range(count)), SIZE)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            tracks, peak = process.submit(peak_memory, video).result()
        peaks.append(peak)
        lines.append(f"{count:,} frames, {tracks:,} tracks: {peak:.0f} MB, {peak / peaks[0]:.2f}x")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("time", "memory"))
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 360], help="data.min_size")
    parser.add_argument("--frames", type=int, default=120, help="for the time")
    parser.add_argument("--lengths", type=int, nargs="+", default=[1_000, 10_000])
    options = parser.parse_args()
    ask_for_huge_pages()  # as the command does
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "memory":
            lines = measure_memory(Path(scratch), options.lengths)
        else:
            lines = measure_time(Path(scratch), options.checkpoint, options.sizes, options.frames)
    print("\n".join(lines))


if __name__ == "__main__":
    main()
