"""What an evaluation prints, writes and logs."""

from dataclasses import dataclass
from typing import Any

from anydet.commands.console import (
    describe_classes,
    make_console,
    print_fields,
    print_notes,
    print_scores,
)
from anydet.commands.jobs import Job, check_store, run_tags
from anydet.commands.outputs import create_output_dir, write_json
from anydet.data.dataset import Dataset
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.hardware.selection import Hardware
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import how_to_open


@dataclass
class EvaluationRecord:
    job: Job
    config: dict[str, Any]
    dataset: Dataset
    split: str
    trained_in: str | None = None  # the MLflow run

    def begin(self, scored: object, device: Hardware | str | None = None) -> None:
        check_store(self.job.tracking)
        self._folder = create_output_dir(self.config, "evaluate")
        hardware = device if isinstance(device, Hardware) else None
        self._tags = run_tags("evaluate", self.dataset, hardware)
        if self.trained_in:
            self._tags["training_run"] = self.trained_in
        index, header = self.dataset.splits[self.split], {"Scoring": scored}
        if hardware:
            header |= {"Device": hardware.describe(), "Precision": hardware.precision}
        elif isinstance(device, str):
            header["Device"] = self._tags["device"] = device
        header["Classes"] = describe_classes(index.classes.names)
        header["Images"] = f"{len(index):,} {self.split}{' (held out)' * self.dataset.held_out}"
        print_fields(console := make_console(), header)
        print_notes(console, [*(hardware.notices if hardware else []), *self.dataset.findings])

    def finish(self, evaluator: Evaluator, scores: Scores) -> None:
        folder, job = self._folder, self.job
        with TrackedRun(job.tracking, folder, self._tags, patient=True) as tracked:
            tracked.log_params(self.config | {"output_dir": str(folder)})
            tracked.log_artifact(folder / "config.yaml")
            tracked.log_artifact(write_json(folder / "audit.json", self.dataset.report()))
            write_json(folder / "metrics.json", metrics := scores)
            if not self.config["predictions"]:
                write_json(folder / "predictions.json", evaluator.predictions(), indent=None)
            if job.report and evaluator.outputs:
                metrics = scores | evaluator.write_report(folder / "report")
                tracked.log_artifact(folder / "report")
            tracked.log_metrics(metrics)
            tracked.log_artifact(write_json(folder / "metrics.json", metrics))
        print_scores(console := make_console(), scores, self.split)
        print_notes(console, evaluator.remarks())
        print_fields(console, {"Outputs": folder, "MLflow": how_to_open(tracked.uri)})
