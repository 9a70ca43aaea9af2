"""Detection: a box and a class for each object. A task that adds to an object builds on it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image
from torch.utils.data import Dataset

from anydet.batches.loading.batches import DetectionBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.largest_batch import largest_detection_batch
from anydet.datasets.findings import Problem
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings, DataSettings
from anydet.evaluation.coco_scores import BBOX, IouType, Scorer, Scores
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.results_file import ResultsFile, read_results
from anydet.evaluation.suspects import Suspects, suspect_objects
from anydet.reports import detection
from anydet.reports.data_pictures import detection_pictures
from anydet.structures import Batch, DetectionBatch
from anydet.tasks.base import Task
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.preprocessing import Preprocessing, canvas_for, round_up
from anydet_runtime.structures import Size


class Boxes(Task):
    """Objects as boxes."""

    name, family = "boxes", "detector"
    default_batch_size = 2
    unused_keys = ("trivial_augment", "erasing", "mixup", "cutmix")
    size_key, shapes_vary = "canvas", True
    result_types: ClassVar[dict[str, Any]] = {"bbox": [float]}
    default_model_problem: ClassVar[Problem | None] = Problem.ONLY_BOXES
    iou_types: ClassVar[tuple[IouType, ...]] = (BBOX,)  # the last is the one that is monitored
    evaluator_class: ClassVar[type[DetectionEvaluator]] = DetectionEvaluator

    def is_labelled(self, index: Index) -> bool:
        return all(kind.is_labelled(index) for kind in self.iou_types)

    def describe_size(self, data: DataSettings) -> str:
        if data.tile:
            tiles = f"tiles of {data.tile} pixels, at {data.tile_scale:g} times the images' size"
            return f"{tiles}, and the whole image" if data.tile_whole_image else tiles
        sides = f"{data.min_size} pixels on the short side, at most {data.long_side} on the long"
        return f"{sides}, within {data.canvas[1]} x {data.canvas[0]}" if data.canvas else sides

    def canvas_for(self, size: Size, rules: Preprocessing) -> Size:
        return canvas_for(size, rules)

    def on_one_canvas(self, data: DataSettings) -> DataSettings:
        rules = data.preprocessing
        roomy = round_up((rules.long_side, rules.long_side))  # shrinks no image
        return replace(data, canvas=data.canvas or rules.canvas or roomy)

    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        return DetectionBatches(images, rules, augment, self.fields(images.index), fixed)

    def largest_batch(
        self, index: Index, data: DataSettings, augment: AugmentSettings, least_objects: int
    ) -> Batch:
        return largest_detection_batch(index, data, augment, self.fields(index), least_objects)

    def evaluator(self, index: Index, limit: int | None, scorer: Scorer) -> Evaluator:
        return self.evaluator_class(index, self.iou_types, limit or 100, scorer)

    def has_written(self, entries: list[Result]) -> bool:
        further = self.iou_types[1:]  # a box may be left out, and taken from one of these
        return all(any(entry.get(kind.key) for entry in entries) for kind in further)

    def evaluator_of_file(self, file: ResultsFile, limit: int, scorer: Scorer) -> Evaluator:
        results = read_results(file, kinds := self.iou_types_of_file(file))
        kinds = [x for x in kinds if x is BBOX or x.having(results)]
        evaluator = self.evaluator_class(file.index, kinds, limit, scorer, has_images=False)
        evaluator.add_results(results)
        return evaluator

    def iou_types_of_file(self, file: ResultsFile) -> list[IouType]:
        """What a results file is scored by, as far as it has that."""
        return list(self.iou_types)

    def draw_batch(self, batch: DetectionBatch, index: Index) -> list[Image.Image]:
        return detection_pictures(batch, index.classes, self.fields(index))

    def draw(self, evaluator: DetectionEvaluator, rows: list[int]) -> Image.Image:
        return detection.draw_outputs(evaluator, rows)

    def draw_changes(
        self, first: DetectionEvaluator, second: DetectionEvaluator, rows: list[int]
    ) -> Image.Image:
        return detection.draw_changes(first, second, rows)

    def find_suspects(self, index: Index, outputs: Mapping[int, Any]) -> Suspects:
        return suspect_objects(index, outputs)

    def write_report(self, evaluator: DetectionEvaluator, folder: Path) -> Scores:
        return detection.write_report(evaluator, folder)


BOXES = Boxes()
