"""Starting the process that has the simulated XPU."""

import json
import os
import subprocess
import sys

from support.cli import REPOSITORY


def simulate(commands, folder, tracking_uri):
    """Runs every command in one process. Returns their outcomes, their folder and their output."""
    (folder / "commands.json").write_text(json.dumps(commands), encoding="utf-8")
    path = os.pathsep.join(str(REPOSITORY / name) for name in ("src", "tests"))
    variables = {"PYTHONPATH": path, "MLFLOW_TRACKING_URI": tracking_uri}
    done = subprocess.run(
        [sys.executable, "-m", "support.simulated_xpu", "commands.json"],
        cwd=folder,
        env=os.environ | variables | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-4000:]
    outcomes = json.loads((folder / "commands.json").read_text(encoding="utf-8"))
    return outcomes, folder, done.stdout + done.stderr
