"""What every format reader fills, one image and one object at a time."""

import json
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import OPTIONAL_FIELDS, Fields, Index
from anydet.datasets.keypoints.collecting import PointCollector, Points
from anydet.datasets.limits import MAX_OBJECTS, MAX_VERTICES
from anydet.datasets.names import class_name
from anydet.datasets.ragged import Ragged, offsets_of
from anydet.datasets.shapes import extent
from anydet_runtime.inputs.limits import check_pixels
from anydet_runtime.outputs.run_lengths import compress
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

Id = TypeVar("Id", bound=int | str)


def _numbers(values: Sequence[float]) -> array:
    try:
        return array("d", values)
    except TypeError:
        return array("d", map(float, values))  # numbers saved as text


def id_order(key: int | str) -> tuple[bool, int | str]:
    """What ids are sorted by: numbers come before texts."""
    return isinstance(key, str), key


class IndexBuilder:
    """Raises ValueError or TypeError for a bad value; the reader adds where it stood."""

    def __init__(self, findings: Findings, fields: Fields = OPTIONAL_FIELDS) -> None:
        self.findings = findings
        self.points = PointCollector(wanted="keypoints" in fields)
        self.has_boxes = True
        self.plain_boxes = False  # boxes are added as written, so `data.box_format` applies
        self._classes: dict[str, int | str | None] = {}
        self._labels_by_name: dict[str, int] = {}
        self._image_ids: list[int | str] = []
        self.files: list[str] = []
        self._counts: list[int] = []  # of objects, per image
        self._sizes: list[tuple[int, int]] = []
        self._object_ids: list[str] = []
        self._facts = array("q")  # per object: image, label, three flags, ends of its shapes
        self._geometry = array("d")  # per object: box and area
        self._vertices, self._parts, self._runs = array("d"), array("i"), array("I")
        # The `Ragged` fields of an index that have a row for each object, by name.
        self._shapes: dict[str, array] = {
            "vertices": self._vertices,
            "part_lengths": self._parts,
            "runs": self._runs,
            "points": self.points.values,
        }

    def images_with(self) -> dict[str, int]:
        """How many images have each optional field, whether or not that is being read."""
        return {"keypoints": len(self.points.marked)}

    def add_class(self, name: str, category_id: int | str | None = None) -> int:
        """Return the label of `name`. Classes without ids are sorted and numbered from 1."""
        name = class_name(name)
        self._classes.setdefault(name, category_id)
        return self._labels_by_name.setdefault(name, len(self._labels_by_name))

    def add_categories(self, names: Mapping[Id, object]) -> dict[Id, int]:
        """Return the label of each category id."""
        given = {key: "" if name is None else class_name(name) for key, name in names.items()}
        counts, labels = Counter(given.values()), {}
        for key, name in given.items():
            if name and counts[name] > 1:
                name = f"{name} ({key})"
                self.findings.note(Problem.SHARED_CLASS_NAME, name)
            labels[key] = self.add_class(name or str(key), key)
        return labels

    def size(self, row: int) -> tuple[int, int]:
        """An image's height and width, or zeros while they are unknown."""
        return self._sizes[row]

    def add_image(self, image_id: int | str, file: str, height: int = 0, width: int = 0) -> int:
        """Return the image's row. A size of 0 is later read from the file."""
        if not (0 <= height < 2**31 and 0 <= width < 2**31):
            raise ValueError(f"{width} x {height} is not an image size")
        self._image_ids.append(image_id)
        self._counts.append(0)
        self.files.append(file)
        self._sizes.append((height, width) if height and width else (0, 0))
        return len(self.files) - 1

    def add_object(
        self,
        row: int,
        label: int,
        object_id: object,
        box: Sequence[float] | None = None,
        *,
        polygons: Sequence[Sequence[float]] = (),
        runs: tuple[np.ndarray, tuple[int, int]] | None = None,
        keypoints: Points | None = None,
        area: float = np.nan,
        crowd: bool = False,
        difficult: bool = False,
        model_mask: bool = False,
    ) -> None:
        """Without a `box` (x, y, width, height), the extent of the mask or the points is taken.

        A polygon part is x, y, x, y, ... `runs` holds run lengths, and their image's size.
        `keypoints` gives x, y and COCO's flag by the name of each point.
        """
        first = len(self._vertices)
        self._counts[row] += 1
        if self._counts[row] > MAX_OBJECTS:
            raise ValueError(f"its image is past the limit of {MAX_OBJECTS:,} objects")
        for part in polygons:
            if len(part) % 2:
                raise ValueError("a polygon has an odd number of coordinates")
            if len(part) >= 6:
                self._vertices.extend(_numbers(part))
                self._parts.append(len(part))
            elif len(part):
                example = f"{self.files[row]} (annotation {object_id})"
                self.findings.note(Problem.SHORT_POLYGON, example)
        if len(self._vertices) - first > 2 * MAX_VERTICES:
            raise ValueError(f"its polygon is past the limit of {MAX_VERTICES:,} vertices")
        if runs:
            self._add_runs(row, *runs)
        if keypoints:
            self.points.add(row, label, keypoints)
        if box is None and runs:
            box = mask_codec.toBbox(compress(*runs))
        elif box is None and len(self._vertices) > first:
            box = extent(self._vertices[first:])
        elif box is None:
            box = (0, 0, 0, 0)
        if len(box) != 4:
            raise ValueError(f"a box has {len(box)} numbers instead of 4")
        self._geometry.extend(_numbers([*box, area]))
        ends = map(len, self._shapes.values())
        self._facts.extend((row, label, crowd, difficult, model_mask, *ends))
        self._object_ids.append(str(object_id))

    def add_classified_image(self, image_id: int | str, file: str, names: Sequence[str]) -> None:
        """Add a classifier's image with the one class in `names`, or note that it has none."""
        if names:
            self.add_object(self.add_image(image_id, file), self.add_class(names[0]), names[0])
        else:
            self.findings.note(Problem.NO_CLASS, file)

    def add_plain_objects(
        self,
        rows: list[int],
        labels: list[int],
        object_ids: list[str],
        boxes: list[Sequence[float]],
        polygons: list[Sequence[Sequence[float]]],
        areas: list[float],
        crowd: list[bool],
    ) -> None:
        """`add_object` for many at once, several times faster.

        For anything that `add_object` would note or refuse, it raises and adds nothing.
        """
        parts, counts = list(chain.from_iterable(polygons)), Counter(rows)
        lengths = np.fromiter(map(len, parts), np.int32, len(parts))
        part_ends = np.fromiter(map(len, polygons), np.int64, len(polygons)).cumsum()
        vertex_ends = offsets_of(lengths)[part_ends]
        odd = ((lengths < 6) | (lengths % 2 == 1)).any() or set(map(len, boxes)) != {4}
        crowded = any(self._counts[row] + count > MAX_OBJECTS for row, count in counts.items())
        if odd or crowded or np.diff(vertex_ends, prepend=0).max() > 2 * MAX_VERTICES:
            raise ValueError("not all of these objects are plain")
        vertices = np.fromiter(chain.from_iterable(parts), np.float64, vertex_ends[-1])
        geometry = np.column_stack((np.array(boxes, np.float64), np.array(areas, np.float64)))
        added = {"vertices": vertex_ends, "part_lengths": part_ends}
        ends = (len(values) + added.get(name, 0) for name, values in self._shapes.items())
        facts = np.stack(np.broadcast_arrays(rows, labels, crowd, False, False, *ends), 1)
        self._facts.frombytes(facts.astype(np.int64).tobytes())
        self._geometry.frombytes(geometry.tobytes())
        self._vertices.frombytes(vertices.tobytes())
        self._parts.frombytes(lengths.tobytes())
        self._object_ids += object_ids
        for row, count in counts.items():
            self._counts[row] += count

    def _add_runs(self, row: int, runs: np.ndarray, size: tuple[int, int]) -> None:
        check_pixels(*size)
        if self._sizes[row] == (0, 0):
            self._sizes[row] = size
        height, width = self._sizes[row]
        if size != (height, width):
            raise ValueError(f"its mask is {size[1]} x {size[0]}, and its image {width} x {height}")
        if runs.min(initial=0) < 0 or runs.sum() != height * width:
            raise ValueError(f"its run lengths do not add up to {width} x {height} pixels")
        self._runs.frombytes(runs.astype(np.uint32).tobytes())

    def build(self) -> Index:
        """The index of everything that was added."""
        facts = np.frombuffer(self._facts, np.int64).reshape(-1, 5 + len(self._shapes))
        geometry = np.frombuffer(self._geometry, np.float64).reshape(-1, 5)
        order = np.argsort(facts[:, 0], kind="stable")
        shapes: dict[str, Any] = {
            name: Ragged(np.asarray(values), np.concatenate(([0], ends)))
            for (name, values), ends in zip(self._shapes.items(), facts.T[5:], strict=True)
        }
        names = tuple(self._classes)
        ids = tuple(value for value in self._classes.values() if value is not None)
        found = Skeleton(tuple(self.points.names)) if self.points.names else None
        skeleton = self.points.skeleton(names)
        index = Index(
            classes=LabelMap(names, ids, found),
            image_ids=Ragged.of_texts(map(json.dumps, self._image_ids)),
            files=Ragged.of_texts(self.files),
            sizes=np.array(self._sizes, np.int64).reshape(-1, 2),
            upright=np.ones(len(self.files), bool),
            digests=np.zeros(len(self.files), np.int64),
            thumbnails=np.zeros((len(self.files), 0), np.uint8),
            value_ranges=np.full((len(self.files), 2), np.nan),
            object_offsets=offsets_of(np.bincount(facts[:, 0], minlength=len(self.files))),
            shape_rows=order,
            labels=facts[order, 1],
            boxes=geometry[order, :4],
            areas=geometry[order, 4],
            crowd=facts[order, 2].astype(bool),
            difficult=facts[order, 3].astype(bool),
            model_masks=facts[order, 4].astype(bool),
            object_ids=Ragged.of_texts(self._object_ids),
            has_boxes=self.has_boxes,
            **shapes,
        )
        if len(set(ids)) == len(names):
            name_of = dict(zip(ids, names, strict=True))
            ids = tuple(sorted(ids, key=id_order))
            return index.relabelled(LabelMap(tuple(name_of[i] for i in ids), ids, skeleton))
        numbered = LabelMap(tuple(sorted(names)), tuple(range(1, len(names) + 1)), skeleton)
        return replace(index.relabelled(numbered), has_own_ids=False)
