"""A check of sweeps that every system must pass."""

from pathlib import Path

import psutil

from support.cli import Run
from support.servers import wait_until


def assert_a_trial_stops_with_its_sweep(cli, arguments):
    """`arguments` start a sweep whose first trial neither ends nor saves by itself."""
    process, sweep = cli.start("train", arguments)
    trial = Run(Path(sweep.folder, "0"))
    journal = trial.folder / ".tracking/events.jsonl"

    def trains():
        assert process.poll() is None, process.stdout.read()
        return journal.exists() and b'"train/loss"' in journal.read_bytes()

    wait_until(trains, seconds=900, pause=0.5)
    family = psutil.Process(process.pid).children(recursive=True)
    try:
        assert not trial.path().exists()
        process.kill()
        text = process.communicate(timeout=120)[0]  # until every process has let go of the pipe
    finally:
        for member in filter(psutil.Process.is_running, family):
            member.kill()
    assert f"saved at step {trial.checkpoint()['global_step']}" in text, text
    assert cli.tracked(trial).info.status == "KILLED"
