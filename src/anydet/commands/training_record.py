"""What a training prints, writes and logs."""

from pathlib import Path
from typing import Any, Self

from rich.console import Console

from anydet.commands.console import describe_classes, print_fields, print_notes, print_scores
from anydet.commands.jobs import run_tags
from anydet.commands.outputs import write_config, write_json
from anydet.commands.preparation import Prepared
from anydet.tracking.callbacks import ProgressPictures, RunLogger
from anydet.tracking.model_folder import save_mlflow_model
from anydet.tracking.provenance import in_sweep
from anydet.tracking.run import TrackedRun
from anydet.tracking.store import how_to_open


def describe_run(run: Prepared) -> dict[str, object]:
    job, splits = run.job, run.dataset.splits
    parameters = sum(parameter.numel() for parameter in run.learner.model.parameters())
    images = ", ".join(f"{len(index):,} {split}" for split, index in splits.items())
    return {
        "Device": run.hardware.describe(),
        "Precision": job.precision,
        "Model": f"{job.model.architecture}, {job.model.backbone.name}, "
        f"{parameters / 1e6:.1f}M parameters",
        "Classes": describe_classes(run.classes.names),
        "Images": f"{images}{' (held out)' * run.dataset.held_out}; {run.dataset.format}",
    }


def print_header(console: Console, run: Prepared) -> None:
    job, timeline = run.job, run.learner.recipe.timeline
    schedule = (
        f"{timeline.steps:,} steps ({timeline.epochs_at(timeline.steps):.1f} epochs) of "
        f"{timeline.global_batch} images, {job.optimizer.kind} at {job.optimizer.lr:.2g}, "
        f"{job.schedule.kind}"
    )
    print_fields(console, describe_run(run) | {"Schedule": schedule})
    print_notes(console, run.notes)


class TrainingRecord:
    """A context: leaving it ends the MLflow run."""

    def __init__(self, run: Prepared, folder: Path) -> None:
        self.run, self.folder, job = run, folder, run.job
        tags, run_id = (
            run_tags("train", run.dataset, run.hardware),
            run.resumed.run_id if run.resumed else None,
        )
        self.tracked = tracked = TrackedRun(job.tracking, folder, tags, run_id, patient=in_sweep())
        self.logger = RunLogger(tracked, run.hardware)
        self.callbacks = [ProgressPictures(run.learner, tracked, folder / "progress")] * job.report

    def __enter__(self) -> Self:
        try:
            config = self.run.job.as_config() | {"output_dir": str(self.folder)}
            self.tracked.log_params(config)
            self.tracked.log_artifact(write_config(self.folder, config))
            self.tracked.log_artifact(
                write_json(self.folder / "audit.json", self.run.dataset.report())
            )
        except BaseException:
            self.tracked.close("FAILED")
            raise
        return self

    def __exit__(self, *error: Any) -> None:
        for pictures in self.callbacks:
            pictures.finish()
        self.tracked.__exit__(*error)

    def finish(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Return the content of metrics.json."""
        run, folder, tracked = self.run, self.folder, self.tracked
        write_json(folder / "metrics.json", metrics)  # first, so that no report can cost a result
        if run.job.report and run.learner.evaluator.outputs:
            metrics = metrics | run.learner.evaluator.write_report(folder / "report")
            tracked.log_artifact(folder / "report")
        totals = {
            k: v for k, v in metrics.items() if k.startswith(("best/", "report/", "train/steps"))
        }
        tracked.log_metrics(totals, metrics["train/steps"])
        tracked.log_artifact(write_json(folder / "metrics.json", metrics))
        if run.job.log_model:
            best = folder / "checkpoints" / "best.ckpt"
            tracked.log_artifact(
                save_mlflow_model(best, run.job.task, run.classes, folder / "model")
            )
        return metrics

    def print_summary(self, console: Console, metrics: dict[str, Any]) -> None:
        learner = self.run.learner
        print_scores(console, learner.scores, "val")
        print_notes(console, learner.evaluator.remarks() if learner.evaluator.outputs else [])
        fields = {
            "Speed": f"{metrics['train/images_per_second']:.2f} images per second",
            "Outputs": self.folder,
            "Best": f"{self.folder / 'checkpoints' / 'best.ckpt'} (step {metrics['best/step']})",
        }
        if self.run.job.log_model:
            fields["Model"] = f"runs:/{self.tracked.run_id}/model"
        print_fields(console, fields | {"MLflow": how_to_open(self.tracked.uri)})
