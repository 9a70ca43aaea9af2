"""Measure anydet beside its peers, and print a table.

python benchmarks/compare.py DATA results

Each finished part is kept in the folder `results`, so the same command goes on after a stop.
Delete a part's file to measure it again.

`--detectron2 ENVIRONMENT/bin/python` adds a second peer. This makes its environment:

    micromamba create -p ENVIRONMENT -c conda-forge "detectron2=*=cpu*"
"""

import argparse
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from table.detectors import LARGE, NAMES, SMALL, trained_weights
from table.memory import memory_row
from table.rows import Row, as_markdown, kept
from table.steps import step_rows
from table.throughput import bare_step_row, classifier_row, compile_row
from table.time_to_ap import JOBS, time_to_ap_row
from table.validation import validation_rows

from anydet.base.process_state import ask_for_huge_pages
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware

Part = tuple[str, Hardware, Callable[[], Row | list[Row]]]

_COMPILED = {
    "maskrcnn_small": "potholes",
    "retinanet_small": "potholes",
    "classifier": "hand_signs",
}


def _step_parts(options: argparse.Namespace, cpu: Hardware) -> Iterator[Part]:
    coco, best = options.data / "coco", select_hardware(HardwareRequest("auto", "bf16"))
    settings = [(cpu, SMALL), (cpu, LARGE)]
    if cpu.backend.runs_natively("bf16", 0):
        settings += [(select_hardware(HardwareRequest("cpu", "bf16")), c) for c in (SMALL, LARGE)]
    if best.device.type in ("cuda", "xpu"):
        settings.append((best, LARGE))

    def measure(model: str, hardware: Hardware, canvas: tuple[int, int]) -> list[Row]:
        is_usual = (hardware, canvas) == (cpu, SMALL) and model != "keypointrcnn"
        second_peer = options.detectron2 if is_usual else None
        rounds = options.rounds if hardware.device.type == "cpu" else 10 * options.rounds
        weights = trained_weights(model, coco, options.results)
        return step_rows(model, coco, weights, canvas, hardware, rounds, second_peer)

    for hardware, canvas in settings:
        for model in NAMES:
            name = f"step-{canvas[0]}-{model}-{hardware.backend.name}-{hardware.precision}"
            yield name, hardware, partial(measure, model, hardware, canvas)


def _parts(options: argparse.Namespace) -> Iterator[Part]:
    data, rounds, coco = options.data, options.rounds, options.data / "coco"
    cpu = select_hardware(HardwareRequest("cpu", "fp32"))
    weights = partial(trained_weights, root=coco, folder=options.results)
    yield from _step_parts(options, cpu)
    for model in NAMES:
        yield f"memory-{model}", cpu, lambda m=model: memory_row(m, coco, weights(m), rounds)
    yield "validation", cpu, lambda: validation_rows(coco, weights("maskrcnn"), rounds)
    at_once = min(2, torch.get_num_threads())
    for name in JOBS:
        yield (
            f"ap-{name}",
            cpu,
            partial(time_to_ap_row, name, data / name, options.results, options.seeds, at_once),
        )
    yield "classifier", cpu, partial(classifier_row, data / "hand_signs", rounds)
    yield "bare-step", cpu, partial(bare_step_row, data / "potholes", rounds)
    for model, name in _COMPILED.items():
        yield f"compile-{model}", cpu, partial(compile_row, model, data / name, rounds)


def _measured(hardware: Hardware, measure: Callable[[], Row | list[Row]]) -> dict:
    rows = measure()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "torchvision", "timm"))
    setting = f"{hardware.describe()}, Python {platform.python_version()}, {libraries}"
    return {
        "setting": setting,
        "rows": [asdict(r) for r in (rows if isinstance(rows, list) else [rows])],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("results", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the starts of parts' names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3, help="of the times to AP")
    parser.add_argument("--detectron2", type=Path, help="a Python that has it installed")
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    ask_for_huge_pages()
    results = []
    for name, hardware, measure in _parts(options):
        if name.startswith(tuple(options.only)):
            print(name, file=sys.stderr, flush=True)
            path = options.results / f"{name}.json"
            results.append(kept(path, partial(_measured, hardware, measure)))
    print(*dict.fromkeys(result["setting"] for result in results), sep="\n", end="\n\n")
    print(as_markdown([Row(**row) for result in results for row in result["rows"]]))


if __name__ == "__main__":
    main()
