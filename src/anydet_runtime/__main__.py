"""Count the objects in images with an exported model, and write the tables of `anydet predict`."""

import argparse
import io
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from .engines.engine import Engine
from .engines.opening import open_export
from .errors import UserError, first_line, is_out_of_memory
from .inputs.addresses import Address, is_address
from .job import Job
from .outputs.pixel_size import PixelSize
from .predict.live import open_source
from .predict.sources import Source
from .scope import Scope
from .structures import Limits
from .terminal import lasting_output
from .tracking.lines import parse_lines


def _threshold(text: str) -> float | str:
    if text == "auto":
        return text
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} must be from 0 to 1, or auto")


def _count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 100_000):
        raise argparse.ArgumentTypeError(f"{text} must be a whole number from 1 to 100,000")
    return int(text)


def _lines(text: str) -> object:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _model(text: str) -> str:
    if is_address(text):  # it may hold a password, which a later message would repeat
        raise argparse.ArgumentTypeError("it must be a file, and a camera's address comes second")
    return text


def _source(text: str) -> str:
    if is_address(text):  # if the shell has cut it at a space, argparse would print the rest
        Address.parse(text)
    return text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    add = parser.add_argument
    add("model", type=_model, help="a model.onnx or a model.xml")
    add("source", type=_source, help="an image, a video, a folder, a quoted glob, 0 or rtsp://...")
    add("--output", required=True, metavar="DIR", help="a new or an empty folder")
    add("--score-threshold", type=_threshold, metavar="X", help="from 0 to 1, or auto")
    add("--max-detections", type=_count, metavar="N", help="the most of one image")
    add("--pixel-size", metavar="LENGTH", help="such as 0.2mm; adds sizes in that unit")
    add("--classes", nargs="+", default=(), metavar="NAME", help="the only ones to report")
    add("--track", action="store_true", help="count each object of a video once")
    add("--lines", type=_lines, metavar="[[X1,Y1,X2,Y2]]", help="count the crossings of these")
    add("--frame-stride", type=_count, default=1, metavar="N", help="read every Nth frame")
    add("--watch-seconds", type=_count, metavar="N", help="when to stop watching a camera")
    devices = "for ONNX cpu, cuda, tensorrt, migraphx, directml or coreml; else CPU, GPU or NPU"
    add("--onnx-provider", "--openvino-device", dest="device", default="auto", help=devices)
    add("--precision", choices=("fp32", "bf16", "fp16", "auto"), default="fp32")
    add("--threads", type=_count, default=0, metavar="N", help="by default, as the engine chooses")
    return parser


def _check_output(folder: Path, source: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(
            f"{folder} is in use, and nothing in it is overwritten. Choose another --output."
        )
    # Someone who works inside the folder of their photos expects their outputs there.
    if folder.is_relative_to(source) and not Path.cwd().resolve().is_relative_to(source):
        raise UserError(f"--output lies inside {source}. Choose a folder outside.")


def _show(lines: Mapping[str, object]) -> None:
    for title, text in lines.items():
        print(f"{title:<9}  {text}", flush=True)


def _note(note: str) -> None:
    print(f"Note: {note}", flush=True)


def _open(options: argparse.Namespace, limits: Limits) -> Engine:
    model = Path(options.model).expanduser()
    engine = open_export(model, options.device, options.precision, options.threads)
    engine.tighten(limits)
    return engine


def _predict(options: argparse.Namespace, source: Source, scope: Scope) -> None:
    folder = Path(options.output).expanduser()
    _check_output(folder.resolve(), Path(options.source).expanduser().resolve())
    threshold = options.score_threshold
    given = Limits(None if threshold == "auto" else threshold, options.max_detections)
    pixel_size = None if options.pixel_size is None else PixelSize.parse(options.pixel_size)
    scope.check_source(source, "pip install -r requirements-video.txt")
    engine = scope.open(partial(_open, options), given)
    job = Job(engine, source, given, threshold is not None, pixel_size, scope)
    folder.mkdir(parents=True, exist_ok=True)
    _show(job.describe())
    source.say = _note
    try:
        report = job.run(folder)
    except UserError:
        if len(source.unreadable) == len(source.names):  # the same command can follow the cure
            for empty_table in folder.iterdir():
                empty_table.unlink()
        raise
    except KeyboardInterrupt:
        print(f"Stopped. The tables in {folder} hold only the images so far.", file=sys.stderr)
        raise
    for note in report.notes:
        _note(note)
    _show(report.lines | {"Outputs": folder})


def main(arguments: list[str] | None = None) -> int | str:
    """Run the command. Returns its exit code, or the message that it fails with."""
    try:
        options = _parser().parse_args(arguments)
        scope = Scope(tuple(options.classes), options.track, parse_lines(options.lines))
        stride = options.frame_stride
        with open_source(options.source, stride, options.watch_seconds) as source:
            _predict(options, source, scope)
    except UserError as error:
        return f"Error: {error}"
    except OSError as error:
        return f"Error: {error.filename or 'A file'} cannot be used: {error.strerror or error}."
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if is_out_of_memory(error):
            return f"Error: Out of memory ({first_line(error)}). Export with a smaller batch size."
        raise
    return 0


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    with lasting_output():
        sys.exit(main())
