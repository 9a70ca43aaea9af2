"""Where the data is, and how its images are sized and varied."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from anydet.base.bounds import Settings, at_least, between, fraction
from anydet.datasets.limits import MAX_OBJECTS
from anydet_runtime.errors import UserError
from anydet_runtime.preprocessing import Preprocessing, preprocessing_of

SPLITS = ("train", "val", "test")


def _as_paths(value: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(filter(None, [value] if isinstance(value, str) else value or ()))


@dataclass(frozen=True)
class SplitPaths(Settings):
    """The labels and the images of one split, where they are not left to discovery."""

    annotations: str | tuple[str, ...] | None = None  # a file or a folder, or a list to join
    images: str | tuple[str, ...] | None = None  # a folder, or one for each of the annotations

    @property
    def label_places(self) -> tuple[str, ...]:
        """`annotations`, as a tuple of any length."""
        return _as_paths(self.annotations)

    @property
    def image_places(self) -> tuple[str, ...]:
        """`images`, as a tuple of any length."""
        return _as_paths(self.images)


@dataclass(frozen=True)
class SyntheticSettings(Settings):
    """How much `data=synthetic` draws."""

    train_images: int = between(1, 10_000_000, 1000)
    val_images: int = between(1, 10_000_000, 100)
    max_objects: int = between(1, MAX_OBJECTS, 4)


@dataclass(frozen=True)
class DataSettings(Preprocessing, Settings):
    """The `data.*` keys."""

    format: str = "auto"
    root: str | None = None
    train: SplitPaths = SplitPaths()
    val: SplitPaths = SplitPaths()
    test: SplitPaths = SplitPaths()
    synthetic: SyntheticSettings = SyntheticSettings()
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # for a user's own format
    classes: tuple[str, ...] | None = None  # a list of names, to train on those alone
    class_map: dict[str, str] | None = field(default=None, hash=False)  # {old:new}; may merge
    val_fraction: float = between(0.001, 0.9, 0.2)  # held out when there is no validation split
    split_seed: int = at_least(0, 0)
    group_by: str | None = None  # a regex; files whose names give one match stay on one side
    score_seen: bool = False  # true scores images that the model has trained on, to overfit
    train_on_prelabels: bool = False  # true trains on pre-labels that nobody has checked
    batch_size: int = field(default=2, metadata={"gt": 0, "le": 65_536})  # per device
    num_workers: int | None = between(0, 1024, None)  # per device; by default chosen from the cores
    max_dropped: float = fraction(0.05)  # the share of images or objects that may be unusable
    exif: Literal["auto", "apply", "ignore"] = "auto"  # apply or ignore, where labels cannot tell
    box_format: Literal["xywh", "xyxy", "cxcywh"] | None = None  # for COCO boxes of another kind
    repair_boxes: bool = True  # a box that disagrees with its mask becomes the mask's extent
    crowd_as_objects: bool | None = None  # true for tools that mark every brush mask as a crowd
    encoding: str | None = None  # of label files and of the names in a zip file, such as gbk
    class_attribute: str | None = None  # the attribute, column or question that holds the class
    mask_values: Literal["classes", "objects"] | None = None  # of maps, where they cannot tell
    separate_masks: bool | None = None  # id maps: whether each connected shape is an object
    download: bool = False  # true fetches the parts of COCO 2017 that the root lacks: 20 GB in all
    download_from: str = "http://images.cocodataset.org"
    # Stored configs and models that lack the key scale each image by itself. New runs have auto.
    pixel_range: tuple[float, float] | Literal["auto"] | None = None
    bands: tuple[int, ...] | None = None  # of a TIFF, from 1: red, green and blue; or one for grey
    keypoint_sigmas: float | tuple[float, ...] | None = None  # of keypoint AP; one, or one a point
    cache_images: bool = False  # keep resized copies on disk
    loader: Literal["torch", "rocal"] = "torch"  # or rocal

    def check(self) -> None:
        super().check()
        if self.tile and self.loader == "rocal":
            raise UserError("data.loader=rocal delivers whole images. Drop it, or data.tile.")
        if isinstance(self.pixel_range, tuple) and self.pixel_range[0] >= self.pixel_range[1]:
            raise UserError("data.pixel_range must be [low,high], such as [0,4095], or auto.")
        if self.bands is not None and (len(self.bands) not in (1, 3) or min(self.bands) < 1):
            raise UserError("data.bands must be one band or three, from 1, such as [4] or [4,1,2].")
        sigmas = self.keypoint_sigmas
        if sigmas is not None and not all(0 < sigma <= 1 for sigma in np.ravel(sigmas)):
            raise UserError("data.keypoint_sigmas must be above 0 and at most 1, such as 0.05.")
        try:
            re.compile(self.group_by or "")
        except re.error as error:
            raise UserError(
                f"data.group_by={self.group_by} is not a regular expression: {error}. "
                r"An example is data.group_by='(video\d+)_frame'."
            ) from error

    def paths(self, split: str) -> SplitPaths:
        """The `data.SPLIT.*` keys."""
        return {"train": self.train, "val": self.val, "test": self.test}[split]

    @property
    def places(self) -> list[str | None]:
        """The folders that no output may be written to."""
        return [self.root, *(path for split in SPLITS for path in self.paths(split).image_places)]

    @property
    def preprocessing(self) -> Preprocessing:
        """The keys that size an image. With tiles, the model takes nothing larger than one."""
        return preprocessing_of(vars(self))


@dataclass(frozen=True)
class AugmentSettings(Settings):
    """The `augment.*` keys."""

    hflip: float = fraction(0.5)  # a probability
    vflip: float = fraction(0.0)
    color_jitter: float = fraction(0.0)  # a strength, such as 0.3
    scales: tuple[float, ...] = (0.8, 0.9, 1.0)  # detectors: factors on min_size, one per batch
    scale_jitter: tuple[float, float] | None = None  # detectors: [low, high] factors, then a crop
    rot90: float = fraction(0.0)  # detectors: the probability of a quarter turn
    mosaic: float = fraction(0.0)  # detectors: the probability of joining crops of four images
    mosaic_until: float = fraction(0.85)  # the fraction of the run at which mosaics stop
    repeat_rare: float = fraction(0.0)  # repeats the classes that are in a lower share of images
    trivial_augment: bool = True  # classifiers, like the next three
    erasing: float = fraction(0.1)
    mixup: float = at_least(0, 0.0)
    cutmix: float = at_least(0, 0.0)
    transforms: tuple[dict[str, Any], ...] = ()  # torchvision v2 transforms, each with _target_

    def check(self) -> None:
        if not self.scales or not all(0.1 <= scale <= 4 for scale in self.scales):
            raise UserError("augment.scales must list factors from 0.1 to 4, such as [0.8,1.0].")
        if self.scale_jitter and not 0 < self.scale_jitter[0] <= self.scale_jitter[1] <= 8:
            raise UserError("augment.scale_jitter must be [low,high], such as [0.1,2.0].")


NO_AUGMENTATION = AugmentSettings(hflip=0.0, scales=(1.0,), trivial_augment=False, erasing=0.0)
