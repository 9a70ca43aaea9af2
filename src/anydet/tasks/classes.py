"""Classification: one class for a whole image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image
from torch.utils.data import Dataset

from anydet.batches.loading.batches import ClassificationBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.largest_batch import largest_classification_batch
from anydet.datasets.findings import Problem
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.coco_scores import Scorer, Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.results_file import ResultsFile, read_answers
from anydet.evaluation.suspects import Suspects, suspect_classes
from anydet.reports import classification
from anydet.reports.data_pictures import classification_pictures
from anydet.reports.side_by_side import class_sheet
from anydet.structures import Batch, ClassificationBatch
from anydet.tasks.base import Task
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.pictures.drawing import sheet
from anydet_runtime.preprocessing import Preprocessing
from anydet_runtime.structures import Size


class Classes(Task):
    """Whole images, as squares of one size."""

    name, family = "classes", "classifier"
    reads_image_classes = True
    default_batch_size = 16
    unused_keys = ("scales", "scale_jitter", "rot90", "mosaic")
    size_key, shapes_vary = "image_size", False
    result_types: ClassVar[dict[str, Any]] = {"top": [{"name": str, "score": float}]}
    default_model_problem = Problem.ONLY_CLASSES

    def is_labelled(self, index: Index) -> bool:
        return self.suits(index)

    def check_trainable(self, train: Index) -> None:
        if len(train.classes) < 2:
            raise UserError(
                f"A classifier needs two classes, and there is only {train.classes.names[0]}."
            )

    def check_data(self, data: DataSettings) -> None:
        if data.tile:
            raise UserError(
                "data.tile is for detectors, and a classifier sees whole images. Drop it."
            )

    def describe_size(self, data: DataSettings) -> str:
        return f"{data.image_size} x {data.image_size} pixels"

    def canvas_for(self, size: Size, rules: Preprocessing) -> Size:
        return rules.image_size, rules.image_size

    def on_one_canvas(self, data: DataSettings) -> DataSettings:
        return data

    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        return ClassificationBatches(images, rules, augment)

    def largest_batch(
        self, index: Index, data: DataSettings, augment: AugmentSettings, least_objects: int
    ) -> Batch:
        return largest_classification_batch(index, data)

    def evaluator(self, index: Index, limit: int | None, scorer: Scorer) -> Evaluator:
        return ClassificationEvaluator(index)

    def has_written(self, entries: list[Result]) -> bool:
        return bool(entries) and "top" in entries[0]

    def evaluator_of_file(self, file: ResultsFile, limit: int, scorer: Scorer) -> Evaluator:
        return ClassificationEvaluator.of_answers(file.index, read_answers(file))

    def draw_batch(self, batch: ClassificationBatch, index: Index) -> list[Image.Image]:
        return classification_pictures(batch, index.classes)

    def draw(self, evaluator: ClassificationEvaluator, rows: list[int]) -> Image.Image:
        return class_sheet(evaluator, rows)

    def draw_changes(
        self, first: ClassificationEvaluator, second: ClassificationEvaluator, rows: list[int]
    ) -> Image.Image:
        return sheet([class_sheet(first, rows), class_sheet(second, rows)], 2)

    def find_suspects(self, index: Index, outputs: Mapping[int, Any]) -> Suspects:
        return suspect_classes(index, outputs)

    def write_report(self, evaluator: ClassificationEvaluator, folder: Path) -> Scores:
        return classification.write_report(evaluator, folder)


CLASSES = Classes()
