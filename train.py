"""The same as `anydet train`. See `python train.py --help`."""

import sys

from anydet.cli.main import run_command

if __name__ == "__main__":
    run_command("train", sys.argv[1:])
