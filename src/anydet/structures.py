"""The vocabulary that data, models and evaluation share.

Shape letters, used in every docstring of the project:

    B     images in a batch            H, W  canvas height and width
    G     object slots of an image     A     anchors of an image
    D     detection slots of an image  R     regions of interest (RoIs)
    K     classes                      C     channels
    P     side of a mask patch         M     side of a predicted mask
    Q     queries of an image          J     keypoints of an object

Boxes are float32 (x1, y1, x2, y2) in canvas pixels. Labels run from 0 to K - 1; background is
never a label. A slot whose `valid` is false is padding, and holds zeros.

Fields go by name, never by position. `ops.slots` selects, pads and joins whichever are present.
A field that is measured against its object's box, as masks are, moves wherever the box does.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torch import Tensor


class Targets(NamedTuple):
    """The objects of a batch."""

    boxes: Tensor  # [B, G, 4]
    labels: Tensor  # [B, G] int64
    valid: Tensor  # [B, G] bool
    seeds: Tensor  # [B] int64 below 2**32; an image's seed decides its sampled anchors and RoIs
    masks: Tensor | None = None  # [B, G, P, P] uint8, 0 to 255; a patch spans its object's box
    has_mask: Tensor | None = None  # [B, G] bool; an object without one trains no mask
    # [B, G, J, 3] float32: x and y as shares of the object's box, which may lie outside 0 to 1,
    # and COCO's flag: 0 unlabelled, 1 hidden, 2 visible.
    keypoints: Tensor | None = None
    has_keypoints: Tensor | None = None  # [B, G] bool; an object without any trains none


class DetectionBatch(NamedTuple):
    """Images in the top-left corner of one canvas."""

    images: Tensor  # [B, 3, H, W] uint8 RGB, channels-last
    sizes: Tensor  # [B, 2] int64, the height and width that each image covers
    rows: Tensor  # [B] int64, each image's row in its index
    targets: Targets | None = None


class ClassificationBatch(NamedTuple):
    """Square images of one size."""

    images: Tensor  # [B, 3, H, W] uint8 RGB, channels-last
    rows: Tensor  # [B] int64, each image's row in its index
    targets: Tensor | None = None  # [B, K] float32; a row sums to 1, and is soft after mixing


Batch = DetectionBatch | ClassificationBatch


class Detections(NamedTuple):
    """What a detector found, best first; valid slots come before padding."""

    boxes: Tensor  # [B, D, 4]
    scores: Tensor  # [B, D] float32
    labels: Tensor  # [B, D] int64
    valid: Tensor  # [B, D] bool
    masks: Tensor | None = None  # [B, D, M, M] float32 probabilities; a mask spans its box
    # Or else [B, D, h, w] float32 logits; a mask spans its image, without the canvas's padding.
    image_masks: Tensor | None = None
    keypoints: Tensor | None = None  # [B, D, J, 2] float32 x and y in canvas pixels, like boxes
    keypoint_scores: Tensor | None = None  # [B, D, J] float32, from 0 to 1

    def map(self, change: Callable[[Tensor], Tensor]) -> "Detections":
        """These detections with `change` applied to each field that is present."""
        return Detections(**{name: change(field) for name, field in slotted(self).items()})

    def of_image(self, n: int) -> "Detections":
        """The detections of one image, with fields of [D, ...]."""
        return self.map(lambda field: field[n])

    def without_padding(self) -> "Detections":
        """The valid slots alone."""
        return self.map(lambda field: field[self.valid])


Output = Detections | Tensor  # what a model predicts; a classifier gives probabilities [B, K]
Objects = TypeVar("Objects", Targets, Detections)


def slotted(objects: Objects) -> dict[str, Tensor]:
    """The fields that are present and have a slot for each object, by name."""
    fields = objects._asdict().items()
    return {name: field for name, field in fields if field is not None and name != "seeds"}
