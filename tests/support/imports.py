"""Which modules a command imports."""

import subprocess
import sys

_MAIN = """
import atexit, sys
atexit.register(lambda: print("imported:", *sys.modules))
from anydet.cli.main import main
main()
"""


def run_listing_imports(folder, *arguments):
    """The finished process of `anydet *arguments`, and the names of the modules that it loaded."""
    command = [sys.executable, "-c", _MAIN, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    return done, set(done.stdout.rpartition("imported:")[2].split())
