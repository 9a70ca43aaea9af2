"""From an image and its boxes to a mask within each box."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from anydet.datasets.images import as_pixels, resize
from anydet.hardware.selection import Hardware
from anydet.models.sam import Encoding, MaskLogits, Sam
from anydet.workflows.label.crops import crops_for
from anydet_runtime.outputs.run_lengths import compress, encode_window
from anydet_runtime.structures import Size

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Drawn(NamedTuple):
    """The mask of one box."""

    score: float = 0.0  # the IoU that SAM expects
    counts: str = ""  # COCO's run lengths over the whole image; none if the mask is empty


def _within_box(answer: MaskLogits, crop: np.ndarray, box: np.ndarray, size: Size) -> Drawn:
    """The mask on the pixels whose centres lie in `box`. It and `crop` are corners in pixels."""
    left, top, right, bottom = pixels = box.round().astype(int)
    if right <= left or bottom <= top:
        return Drawn()
    logits = Image.fromarray(answer.logits.cpu().numpy())
    start, end = answer.window.numpy().reshape(2, 2) * (crop[2:] - crop[:2]) + crop[:2]
    part = ((pixels.reshape(2, 2) - start) / (end - start)).clip(0, 1) * logits.size
    sides = right - left, bottom - top
    mask = np.asarray(logits.resize(sides, Image.Resampling.BILINEAR, tuple(part.ravel()))) > 0
    if not mask.any():
        return Drawn()
    counts = compress(encode_window(mask, top, left, size), size)["counts"]
    return Drawn(round(answer.score.item(), 4), counts)


class Masker:
    """The SAM 2 whose files are in `folder`, on a device."""

    def __init__(self, folder: Path, hardware: Hardware) -> None:
        self.hardware, backend = hardware, hardware.backend
        self.sam = Sam(folder, _DTYPES[hardware.precision], backend.compiles_per_shape)
        self.sam.to(hardware.device)
        self._boxes_at_once = 4 if backend.name == "cpu" else 32  # more would overflow its caches

    def _encode(self, image: Image.Image, shares: np.ndarray) -> Encoding:
        part = image.crop(tuple((shares * np.tile(image.size, 2)).round().tolist()))
        pixels = resize(as_pixels(part), (self.sam.side, self.sam.side))
        encoding = self.sam.encode(pixels.to(self.hardware.device))
        self.hardware.backend.finish_step()
        return encoding

    def _decode(self, encoding: Encoding, shares: np.ndarray) -> list[MaskLogits]:
        count = self._boxes_at_once if self.sam.fixed_shapes else len(shares)
        answers = self.sam.decode(encoding, torch.tensor(np.resize(shares, (count, 4))).float())
        self.hardware.backend.finish_step()
        return answers[: len(shares)]

    @torch.no_grad()
    def draw(self, image: Image.Image, boxes: np.ndarray, size: Size) -> list[Drawn]:
        """For `boxes` [O, 4] of x, y, width and height, in a frame of `size` that `image` fills."""
        limits = np.tile(size[::-1], 2)
        corners = np.concatenate((boxes[:, :2], boxes[:, :2] + boxes[:, 2:]), 1).clip(0, limits)
        drawn, step = [Drawn()] * len(boxes), self._boxes_at_once
        with self.hardware.kernel_settings():
            for crop, rows in crops_for(corners, size):
                encoding = self._encode(image, crop / limits)
                shares = (corners - np.tile(crop[:2], 2)) / np.tile(crop[2:] - crop[:2], 2)
                for batch in np.split(rows, range(step, len(rows), step)):
                    answers = self._decode(encoding, shares[batch])
                    for row, answer in zip(batch, answers, strict=True):
                        drawn[row] = _within_box(answer, crop, corners[row], size)
        return drawn
