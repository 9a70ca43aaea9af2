"""The `anydet` command. It imports nothing heavy until a config has composed."""

import re
import sys
from collections.abc import Sequence

from anydet.base.version import __version__
from anydet.cli.mistakes import mistakes_reported
from anydet_runtime.errors import suggestion

_COMMANDS = {
    "train": "train a detector or a classifier",
    "evaluate": "score a checkpoint, an export or a COCO results file",
    "predict": "run a checkpoint or an export on images, videos and cameras",
    "compare": "tell whether one model is better than another",
    "review": "rank the labels that are most likely wrong",
    "export": "convert a checkpoint to ONNX or OpenVINO, and check the result",
    "inspect": "audit a dataset, and draw it",
    "label": "give boxes masks, or choose the photos to label first",
    "doctor": "list the hardware, and check that it can do a whole training job",
    "benchmark": "measure training speed and memory on this hardware",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:<11}{summary}" for name, summary in _COMMANDS.items())
    return (
        f"usage: anydet COMMAND [key=value ...]\n\n{commands}\n\n"
        "anydet COMMAND --help lists a command's keys."
    )


def run_command(name: str, arguments: Sequence[str]) -> None:
    """Run a command as if `arguments` had followed it on the command line."""
    from anydet.base.process_state import ask_for_huge_pages
    from anydet.base.signals import stops_as_interrupts
    from anydet.cli.hydra_app import run_arguments
    from anydet.console.display import escape_what_cannot_be_printed
    from anydet_runtime.terminal import lasting_output

    ask_for_huge_pages()
    escape_what_cannot_be_printed()
    with lasting_output(), mistakes_reported(), stops_as_interrupts():
        run_arguments(name, arguments)


def main() -> None:
    """The entry point of `anydet` and of `python -m anydet`."""
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
    elif name == "--version":
        print(__version__)
    elif name in _COMMANDS:
        run_command(name, arguments)
    else:
        name = re.split("=|://", name)[0]  # what follows may hold a password
        sys.exit(f"Error: {name} is not a command.{suggestion(name, _COMMANDS)}\n\n{_usage()}")
