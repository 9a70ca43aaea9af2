"""The transforms that `augment.transforms` names, applied to an image with its objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anydet.base.instantiation import instantiate
from anydet.batches.transforms.fields import Field, PlacedObject
from anydet.batches.transforms.seeding import all_seeded
from anydet.datasets.images import resize
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.preprocessing import scaled
from anydet_runtime.structures import Size

_KEY = "augment.transforms"


class CustomTransforms:
    """torchvision v2 transforms, or any callables that take and return what those do."""

    def __init__(self, settings: Sequence[dict[str, Any]]) -> None:
        self.transforms = instantiate(settings, _KEY)
        for n, transform in enumerate(self.transforms):
            if not callable(transform):
                raise UserError(f"{_KEY}[{n}] is not a transform. Give it a _target_.")

    def __bool__(self) -> bool:
        return bool(self.transforms)

    def _apply(
        self, seed: int, pixels: Tensor, *target: dict[str, Tensor], fields: Sequence[Field] = ()
    ) -> tuple[Any, ...]:
        """Return uint8 [3, h, w], followed by the target if there is one."""
        from torchvision import tv_tensors

        sample: Any = (tv_tensors.Image(pixels.contiguous()), *target)
        with all_seeded(seed):
            for n, transform in enumerate(self.transforms):
                step = transform
                for field in fields:
                    step = field.adapted(step)
                try:
                    sample = step(*sample) if target else (step(*sample),)
                except Exception as error:  # whatever a user's transform raises
                    raise UserError(f"{_KEY}[{n}] has failed: {first_line(error)}.") from error
        image = sample[0]
        if not (isinstance(image, Tensor) and image.dtype == torch.uint8):
            raise UserError(
                f"{_KEY} must leave the image a uint8 tensor. Drop ToDtype, Normalize and the "
                "like: each model normalises its own input."
            )
        return image.as_subclass(Tensor).expand(3, -1, -1), *sample[1:]

    def for_classifier(self, pixels: Tensor, seed: int) -> Tensor:
        """uint8 [3, side, side] -> the same shape."""
        return resize(self._apply(seed, pixels)[0], (pixels.shape[1], pixels.shape[2]))

    def for_detector(
        self,
        pixels: Tensor,
        objects: list[PlacedObject],
        fields: Sequence[Field],
        canvas: Size,
        seed: int,
    ) -> tuple[Tensor, list[PlacedObject]]:
        """Transform uint8 [3, h, w] with its objects. A result larger than `canvas` is shrunk."""
        from torchvision import tv_tensors

        size = pixels.shape[1], pixels.shape[2]
        boxes = np.array([each.box for each in objects], np.float32).reshape(-1, 4)
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
            "labels": torch.tensor([each.label for each in objects], dtype=torch.int64),
        }
        target |= {field.name: field.for_transforms(objects, size) for field in fields}
        pixels, target = self._apply(seed, pixels, target, fields=fields)
        size, labels = (pixels.shape[1], pixels.shape[2]), target["labels"].tolist()
        clipped = zip(
            target["boxes"].numpy().reshape(-1, 4).clip(0, size[::-1] * 2), labels, strict=False
        )
        moved: list[PlacedObject | None] = [PlacedObject(box, label, {}) for box, label in clipped]
        for field in fields:
            rows = zip(target[field.name].numpy(), moved, strict=False)
            moved = [each and field.from_transforms(row, each) for row, each in rows]
        seen = [each for each in moved if each and (each.box[2:] - each.box[:2]).min() >= 1]
        fitted = scaled(size, min(1, canvas[0] / size[0], canvas[1] / size[1]))
        factor = np.tile(np.divide(fitted, size)[::-1], 2)
        kept = [each._replace(box=each.box * factor) for each in seen]
        return resize(pixels, fitted), kept
