"""Pre-labels: a folder of the images and their predictions, for a person to correct."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets import drafts
from anydet.datasets.index import digest_of
from anydet.datasets.splits.near_duplicates import THUMBNAIL_BYTES, thumbnail
from anydet.deploy.prelabels.copies import Copies
from anydet.deploy.prelabels.label_files import WRITERS, Labelled, Shape
from anydet.deploy.prelabels.label_order import labelling_order, uncertainty
from anydet.deploy.prelabels.point_labels import Points
from anydet.evaluation.outlines import polygons_of
from anydet.reports.files import write_csv
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.outputs.predicted import Predicted, Writer
from anydet_runtime.structures import LabelMap

FOR_CLASSIFIERS = ("labelme", "label_studio")


class Prelabels(Writer):
    """Writes `labels/` in a tool's format, and label_next.csv, which says where to start."""

    def __init__(
        self,
        folder: Path,
        root: Path,
        tool: str,
        classes: LabelMap,
        thresholds: Mapping[str, float],
    ) -> None:
        self.folder, self.tool = folder, tool
        self.classes, self.thresholds = classes, thresholds
        self._images: list[Labelled] = []
        self._doubts: list[float] = []
        self._digests: list[int] = []
        self._thumbnails = bytearray()
        self._copies = Copies(folder / "labels" / "images", root, for_yolo=tool == "yolo")

    def _points(self, result: Result, size: tuple[int, int]) -> Points:
        """All that its class has, since moving a doubtful one is less work than placing it."""
        values = np.reshape(result.get("keypoints", ()), (-1, 3))
        places = values[:, :2].clip(0, size).round(2).tolist()
        named = zip(self.classes.point_names, places, values[:, 2], strict=False)
        return {name: (x, y) for name, (x, y), score in named if score > 0}

    def _shape(self, result: Result, size: tuple[int, int]) -> Shape | None:
        shape = Shape(self.classes.names.index(result["category_name"]), result["score"])
        if "bbox" not in result:
            return shape
        shape = shape._replace(points=self._points(result, size))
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
        name = self._copies.add(predicted.name, predicted.frame)
        self._digests.append(digest_of((self._copies.folder / name).read_bytes()))
        self._thumbnails += thumbnail(predicted.frame.image)
        self._doubts.append(uncertainty(predicted.results, self.thresholds))
        self._images.append(Labelled(name, *size, shapes))

    def _recorded(self, shape: Shape) -> drafts.DraftObject:
        name = self.classes.names[shape.label]
        if not shape.box:
            return drafts.DraftObject(name)
        if shape.parts:
            return drafts.outlined_object(name, shape.parts)
        x, y, width, height = shape.box
        corners = tuple(np.round((x, y, x + width, y + height), 3).tolist())
        return drafts.DraftObject(name, corners, points=dict(shape.points))

    def close(self) -> None:
        images, labels = self._images, self.folder / "labels"
        entries = [
            drafts.DraftImage(name, digest, height, width, list(map(self._recorded, shapes)))
            for (name, width, height, shapes, _), digest in zip(images, self._digests, strict=False)
        ]
        drafts.write_draft(drafts.Draft(str(labels.absolute()), self.tool, entries))
        thumbnails = np.frombuffer(self._thumbnails, np.uint8).reshape(-1, THUMBNAIL_BYTES)
        doubts, empty = self._doubts[: len(images)], np.array([not x.shapes for x in images], bool)
        order = labelling_order(np.array(doubts), empty, thumbnails[: len(images)]).tolist()
        WRITERS[self.tool](labels, [images[row] for row in order], self.classes)
        rows = ((images[n].name, round(doubts[n], 3), len(images[n].shapes), "") for n in order)
        header = "file_name", "uncertainty", "objects", drafts.CHECKED_COLUMN
        write_csv(self.folder / drafts.LIST_NAME, header, rows)
