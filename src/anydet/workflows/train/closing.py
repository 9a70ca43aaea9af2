"""The end of a training: its final scores, its report, its logged model, and its summary."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from anydet.batches.loading.loaders import Loaders
from anydet.config.schema import TrainJob
from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.datasets.splits.kinship import Kinship
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.names import metric_safe
from anydet.evaluation.thresholds import OperatingPoint, precision_and_recall
from anydet.hardware.selection import Hardware
from anydet.reports.curves import write_curves
from anydet.results import TrainResult
from anydet.runlog.model_folder import save_mlflow_model
from anydet.runlog.tracker import Tracker
from anydet.storage.outputs import write_json
from anydet.training.callbacks.best import BestCheckpoint
from anydet.training.history import History
from anydet.training.validation import ValidationModule
from anydet.weights.checkpoints import load_checkpoint
from anydet.workflows.scoring import (
    log_class_scores,
    model_figures,
    overall_scores,
    show_scores,
    under,
    validate,
)
from anydet_runtime.counting import CountRule


def _precision_and_recall(outcome: np.ndarray | None, names: tuple[str, ...]) -> Scores:
    """Overall and by class, from the hits, false detections and missed objects [K, 3]."""
    if outcome is None:
        return {}
    scores = Scores()
    scores["precision"], scores["recall"] = precision_and_recall(*outcome.sum(0).tolist())
    for name, counts in zip(metric_safe(names), outcome.tolist(), strict=True):
        precision, recall = precision_and_recall(*counts)
        scores |= {f"class_precision/{name}": precision, f"class_recall/{name}": recall}
    return scores


def _thresholds(point: OperatingPoint, names: tuple[str, ...]) -> Scores:
    """The threshold of each class that has objects, and the images that it rests on."""
    scores, has_objects = Scores(), point.by_class[:, 0] + point.by_class[:, 2] > 0
    figures = {"threshold": point.thresholds, "threshold_images": point.threshold_images}
    for figure, values in figures.items():
        for n, name in enumerate(metric_safe(names)):
            scores[f"class_{figure}/{name}"] = values[n].item() if has_objects[n] else None
    return scores


@dataclass
class Closing:
    """What follows the last step's validation. Only the first rank writes."""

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
        evaluator.kinship, names = self.dataset.kinship("val"), evaluator.index.classes.names
        final, validated = under("val", evaluator.intervals()), module.scores
        if best_step != last_step:
            if not (best := self.best.validation()):
                self.display.say(f"\nThe last checkpoint: the outputs of step {best_step} are gone")
                show_scores(self.display, validated | final, "val", evaluator, self.dataset)
                return final
            validated, evaluator.outputs = best
        bounds = final if best_step == last_step else under("val", evaluator.intervals())
        scores = {name.removeprefix("val/"): value for name, value in (validated | bounds).items()}
        if point := evaluator.operating_point():
            scores |= _precision_and_recall(evaluator.outcome(), names) | _thresholds(point, names)
            scores |= {"count_bias": point.record.bias, "count_error": point.record.error_per_image}
        self.display.say(f"\nThe best checkpoint, of step {best_step}")
        show_scores(self.display, scores, "val", evaluator, self.dataset, chose_model=True)
        if point:
            self.display.say(f"It {point.record.describe()}.\n")
        log_class_scores(self.tracker, scores, evaluator)
        thresholds = {k: v for k, v in scores.items() if k.startswith("class_threshold/")}
        return final | overall_scores(scores) | under("best", thresholds)

    def _test_images(self) -> Kinship | None:
        """The labelled test split, without the images that it shares with the validation split."""
        dataset = self.dataset
        if not dataset.splits.get("test"):
            return None
        images = dataset.kinship("test")
        images = images.select(np.flatnonzero(~dataset.record().sides(images)[1]))
        return (
            images if (images.index.labels < len(dataset.splits["train"].classes)).any() else None
        )

    def with_test_scores(
        self, metrics: dict[str, Any], loaders: Loaders, hardware: Hardware
    ) -> dict[str, Any]:
        """`metrics` with the best checkpoint's scores on a labelled test split. All ranks call it.

        It comes after `write`, so that nothing here can cost another result.
        """
        job, path, ranks = self.job, self.best.path, self.best.module.ranks
        if not (self.best.module.scores and (images := self._test_images())):
            return metrics
        best = ranks.on_rank_zero(lambda: load_checkpoint(path) if path.exists() else None)
        if not best:
            return metrics
        test = images.index
        evaluator = job.task.evaluator(test, best.model.limits.max_detections, job.scorer)
        evaluator.kinship, model = images, best.build_model(job.fixed_shapes)
        module = ValidationModule(model, evaluator, ranks, job.data, "test")
        tested = validate(module, loaders, hardware, job.trainer, self.display, self.folder)
        if ranks.rank != 0 or not evaluator.outputs:
            return metrics
        scores = {k.removeprefix("test/"): v for k, v in tested.items()} | evaluator.intervals()
        if best.thresholds:
            ious = best.counting.same_object_ious if best.counting else ()
            outcome = evaluator.outcome(CountRule(best.thresholds, ious))
            scores |= _precision_and_recall(outcome, test.classes.names)
        self.display.say(f"The best checkpoint on {len(test):,} test images, which chose nothing")
        show_scores(self.display, scores, "test", evaluator, self.dataset)
        self.tracker.log_metrics(under("test", scores), metrics["train/steps"])
        figures = model_figures(scores, 0, "test")
        self.tracker.log_model(path, figures, metrics["best/step"], split="test")
        metrics = metrics | under("test", scores)
        self.tracker.log_artifact(write_json(self.folder / "metrics.json", metrics))
        return metrics

    def _log_model(self, metrics: dict[str, Any]) -> None:
        job, module, servable = self.job, self.best.module, None
        if job.log_model:
            classes, servable = module.template.classes, self.folder / "model"
            save_mlflow_model(self.best.path, job.task, classes, servable, job.model)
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
