"""A sweep's folder, and each job of Hydra's launcher: start a worker, and record its trial."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from anydet.base.redaction import without_credentials, without_secrets
from anydet.base.settings import parse_settings
from anydet.base.signals import signals_passed_to
from anydet.config.compose import Composer
from anydet.config.hydra_errors import known_keys
from anydet.config.overrides import key_of
from anydet.console.display import Display, escape_what_cannot_be_printed
from anydet.runlog.provenance import SWEEP_RUN, provenance
from anydet.runlog.run import TrackedRun
from anydet.runlog.settings import TrackingSettings, resolve_uri
from anydet.runlog.store import open_experiment
from anydet.storage.cache import short_hash
from anydet.storage.outputs import HYDRA_FOLDER, check_output_dir, lock_folder
from anydet.sweeps.ledger import LEDGER, Ledger, Trial, opened_ledger
from anydet.sweeps.ranking import summarise_sweep
from anydet.sweeps.stopping import INTERRUPTED, TRIAL_MODULE, trials_stopped_first
from anydet.workflows.invocation import is_remote


@contextmanager
def sweep_folder(command: str, place: str | None, data_root: str | None) -> Iterator[Path]:
    """Yield the folder, locked, and end with the ranking of the trials that it then holds."""
    place = place or f"outputs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_sweep"
    with ExitStack() as held:
        if is_remote(place):
            from anydet.storage.remote_outputs import mirrored

            place = str(held.enter_context(mirrored(place, continues=True)))
        folder = Path(place).expanduser().absolute()
        began = (folder / HYDRA_FOLDER).exists() and not (folder / "config.yaml").exists()
        if not ((folder / LEDGER).exists() or began):
            check_output_dir(place, [data_root])
        held.callback(lock_folder(folder).release)
        interrupted = True
        try:
            with trials_stopped_first():
                yield folder
            interrupted = False
        finally:
            (folder / HYDRA_FOLDER / "multirun.yaml").unlink(missing_ok=True)
            if (folder / LEDGER).exists():
                summarise_sweep(folder, command, interrupted, Display())


def _in_own_process(order: dict[str, Any], parent_run: str | None) -> dict[str, Any]:
    """Return a `score` and its `metric`, or an `error`. No state, and no crash, gets out."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        command = [sys.executable, "-P", "-m", TRIAL_MODULE, str(answer)]
        environment = os.environ | {SWEEP_RUN: parent_run or ""}
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process,
            signals_passed_to([process.pid]) as received,
        ):
            # In a Windows venv the trial's parent is a launcher, so the order names this process.
            process.communicate(json.dumps(order | {"parent": os.getpid()}).encode())
        code = process.returncode
        if code == 0 or (answer.exists() and code == 1):
            return json.loads(answer.read_text(encoding="utf-8")) | {"stop": bool(received)}
    if received or code == 130:
        raise KeyboardInterrupt(INTERRUPTED)
    cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
    return {"error": f"Its process ended with {cause}.", "stop": False}


@dataclass(frozen=True)
class SweepTrial:
    """One job of Hydra's launcher."""

    command: str
    sweep: Path
    config: dict[str, Any]
    overrides: list[str]
    varied: list[str]  # the keys that name it
    shares_devices: bool  # with trials that run at the same time
    subdir: str | None = None  # the user's own `hydra.sweep.subdir`
    composer: dict[str, Any] = field(default_factory=dict)  # its `arguments`

    @property
    def settings(self) -> dict[str, str]:
        """Its overrides, as the ledger and the ranking show them."""
        pairs = ((key_of(each), each.partition("=")[2].strip("'")) for each in self.overrides)
        return {key: without_secrets(value) for key, value in pairs if key != "output_dir"}

    def _open_parent_run(self, ledger: Ledger) -> None:
        """Under the ledger's lock, so that only one worker sets up a fresh store."""
        if "tracking" in self.config and not ledger.tracking:
            tracking = parse_settings(TrackingSettings, self.config["tracking"], "tracking")
            if tracking.enabled:
                open_experiment(uri := resolve_uri(tracking.uri), tracking.experiment_name)
                tracking = replace(
                    tracking, uri=without_credentials(uri), experiment=tracking.experiment_name
                )
                parent = TrackedRun(tracking, self.sweep, provenance(self.command))
                parent.close(None)
                name = tracking.run_name and without_secrets(tracking.run_name)
                ledger.tracking = asdict(replace(tracking, run_name=name))
                ledger.run_id = parent.run_id

    def _enter_in(self, ledger: Ledger) -> str:
        """Return the trial's key in the ledger, which is a hash of its config."""
        schema = short_hash(sorted(known_keys(self.command)))
        for key, trial in ledger.trials.items():
            # Another version has other keys, and so other hashes.
            if trial.schema != schema and trial.settings == self.settings:
                return key
        config = json.dumps(self.config | {"output_dir": None}, sort_keys=True)
        key, number = short_hash(without_credentials(config)), str(len(ledger.trials))
        name = " ".join(f"{k}={v}" for k, v in self.settings.items() if k in self.varied)
        folder = self.subdir or number
        if folder in (trial.folder for trial in ledger.trials.values()):
            folder = f"{folder}_{number}"
        new = Trial(folder, name or f"trial {number}", self.settings, schema=schema)
        ledger.trials.setdefault(key, new)
        return key

    def _record_failure(self, config: dict[str, Any], error: str, parent_run: str) -> None:
        """The trial may have failed before it had a run, or been killed before it could end it."""
        tracking = parse_settings(TrackingSettings, config["tracking"], "tracking")
        tags = provenance(self.command) | {"mlflow.parentRunId": parent_run}
        run = TrackedRun(tracking, Path(config["output_dir"]), tags, patient=True)
        if not Path(config["output_dir"], "config.yaml").exists():
            run.log_tags({"overrides": self.settings})
        run.log_tags({"error": error})
        run.close("FAILED")

    def _work(self, key: str, trial: Trial, parent_run: str | None) -> dict[str, Any]:
        config: dict[str, Any] = self.config | {"output_dir": str(self.sweep / trial.folder)}
        if "tracking" in config:
            config["tracking"] = config["tracking"] | {"run_name": trial.name}
        if "resume" in config:
            config["resume"] = "auto"
        else:
            shutil.rmtree(config["output_dir"], ignore_errors=True)  # an earlier attempt's
        order = {
            "command": self.command,
            "config": config,
            "overrides": self.overrides,
            "sweep": str(self.sweep),
            "key": key,
            "shares_devices": self.shares_devices,
            "composer": self.composer,
        }
        answer = _in_own_process(order, parent_run)
        if "error" in answer and parent_run:
            self._record_failure(config, answer["error"], parent_run)
        return answer

    def run(self) -> float:
        """Return the objective. A failed trial counts as 0, which steers a search away from it."""
        escape_what_cannot_be_printed()  # this may be a launcher's process
        with opened_ledger(self.sweep) as ledger:
            self._open_parent_run(ledger)
            key = self._enter_in(ledger)
        with FileLock(self.sweep / f".{key}.lock"):  # a search may propose the same values twice
            with opened_ledger(self.sweep) as ledger:
                trial = ledger.trials[key]
                if trial.status != "finished":
                    trial.status, trial.error = "unfinished", None
            if trial.status == "finished":
                Display().say(f"\nTrial {trial.folder} has finished before: {trial.name}")
                return trial.score or 0.0
            Display().say(f"\nTrial {trial.folder}: {trial.name}")
            answer = self._work(key, trial, ledger.run_id)
            stop = answer.pop("stop")
            with opened_ledger(self.sweep) as ledger:
                status: Any = "failed" if "error" in answer else "finished"
                ledger.trials[key] = replace(ledger.trials[key], status=status, **answer)
        if stop:
            raise KeyboardInterrupt(INTERRUPTED)
        return answer.get("score") or 0.0


def run_trial(
    composer: Composer, folder: Path, overrides: Sequence[str], config: dict[str, Any], hydra: Any
) -> float:
    """Run one job. `overrides` are the whole sweep's, and `hydra` is Hydra's part of its config."""
    # It repeats the command line, which may hold credentials.
    (folder / HYDRA_FOLDER / "multirun.yaml").unlink(missing_ok=True)
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    varied = [override.key_or_group for override in parsed if override.is_sweep_override()]
    varied += map(key_of, hydra.sweeper.get("params") or ())
    subdir = str(hydra.sweep.subdir)
    named = subdir != str(hydra.job.num) and (folder / subdir).resolve().parent.is_relative_to(
        folder.resolve()
    )
    shares_devices = "joblib" in hydra.launcher._target_
    # Reading them resolves them, which would put a variable's secret among the stored overrides.
    written: Any = OmegaConf.to_container(hydra.overrides.task)
    own = [x if "${oc.env:" in x else hydra.overrides.task[n] for n, x in enumerate(written)]
    trial = composer.command, folder, config, own, varied, shares_devices
    return SweepTrial(*trial, subdir if named else None, composer.arguments()).run()
