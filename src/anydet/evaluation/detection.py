"""Scoring a detector, and explaining its score."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from anydet.data.index import Index
from anydet.data.plans import PADDING_ROW
from anydet.evaluation import detection_report
from anydet.evaluation.coco_results import Result, at_original_size, image_results, with_user_ids
from anydet.evaluation.coco_scores import Scorer, Scores, run_scorer, summarise
from anydet.evaluation.confusion import write_confusion
from anydet.evaluation.error_analysis import Analysis, analyse
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.report_files import write_csv
from anydet.evaluation.side_by_side import detection_sheet
from anydet.structures import DetectionBatch, Detections


class DetectionEvaluator(Evaluator):
    sample_size = 4

    def __init__(
        self, index: Index, masks: bool, limit: int, scorer: Scorer, has_images: bool = True
    ) -> None:
        super().__init__(index)
        self.has_images = has_images
        self.kinds = ["bbox", "segm"] if masks and index.has_mask.any() else ["bbox"]
        self.headline = f"{self.kinds[-1]}/AP"
        self.limit, self.scorer = limit, scorer

    def add(self, batch: DetectionBatch, output: Detections) -> None:
        output = Detections(*(field.cpu() for field in output if field is not None))
        for n, (row, size) in enumerate(
            zip(batch.rows.tolist(), batch.sizes.tolist(), strict=True)
        ):
            if row != PADDING_ROW:
                found, original = output.of_image(n), self.index.size(row)
                results = image_results(at_original_size(found, size, original), original)
                self.outputs[row] = [{"image_id": row + 1, **result} for result in results]

    def add_results(self, results: list[Result]) -> None:
        """Take a results file as the outputs for every image."""
        self.outputs = {row: [] for row in range(len(self.index))}
        for result in results:
            self.outputs[result["image_id"] - 1].append(result)

    def rehearse(self) -> None:
        self.add_results([])
        self.score()
        self.outputs = {}

    def _results(self) -> list[Result]:
        return [result for row in sorted(self.outputs) for result in self.outputs[row]]

    def _matched(self, scorer: Scorer) -> dict[str, Any]:
        arguments = self.index, self.outputs, self._results()
        return {kind: run_scorer(*arguments, kind, self.limit, scorer) for kind in self.kinds}

    def _summary(self, matched: dict[str, Any]) -> Scores:
        summaries = (summarise(each, self.index, kind) for kind, each in matched.items())
        return {name: value for summary in summaries for name, value in summary.items()}

    def score(self) -> Scores:
        return self._summary(self._matched(self.scorer))

    def picture_of(self, outputs: dict[int, Any]) -> Image.Image:
        # A young model's scores are all low, and its pictures should still show something.
        best = max((result["score"] for found in outputs.values() for result in found), default=1)
        return detection_sheet(self.index, outputs, min(0.5, 0.6 * best), {})

    def _write_images(self, folder: Path, analysis: Analysis) -> None:
        mistakes = analysis.by_image[:, 1:]
        worst = np.argsort(-mistakes.sum(1), kind="stable")[: mistakes.any(1).sum()].tolist()
        rows = ([self.index.file(row), *analysis.by_image[row].tolist()] for row in worst)
        write_csv(folder / "worst_images.csv", ("file", "found", "false", "missed"), rows)
        notes = {row: ": {} false, {} missed".format(*mistakes[row]) for row in worst[:8]}
        sheets = {"predictions": self.sample(), "worst_images": {n: self.outputs[n] for n in notes}}
        for name, outputs in sheets.items():
            if outputs and self.has_images:
                picture = detection_sheet(self.index, outputs, analysis.threshold or 0.5, notes)
                picture.save(folder / f"{name}.jpg", quality=88)

    def write_report(self, folder: Path) -> Scores:
        matched, kind, names = self._matched("hotcoco"), self.kinds[-1], self.index.classes.names
        results = [
            result for result in self._results() if kind == "bbox" or "segmentation" in result
        ]
        analysis = analyse(matched[kind], results, self.index)
        detection_report.write_class_table(
            folder / "classes.csv", names, self._summary(matched), analysis
        )
        detection_report.write_curves(folder / "precision_recall.png", names, matched, analysis)
        detection_report.write_errors(folder / "errors.png", kind, analysis)
        pairs = {
            (a, b): int(analysis.confusion[a, b])
            for a, b in np.argwhere(analysis.confusion).tolist()
        }
        write_confusion(folder, (*names, "(background)"), pairs)
        self._write_images(folder, analysis)
        return {f"report/{name}": value for name, value in analysis.figures().items()}

    def predictions(self) -> list[Result]:
        return with_user_ids(self._results(), self.index)

    def remarks(self) -> list[str]:
        if any(self.outputs.values()):
            return []
        return [
            "Nothing was detected, so AP is 0. A model needs some hundred steps to find objects."
        ]
