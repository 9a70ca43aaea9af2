"""The same as `anydet evaluate`. See `python evaluate.py --help`."""

import sys

from anydet.cli.main import run_command

if __name__ == "__main__":
    run_command("evaluate", sys.argv[1:])
