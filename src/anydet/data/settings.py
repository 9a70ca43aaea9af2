"""Where the data is, and how its images are sized and varied."""

from dataclasses import dataclass
from typing import Literal

from anydet.bounds import at_least, between, fraction, positive
from anydet.errors import UserError

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Preprocessing:
    """How an image is sized for a model. A checkpoint carries it."""

    min_size: int = between(32, 8192, 800)
    max_size: int | None = between(32, 16384, None)
    canvas: tuple[int, int] | None = None
    image_size: int = between(16, 4096, 224)
    resize: Literal["pad", "crop"] = "pad"

    def __post_init__(self) -> None:
        if self.canvas and any(side <= 0 or side % 32 for side in self.canvas):
            raise UserError("data.canvas must be [height,width] in multiples of 32.")

    @property
    def long_side(self) -> int:
        return self.max_size or round(self.min_size * 1333 / 800)


@dataclass(frozen=True)
class SplitPaths:
    annotations: str | None = None
    images: str | None = None


@dataclass(frozen=True)
class SyntheticSettings:
    train_images: int = positive(1000)
    val_images: int = positive(100)
    max_objects: int = positive(4)


@dataclass(frozen=True)
class DataSettings(Preprocessing):
    format: str = "auto"
    root: str | None = None
    train: SplitPaths = SplitPaths()
    val: SplitPaths = SplitPaths()
    test: SplitPaths = SplitPaths()
    synthetic: SyntheticSettings = SyntheticSettings()
    classes: tuple[str, ...] | None = None
    val_fraction: float = between(0.001, 0.9, 0.2)
    split_seed: int = at_least(0, 0)
    batch_size: int = positive(2)
    num_workers: int | None = at_least(0, None)
    max_dropped: float = fraction(0.05)
    exif: Literal["auto", "apply", "ignore"] = "auto"
    repair_boxes: bool = True
    crowd_as_objects: bool | None = None
    class_attribute: str | None = None
    separate_masks: bool | None = None
    download: bool = False
    download_from: str = "http://images.cocodataset.org"
    cache_images: bool = False
    loader: Literal["torch", "rocal"] = "torch"

    def paths(self, split: str) -> SplitPaths:
        return {"train": self.train, "val": self.val, "test": self.test}[split]

    @property
    def places(self) -> list[str | None]:
        """The folders that no output may be written to."""
        return [self.root, *(self.paths(split).images for split in SPLITS)]

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(
            self.min_size, self.long_side, self.canvas, self.image_size, self.resize
        )


@dataclass(frozen=True)
class AugmentSettings:
    """The defaults change nothing."""

    hflip: float = fraction(0.0)
    vflip: float = fraction(0.0)
    color_jitter: float = fraction(0.0)
    scales: tuple[float, ...] = (1.0,)
    scale_jitter: tuple[float, float] | None = None
    trivial_augment: bool = False
    erasing: float = fraction(0.0)
    mixup: float = at_least(0, 0.0)
    cutmix: float = at_least(0, 0.0)

    def __post_init__(self) -> None:
        if not self.scales or not all(0.1 <= scale <= 4 for scale in self.scales):
            raise UserError("augment.scales must list factors from 0.1 to 4, such as [0.8,1.0].")
        if self.scale_jitter and not 0 < self.scale_jitter[0] <= self.scale_jitter[1] <= 8:
            raise UserError("augment.scale_jitter must be [low,high], such as [0.1,2.0].")
