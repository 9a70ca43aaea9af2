"""The three tasks: boxes, masks and classes.

A task knows the batches, the scores, the report and the exported graph of its models. Other code
asks the task, and so works for any model.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from anydet.batches.loading.batches import ClassificationBatches, DetectionBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.transforms.fitting import classification_batch, detection_batch
from anydet.datasets.canvases import Size, canvas_for
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings, Preprocessing
from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.coco_scores import Scorer, Scores
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.suspects import Suspects, suspect_classes, suspect_objects
from anydet.reports import classification, detection
from anydet.reports.drawing import sheet
from anydet.reports.side_by_side import class_sheet
from anydet.structures import Batch, ClassificationBatch, DetectionBatch, Detections, Limits, Output
from anydet_runtime.errors import UserError

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Task(ABC):
    """What a model predicts, and everything that follows from that."""

    name: str  # as a model declares it, and as an export stores it
    has_boxes: bool
    has_masks: bool

    default_batch_size: ClassVar[int]
    unused_keys: ClassVar[tuple[str, ...]]  # those of `augment` that only the other tasks read

    @abstractmethod
    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        """A split's batches, by plan. With `fixed`, they all have the same number of slots."""

    @abstractmethod
    def canvas_for(self, size: Size, rules: Preprocessing) -> Size:
        """The height and width of the tensor that an image of `size` goes into."""

    @abstractmethod
    def test_batch(self, images: Sequence[Image.Image], rules: Preprocessing) -> Batch:
        """A batch of images that share their canvas, made as in validation."""

    @abstractmethod
    def evaluator(self, index: Index, limit: int | None, scorer: Scorer) -> Evaluator:
        """What scores a model on `index`. `limit` is the most detections that an image gets."""

    @abstractmethod
    def draw(self, index: Index, outputs: Mapping[int, Any]) -> Image.Image:
        """A sheet of some of an evaluator's outputs, beside the truth."""

    @abstractmethod
    def draw_changes(self, first: Evaluator, second: Evaluator, rows: list[int]) -> Image.Image:
        """A sheet of what two models have said about the same images."""

    @abstractmethod
    def find_suspects(self, index: Index, outputs: Mapping[int, Any]) -> Suspects:
        """The labels that an evaluator's outputs put in doubt."""

    @abstractmethod
    def write_report(self, evaluator: Any, folder: Path) -> Scores:
        """Write the tables and pictures that explain a score, and return further figures."""

    @abstractmethod
    def graph_inputs(self, batch: Any) -> Tensors:
        """A batch as an exported graph's inputs. Images are [B, H, W, 3], as decoders give them."""

    @abstractmethod
    def batch_from(self, inputs: Tensors) -> Batch:
        """The inverse of `graph_inputs`."""

    @abstractmethod
    def graph_outputs(self, output: Any) -> Tensors:
        """What a model predicts, as an exported graph's outputs."""

    @abstractmethod
    def output_from(self, outputs: Tensors, limits: Limits) -> Output:
        """The inverse of `graph_outputs`, cut to `limits`."""


class Detection(Task):
    """Objects as boxes, with or without masks."""

    default_batch_size = 2
    unused_keys = ("trivial_augment", "erasing", "mixup", "cutmix")

    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        return DetectionBatches(images, rules, augment, self.has_masks, fixed)

    def canvas_for(self, size: Size, rules: Preprocessing) -> Size:
        return canvas_for(size, rules)

    def test_batch(self, images: Sequence[Image.Image], rules: Preprocessing) -> Batch:
        sizes = [(image.height, image.width) for image in images]
        return detection_batch(
            images, sizes, range(len(images)), canvas_for(sizes[0], rules), rules
        )

    def evaluator(self, index: Index, limit: int | None, scorer: Scorer) -> Evaluator:
        return DetectionEvaluator(index, self.has_masks, limit or 100, scorer)

    def draw(self, index: Index, outputs: Mapping[int, Any]) -> Image.Image:
        return detection.draw_outputs(index, outputs)

    def draw_changes(self, first: Evaluator, second: Evaluator, rows: list[int]) -> Image.Image:
        return detection.draw_changes(first, second, rows)

    def find_suspects(self, index: Index, outputs: Mapping[int, Any]) -> Suspects:
        return suspect_objects(index, outputs)

    def write_report(self, evaluator: DetectionEvaluator, folder: Path) -> Scores:
        return detection.write_report(evaluator, folder)

    def graph_inputs(self, batch: DetectionBatch) -> Tensors:
        return {"images": batch.images.permute(0, 2, 3, 1), "sizes": batch.sizes}

    def batch_from(self, inputs: Tensors) -> Batch:
        images = inputs["images"].permute(0, 3, 1, 2)
        return DetectionBatch(images, inputs["sizes"], torch.arange(len(images)))

    def graph_outputs(self, output: Detections) -> Tensors:
        outputs = {"boxes": output.boxes, "scores": output.scores, "labels": output.labels}
        outputs["count"] = output.valid.sum(1)
        masks = {"masks": output.masks, "image_masks": output.image_masks}
        return outputs | {name: field for name, field in masks.items() if field is not None}

    def output_from(self, outputs: Tensors, limits: Limits) -> Output:
        scores = outputs["scores"]
        count = outputs["count"].clamp(max=limits.max_detections or scores.shape[1])
        valid = torch.arange(scores.shape[1]) < count[:, None]
        valid &= ~(scores <= (limits.score_threshold or 0))  # a NaN must show
        masks = outputs.get("masks"), outputs.get("image_masks")
        return Detections(outputs["boxes"], scores, outputs["labels"], valid, *masks)


class Classification(Task):
    """One class for a whole image."""

    default_batch_size = 16
    unused_keys = ("scales", "scale_jitter", "rot90", "mosaic")

    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        return ClassificationBatches(images, rules, augment)

    def canvas_for(self, size: Size, rules: Preprocessing) -> Size:
        return rules.image_size, rules.image_size

    def test_batch(self, images: Sequence[Image.Image], rules: Preprocessing) -> Batch:
        return classification_batch(images, range(len(images)), rules)

    def evaluator(self, index: Index, limit: int | None, scorer: Scorer) -> Evaluator:
        return ClassificationEvaluator(index)

    def draw(self, index: Index, outputs: Mapping[int, Any]) -> Image.Image:
        return class_sheet(index, outputs)

    def draw_changes(self, first: Evaluator, second: Evaluator, rows: list[int]) -> Image.Image:
        sides = (
            class_sheet(x.index, {row: x.outputs[row] for row in rows}) for x in (first, second)
        )
        return sheet(list(sides), 2)

    def find_suspects(self, index: Index, outputs: Mapping[int, Any]) -> Suspects:
        return suspect_classes(index, outputs)

    def write_report(self, evaluator: ClassificationEvaluator, folder: Path) -> Scores:
        return classification.write_report(evaluator, folder)

    def graph_inputs(self, batch: ClassificationBatch) -> Tensors:
        return {"images": batch.images.permute(0, 2, 3, 1)}

    def batch_from(self, inputs: Tensors) -> Batch:
        images = inputs["images"].permute(0, 3, 1, 2)
        return ClassificationBatch(images, torch.arange(len(images)))

    def graph_outputs(self, output: Tensor) -> Tensors:
        return {"scores": output}

    def output_from(self, outputs: Tensors, limits: Limits) -> Output:
        return outputs["scores"]


BOXES = Detection("boxes", has_boxes=True, has_masks=False)
MASKS = Detection("masks", has_boxes=True, has_masks=True)
CLASSES = Classification("classes", has_boxes=False, has_masks=False)
_TASKS = {task.name: task for task in (BOXES, MASKS, CLASSES)}


def task_named(name: str) -> Task:
    """The task that a model or an export names."""
    if name not in _TASKS:
        raise UserError(f"The task {name} is unknown. A model's task is {', '.join(_TASKS)}.")
    return _TASKS[name]


def task_for_labels(index: Index) -> Task:
    """The task that makes most of these labels."""
    if not index.has_boxes:
        return CLASSES
    return MASKS if index.has_mask.any() else BOXES
