"""One split of a dataset, in a few flat arrays.

A Python object per annotation would be copied page by page into every loader worker, because
reading an object writes its reference count. Arrays stay shared.
"""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np
from PIL import ExifTags, Image

from anydet.datasets.ragged import Ragged, for_pickling, offsets_of, spans
from anydet.datasets.settings import DataSettings
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

SHAPE_TOLERANCE = 0.02  # of the logarithm of width over height

Fields = tuple[str, ...]  # names of what objects have besides their box, as in `Index.presence`
# These are read only for a task that learns them, so that their faults stop no other.
OPTIONAL_FIELDS: Fields = ("keypoints",)


def digest_of(data: bytes) -> int:
    """The hash of an image's bytes, as `Index.digests` has it."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def open_file(index: "Index", row: int) -> Image.Image:
    """Open an image that is a file of its own.

    Raises ValueError if its proportions have changed since the audit, as its labels would not fit.
    """
    image = Image.open(index.file(row))
    if not index.digests[row]:  # the audit is yet to come
        return image
    (width, height), (old_height, old_width) = image.size, index.size(row)

    def fits() -> bool:
        return abs(math.log(height * old_width / (width * old_height))) <= SHAPE_TOLERANCE

    # Pillow gives a TIFF's upright size, and decodes a whole PNG to find its EXIF data.
    if image.format != "TIFF" and not (image.format == "PNG" and fits()):
        turn = image.getexif().get(ExifTags.Base.Orientation)
        if index.upright[row] and turn in (5, 6, 7, 8):
            width, height = height, width
    if not fits():
        image.close()
        raise ValueError(
            f"it has been replaced by an image of {width} x {height}, and its labels are for "
            f"{old_width} x {old_height}"
        )
    return image


@dataclass(frozen=True)
class Index:
    """N images and O objects. A classifier's image has one object, without a box.

    Coordinates are as the label files give them, in float64, so that scores equal those that
    other tools compute from the same files.

    What an object has besides its box is a `Ragged`, in which `shape_rows` finds it. Selecting,
    joining and caching carry each of those without naming it.
    """

    classes: LabelMap
    image_ids: Ragged  # N texts: each id as JSON, so that 7 and "7" stay as they were
    files: Ragged  # N texts
    sizes: np.ndarray  # [N, 2] height and width of the frame that the labels are in; 0 if unknown
    upright: np.ndarray  # [N] bool: that frame is the image after its EXIF rotation
    digests: np.ndarray  # [N] int64, of each image's bytes; 0 if it has not been read
    thumbnails: np.ndarray  # [N, T] uint8, to find near-duplicates by; T is 0 if none was read
    value_ranges: np.ndarray  # [N, 2] low and high of an image of more than 8 bits, or else NaN
    object_offsets: np.ndarray  # [N + 1]
    shape_rows: np.ndarray  # [O] each object's row in the `Ragged`s below
    labels: np.ndarray  # [O]
    boxes: np.ndarray  # [O, 4] x, y, width, height
    areas: np.ndarray  # [O]; NaN where the file gives none
    crowd: np.ndarray  # [O] bool: not trained on, and scored as COCO scores crowds
    difficult: np.ndarray  # [O] bool: trained on, and neither rewarded nor punished in scores
    model_masks: np.ndarray  # [O] bool: a model drew the mask, in a box that it was given
    object_ids: Ragged  # texts, for messages
    vertices: Ragged  # x, y, x, y, ... of all the parts of a polygon
    part_lengths: Ragged  # the count of coordinates in each part
    runs: Ragged  # column-major run lengths, starting with background
    points: Ragged  # of each labelled keypoint: its number in the skeleton, x, y and its flag
    has_boxes: bool = True
    has_own_ids: bool = True  # the category ids are the files', and not our numbering
    # The keys of `data` that say how its images are read and its labels scored.
    pixel_range: tuple[float, float] | None = None
    bands: tuple[int, ...] | None = None
    keypoint_sigmas: float | tuple[float, ...] | None = None
    open_image: Callable[["Index", int], Image.Image] = field(default=open_file)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getstate__(self) -> dict[str, object]:
        return {name: for_pickling(value) for name, value in vars(self).items()}

    def file(self, row: int) -> str:
        """An image's path."""
        return self.files.text(row)

    def all_files(self) -> list[str]:
        """Every image's path."""
        data, ends = self.files.values.tobytes(), pairwise(self.files.offsets.tolist())
        return [data[start:end].decode("utf-8", "surrogatepass") for start, end in ends]

    def image_id(self, row: int) -> int | str:
        """An image's id in the user's labels."""
        return json.loads(self.image_ids.text(row))

    def size(self, row: int) -> tuple[int, int]:
        """An image's height and width."""
        return int(self.sizes[row, 0]), int(self.sizes[row, 1])

    def objects(self, row: int) -> np.ndarray:
        """The numbers of an image's objects."""
        return np.arange(self.object_offsets[row], self.object_offsets[row + 1])

    def polygons(self, item: int) -> list[np.ndarray]:
        """The parts of an object's polygon, each [vertices, 2]."""
        row = self.shape_rows[item]
        values, lengths = self.vertices.row(row), self.part_lengths.row(row).tolist()
        return [values[a:b].reshape(-1, 2) for a, b in pairwise(accumulate(lengths, initial=0))]

    def run_lengths(self, item: int) -> np.ndarray:
        """An object's mask as run lengths; empty if it has polygons, or no mask."""
        return self.runs.row(self.shape_rows[item])

    def keypoints(self, item: int) -> np.ndarray:
        """An object's points [J, 3]: x, y and COCO's flag. An unlabelled point is all zeros."""
        labelled = self.points.row(self.shape_rows[item]).reshape(-1, 4)
        points = np.zeros((len(self.classes.point_names), 3))
        points[labelled[:, 0].astype(np.int64)] = labelled[:, 1:]
        return points

    def labelled_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Of all P labelled points, the object [P], and the number, x, y and flag [P, 4]."""
        own = self.points.select(self.shape_rows)
        return np.repeat(np.arange(len(self.labels)), own.lengths // 4), own.values.reshape(-1, 4)

    def describe(self, item: int) -> str:
        """Name an object the way its user can find it."""
        row = int(np.searchsorted(self.object_offsets, item, side="right")) - 1
        return f"{self.file(row)} (annotation {self.object_ids.text(self.shape_rows[item])})"

    @property
    def image_of_object(self) -> np.ndarray:
        """The row of each object's image."""
        return np.repeat(np.arange(len(self)), np.diff(self.object_offsets))

    @property
    def has_mask(self) -> np.ndarray:
        """[O] bool."""
        return (self.vertices.lengths + self.runs.lengths)[self.shape_rows] > 0

    @property
    def has_keypoints(self) -> np.ndarray:
        """[O] bool: at least one of the object's points is labelled."""
        return self.points.lengths[self.shape_rows] > 0

    @property
    def presence(self) -> dict[str, np.ndarray]:
        """Which objects [O] have each field. A later field says more about its object."""
        return {"masks": self.has_mask, "keypoints": self.has_keypoints}

    @property
    def optional_fields(self) -> Fields:
        """Those that have been read, and that some class has."""
        return ("keypoints",) if self.classes.skeleton else ()

    @property
    def used_classes(self) -> set[str]:
        """The names of the classes that have objects."""
        counts = np.bincount(self.labels, minlength=len(self.classes))
        return {name for name, count in zip(self.classes.names, counts, strict=True) if count}

    def fingerprint(self) -> str:
        """Changes with the images' content and the labels, and not with the dataset's place."""
        digest = hashlib.sha256(json.dumps(self.classes.names).encode())
        per_object = self.labels, self.boxes, self.crowd, self.vertices.values, self.runs.values
        for values in (self.digests, self.sizes, self.object_offsets, *per_object):
            digest.update(np.ascontiguousarray(values).data)
        if skeleton := self.classes.skeleton:
            digest.update(json.dumps(skeleton.names).encode())
            for values in self.labelled_points():
                digest.update(values.tobytes())
        return digest.hexdigest()[:16]

    def with_keys_of(self, data: DataSettings) -> "Index":
        """The index with the keys that it carries. A `pixel_range` of auto must be settled."""
        assert not isinstance(data.pixel_range, str)
        sigmas = data.keypoint_sigmas
        return replace(self, pixel_range=data.pixel_range, bands=data.bands, keypoint_sigmas=sigmas)

    def with_objects(self, items: np.ndarray, offsets: np.ndarray) -> "Index":
        """The index of these objects alone, which `offsets` divides among the images."""
        # The shapes are most of the memory, so they stay where they are.
        names = ("shape_rows", "labels", "boxes", "areas", "crowd", "difficult", "model_masks")
        return replace(self, object_offsets=offsets, **{n: getattr(self, n)[items] for n in names})

    def select_images(self, rows: np.ndarray) -> "Index":
        """The index of these images alone."""
        return replace(
            self.with_objects(*spans(self.object_offsets, rows)),
            image_ids=self.image_ids.select(rows),
            files=self.files.select(rows),
            sizes=self.sizes[rows],
            upright=self.upright[rows],
            digests=self.digests[rows],
            thumbnails=self.thumbnails[rows],
            value_ranges=self.value_ranges[rows],
        )

    def select_objects(self, keep: np.ndarray) -> "Index":
        """Keep the objects where `keep` [O] is true, and every image."""
        counts = np.bincount(self.image_of_object[keep], minlength=len(self))
        return self.with_objects(np.flatnonzero(keep), offsets_of(counts))

    def with_points(self, points: np.ndarray, keep: np.ndarray) -> "Index":
        """The index with `points` [P, 4] in place of `self.points`, where `keep` [P] is true."""
        offsets = 4 * offsets_of(keep)[self.points.offsets // 4]
        return replace(self, points=Ragged(points[keep].ravel(), offsets))

    def with_skeleton(self, skeleton: Skeleton | None) -> "Index":
        """Match points by name. Those that `skeleton` lacks are left out."""
        index = replace(self, classes=replace(self.classes, skeleton=skeleton))
        before, after = self.classes.point_names, index.classes.point_names
        if not before or before == after:
            return index
        new = {name: number for number, name in enumerate(after)}
        table = np.array([new.get(name, -1) for name in before])
        points = self.points.values.reshape(-1, 4).copy()
        points[:, 0] = table[points[:, 0].astype(np.int64)]
        return index.with_points(points, points[:, 0] >= 0)

    def relabelled(self, classes: LabelMap) -> "Index":
        """Match classes and points by name. Those that `classes` lacks are left out."""
        new = {name: label for label, name in enumerate(classes.names)}
        table = np.array([new.get(name, -1) for name in self.classes.names], np.int64)
        labels = table[self.labels]
        index = replace(self.with_skeleton(classes.skeleton), classes=classes, labels=labels)
        return index.select_objects(labels >= 0)
