"""One trial of a sweep, as the launcher's worker sees it. The work goes to a process of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from anydet.commands.console import escape_what_cannot_be_printed
from anydet.commands.sweep_book import Book, Trial, opened_book
from anydet.data.cache import short_hash
from anydet.redaction import without_credentials
from anydet.settings import parse_settings
from anydet.signals import signals_passed_to
from anydet.tracking.provenance import SWEEP_RUN, provenance
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import TrackingSettings, open_experiment, resolve_uri


def _in_own_process(order: dict[str, Any], parent_run: str | None) -> dict[str, Any]:
    """Return a `score` and its `metric`, or an `error`. No state, and no crash, gets out."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        command = [sys.executable, "-P", "-m", "anydet.commands.trial", str(answer)]
        environment = os.environ | {SWEEP_RUN: parent_run or ""}
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process,
            signals_passed_to([process.pid]) as received,
        ):
            # In a Windows venv the trial's parent is a launcher, so the order names this process.
            process.communicate(json.dumps(order | {"sweep": os.getpid()}).encode())
        code = process.returncode
        if code == 0 or (answer.exists() and code == 1):
            return json.loads(answer.read_text(encoding="utf-8")) | {"stop": bool(received)}
    if received or code == 130:
        raise KeyboardInterrupt("Interrupted. The same command goes on with this sweep.")
    cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
    return {"error": f"Its process ended with {cause}.", "stop": False}


@dataclass(frozen=True)
class SweepTrial:
    command: str
    sweep: Path
    config: dict[str, Any]
    settings: dict[str, str]  # its overrides
    varied: list[str]
    shares_devices: bool  # with trials that run at the same time

    def _open_parent_run(self, book: Book) -> None:
        """Under the book's lock, so that only one worker sets up a fresh store."""
        if "tracking" in self.config and not book.tracking:
            tracking = parse_settings(TrackingSettings, self.config["tracking"], "tracking")
            open_experiment(uri := resolve_uri(tracking.uri), tracking.experiment)
            tracking = replace(tracking, uri=without_credentials(uri))
            parent = TrackedRun(tracking, self.sweep, provenance(self.command))
            parent.close(None)
            book.tracking, book.run_id = asdict(tracking), parent.run_id

    def _record_failure(self, config: dict[str, Any], error: str, parent_run: str | None) -> None:
        """The trial may have failed before it had a run, or been killed before it could end it."""
        tracking = parse_settings(TrackingSettings, config["tracking"], "tracking")
        tags = provenance(self.command) | {"mlflow.parentRunId": parent_run or ""}
        run = TrackedRun(tracking, Path(config["output_dir"]), tags, patient=True)
        if not Path(config["output_dir"], "config.yaml").exists():
            run.log_tags({"overrides": self.settings})
        run.log_tags({"error": error})
        run.close("FAILED")

    def _work(self, trial: Trial, parent_run: str | None) -> dict[str, Any]:
        config: dict[str, Any] = self.config | {"output_dir": str(self.sweep / trial.folder)}
        if "tracking" in config:
            config["tracking"] = config["tracking"] | {"run_name": trial.name}
        if "resume" in config:
            config["resume"] = "auto"
        else:
            shutil.rmtree(config["output_dir"], ignore_errors=True)  # an earlier attempt's
        order = {"command": self.command, "config": config, "shares_devices": self.shares_devices}
        answer = _in_own_process(order, parent_run)
        if "error" in answer and "tracking" in config:
            self._record_failure(config, answer["error"], parent_run)
        return answer

    def run(self) -> float:
        """Return the objective. A failed trial counts as 0, which steers a search away from it."""
        escape_what_cannot_be_printed()  # this may be a launcher's process
        key = short_hash(
            without_credentials(json.dumps(self.config | {"output_dir": None}, sort_keys=True))
        )
        name = " ".join(f"{k}={v}" for k, v in self.settings.items() if k in self.varied)
        with opened_book(self.sweep) as book:
            self._open_parent_run(book)
            number = str(len(book.trials))
            book.trials.setdefault(key, Trial(number, name or f"trial {number}", self.settings))
        with FileLock(self.sweep / f".{key}.lock"):  # a search may propose the same values twice
            with opened_book(self.sweep) as book:
                trial = book.trials[key]
                if skipped := trial.status == "finished":
                    print(f"\nTrial {trial.folder} has finished before: {trial.name}", flush=True)
                else:
                    trial.status, trial.error = "unfinished", None
            if skipped:
                return trial.score or 0.0
            print(f"\nTrial {trial.folder}: {trial.name}", flush=True)
            answer = self._work(trial, book.run_id)
            stop = answer.pop("stop")
            with opened_book(self.sweep) as book:
                status: Any = "failed" if "error" in answer else "finished"
                book.trials[key] = replace(trial, status=status, **answer)
        if stop:
            raise KeyboardInterrupt("Interrupted. The same command goes on with this sweep.")
        return answer.get("score") or 0.0
