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
from anydet.commands.jobs import Job, open_destinations
from anydet.commands.outputs import write_config, write_json
from anydet.data.dataset import Dataset
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluators import Evaluator
from anydet.hardware.selection import Hardware
from anydet.tracking.provenance import provenance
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
        self._folder = open_destinations(self.job, "evaluate")
        hardware = device if isinstance(device, Hardware) else None
        self._tags = provenance("evaluate", hardware)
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
        folder = self._folder
        config = self.config | {"output_dir": str(folder)}
        with TrackedRun(self.job.tracking, folder.name, self._tags) as tracked:
            tracked.log_hyperparams(config)
            tracked.log_metrics(scores)
            tracked.log_file(write_config(folder, config))
            tracked.log_file(write_json(folder / "metrics.json", scores))
            if not config["predictions"]:
                write_json(folder / "predictions.json", evaluator.predictions(), indent=None)
            if evaluator.outputs:
                evaluator.write_report(folder / "report")
                tracked.log_folder(folder / "report")
        print_scores(console := make_console(), scores, self.split)
        print_notes(console, evaluator.remarks())
        print_fields(console, {"Outputs": folder, "MLflow": how_to_open(tracked.uri)})
