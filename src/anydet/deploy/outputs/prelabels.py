"""Pre-labels: a folder of the images and their predictions, for a person to correct."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pycocotools import mask as mask_codec

from anydet.deploy.outputs.label_files import WRITERS, Labelled, Shape
from anydet.deploy.outputs.pictures import free_path
from anydet.deploy.outputs.predicted import Predicted, Writer
from anydet.evaluation.coco_results import Result
from anydet.evaluation.outlines import polygons_of
from anydet.reports.files import write_csv
from anydet.structures import LabelMap

FOR_CLASSIFIERS = ("labelme", "label_studio")


def uncertainty(results: list[Result], thresholds: Mapping[str, float]) -> float:
    """The number of close decisions in an image; for a classifier, 1 less its lead.

    A detection counts 1 at its threshold, and falls to 0 at a score of 0 or 1.
    """
    if results and "top" in results[0]:
        first, second = (best["score"] for best in results[0]["top"][:2])
        return 1 - (first - second)
    nearness = (
        np.interp(each["score"], (0, thresholds[each["category_name"]], 1), (0, 1, 0))
        for each in results
    )
    return float(sum(value**2 for value in nearness))


class Prelabels(Writer):
    """Writes `labels/` in a tool's format, and label_next.csv, with the least certain first."""

    def __init__(
        self,
        folder: Path,
        root: Path,
        tool: str,
        classes: LabelMap,
        thresholds: Mapping[str, float],
    ) -> None:
        self.folder, self.root, self.tool = folder, root, tool
        self.classes, self.thresholds = classes, thresholds
        self._images: list[tuple[float, Labelled]] = []
        self._stems: set[str] = set()

    def _copy(self, predicted: Predicted) -> str:
        """Put the image into the folder, under a stem of its own: label files go by that."""
        images, number = self.folder / "labels" / "images", predicted.frame.number
        path = images / (predicted.name if number is None else f"{predicted.name}_{number:06d}.jpg")
        while str(path.with_suffix("")).casefold() in self._stems:
            path = path.with_stem(f"{path.stem}_{path.suffix[1:]}")
        self._stems.add(str(path.with_suffix("")).casefold())
        path = free_path(path, (path.suffix.lower(),))
        path.parent.mkdir(parents=True, exist_ok=True)
        if number is None:
            shutil.copyfile(self.root / predicted.name, path)
        else:
            predicted.frame.image.save(path, quality=95)
        return path.relative_to(images).as_posix()

    def _shape(self, result: Result, size: tuple[int, int]) -> Shape | None:
        shape = Shape(self.classes.names.index(result["category_name"]), result["score"])
        if "bbox" not in result:
            return shape
        if mask := result.get("segmentation"):
            parts, box = tuple(polygons_of(mask)), mask_codec.toBbox(mask).tolist()
            if parts:
                return shape._replace(box=box, parts=parts, area=float(mask_codec.area(mask)))
        start, sides = np.reshape(result["bbox"], (2, 2))
        start, end = start.clip(0, size), (start + sides).clip(0, size)
        if (end <= start).any():
            return None
        outline = np.array([start, (end[0], start[1]), end, (start[0], end[1])])
        box = np.concatenate((start, end - start)).round(2).tolist()
        # An empty mask becomes its box's outline, since a YOLO file cannot mix the two kinds.
        return shape._replace(box=box, parts=(outline,) if mask else (), area=box[2] * box[3])

    def add(self, predicted: Predicted) -> None:
        size = predicted.frame.image.size
        shapes = [shape for each in predicted.objects if (shape := self._shape(each, size))]
        doubt = uncertainty(predicted.results, self.thresholds)
        self._images.append((doubt, Labelled(self._copy(predicted), *size, shapes)))

    def close(self) -> None:
        ranked = sorted(self._images, key=lambda pair: -pair[0])
        WRITERS[self.tool](self.folder / "labels", [image for _, image in ranked], self.classes)
        rows = ((image.name, round(doubt, 3), len(image.shapes)) for doubt, image in ranked)
        write_csv(self.folder / "label_next.csv", ("file_name", "uncertainty", "objects"), rows)
