"""The first release's entry points, which its installed `anydet` script and `train.py` import."""

from anydet.cli.main import main, run_command

__all__ = ["main", "run_command"]
