"""The end of a training: its final scores, its report, its logged model, and its summary."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anydet.config.schema import TrainJob
from anydet.data.dataset import Dataset
from anydet.display import Display
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.names import metric_safe
from anydet.evaluation.thresholds import OperatingPoint, precision_and_recall
from anydet.reports.curves import write_curves
from anydet.results import TrainResult
from anydet.storage.outputs import write_json
from anydet.tracking.model_folder import save_mlflow_model
from anydet.tracking.tracker import Tracker
from anydet.training.callbacks.best import BestCheckpoint
from anydet.training.history import History
from anydet.workflows.scoring import log_class_scores, model_figures, show_scores


def _under(prefix: str, scores: Scores) -> Scores:
    return {f"{prefix}/{name}": value for name, value in scores.items()}


def _at_thresholds(point: OperatingPoint, names: tuple[str, ...]) -> Scores:
    """Precision and recall, overall and by class, and each class's threshold."""
    figures = "precision", "recall"
    scores = dict(zip(figures, precision_and_recall(*point.by_class.sum(0).tolist()), strict=True))
    classes = metric_safe(names), point.by_class.tolist(), point.thresholds.tolist()
    for name, counts, threshold in zip(*classes, strict=True):
        precision, recall = precision_and_recall(*counts)
        scores |= {f"class_precision/{name}": precision, f"class_recall/{name}": recall}
        scores[f"class_threshold/{name}"] = threshold if counts[0] + counts[2] else None
    return scores


@dataclass
class Closing:
    """What the first rank does once the last step is validated."""

    job: TrainJob
    dataset: Dataset
    best: BestCheckpoint
    folder: Path
    tracker: Tracker
    display: Display

    def write(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Show and store the scores. Returns the content of metrics.json."""
        job, folder, tracker = self.job, self.folder, self.tracker
        evaluator, step = self.best.module.evaluator, metrics["train/steps"]
        write_json(folder / "metrics.json", metrics)  # first, so that nothing can cost a result
        final: Scores = {}
        if evaluator.outputs:
            final = self._final_scores(step, metrics["best/step"])
            if job.report:
                final |= job.task.write_report(evaluator, folder / "report")
                tracker.log_artifact(folder / "report")
        metrics = metrics | final
        curves = write_curves(folder, History(folder).read(), metrics["best/step"], job.report)
        totals = {k: v for k, v in metrics.items() if k.startswith(("best/", "train/steps"))}
        tracker.log_metrics(totals | final, step)
        for file in (*curves, write_json(folder / "metrics.json", metrics)):
            tracker.log_artifact(file)
        self._log_model(metrics)
        return metrics

    def _final_scores(self, last_step: int, best_step: int) -> Scores:
        """Leaves the evaluator with the best checkpoint's outputs, if they are at hand."""
        module, evaluator = self.best.module, self.best.module.evaluator
        final, validated = _under("val", evaluator.intervals()), module.scores
        if best_step != last_step:
            if not (best := self.best.validation()):
                self.display.say(f"\nThe last checkpoint: the outputs of step {best_step} are gone")
                show_scores(self.display, validated | final, "val", evaluator, self.dataset)
                return final
            validated, evaluator.outputs = best
        bounds = final if best_step == last_step else _under("val", evaluator.intervals())
        scores = {name.removeprefix("val/"): value for name, value in (validated | bounds).items()}
        if point := evaluator.operating_point():
            scores |= _at_thresholds(point, evaluator.index.classes.names)
        self.display.say(f"\nThe best checkpoint, of step {best_step}")
        show_scores(self.display, scores, "val", evaluator, self.dataset)
        log_class_scores(self.tracker, scores, evaluator)
        overall = {k: v for k, v in scores.items() if "class_" not in k or "class_threshold" in k}
        return final | _under("best", overall)

    def _log_model(self, metrics: dict[str, Any]) -> None:
        job, module, servable = self.job, self.best.module, None
        if job.log_model:
            classes, servable = module.template.classes, self.folder / "model"
            save_mlflow_model(self.best.path, job.task, classes, servable, job.model.architecture)
            self.tracker.log_artifact(servable)
        best = {k.removeprefix("best/"): v for k, v in metrics.items() if k.startswith("best/")}
        step = best.pop("step")
        if self.best.path.exists():  # a resumed run's may have been moved away
            figures = model_figures(best, module.milliseconds_per_image)
            self.tracker.log_model(self.best.path, figures, step, servable=servable)

    def summarise(self, result: TrainResult) -> None:
        """The run's last lines."""
        fields = {
            "Speed": f"{result.metrics['train/images_per_second']:.2f} images per second",
            "Outputs": result.output_dir,
            "Best": f"{result.best_checkpoint} (step {result.metrics['best/step']})",
        }
        if self.job.log_model:
            logged = f"runs:/{result.run_id}/model"
            fields["Model"] = logged if result.run_id else result.output_dir / "model"
        self.display.fields(fields | self.tracker.summary)
