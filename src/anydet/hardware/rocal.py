"""AMD's rocAL as the source of training images.

It reads, shuffles, shards, decodes and resizes. Boxes, polygons and classes come from our index,
by image id: rocAL's own would skip the audit, renumber the classes and lose run-length masks.
"""

import ctypes
import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from anydet.data.cache import cache_entry
from anydet.data.canvases import Size, scaled
from anydet.data.fitting import size_for_classifier
from anydet.data.image_cache import ImageSource
from anydet.data.images import DECODE_ERRORS, orientation, read_image
from anydet.data.index import Index
from anydet.data.loaders import Loaders
from anydet.data.placement import largest_size
from anydet.data.plans import BatchPlan, canvas_of_rows
from anydet.data.settings import AugmentSettings
from anydet.errors import UserError, first_line
from anydet.structures import Batch


def why_rocal_missing() -> str | None:
    try:
        import_module("amd.rocal.pipeline")
    except ImportError as error:
        return (
            f"rocAL cannot be imported ({first_line(error)}). Install it from AMD's repository, "
            "and add /opt/rocm/lib to PYTHONPATH."
        )
    return None


def _is_plain_jpeg(index: Index, row: int) -> bool:
    """rocAL's decoder takes JPEG alone, and ignores EXIF."""
    with suppress(*DECODE_ERRORS), Image.open(index.file(row)) as image:
        as_labelled = (image.height, image.width) == index.size(row)
        unturned = orientation(image) == 1 or not index.upright[row]
        return image.format == "JPEG" and image.mode == "RGB" and as_labelled and unturned
    return False


def _stage(index: Index) -> tuple[Path, np.ndarray]:
    """Return one flat folder with a COCO file, as rocAL's reader wants, and the row of each id."""
    # A shard is a range of names, so without this mixing a rank would see only some classes.
    rows = np.random.default_rng(0).permutation(len(index))
    content = (a.tobytes() for a in (index.files.values, index.digests, index.upright, index.sizes))
    with cache_entry("rocal", *content) as folder:
        if not (folder / "images.json").exists():
            shutil.rmtree(folder / "images", ignore_errors=True)
            (folder / "images").mkdir()
            images = []
            for number, row in enumerate(rows.tolist(), 1):
                path, (height, width) = folder / "images" / f"{number:012d}.jpg", index.size(row)
                if _is_plain_jpeg(index, row):
                    path.symlink_to(index.file(row))
                else:
                    read_image(index, row).resize((width, height)).save(
                        path, quality=98, subsampling=0
                    )
                images.append(
                    {"id": number, "file_name": path.name, "height": height, "width": width}
                )
            # The reader passes over an image without objects, so each gets one.
            dummy = {"category_id": 1, "bbox": [0, 0, 1, 1], "area": 1, "iscrowd": 0}
            objects = [{"id": image["id"], "image_id": image["id"], **dummy} for image in images]
            listing = {"images": images, "annotations": objects, "categories": [{"id": 1}]}
            (folder / "partial").write_text(json.dumps(listing), encoding="utf-8")
            (folder / "partial").replace(folder / "images.json")
    return folder, rows


@dataclass(frozen=True)
class RocalImages:
    """An endless stream of one rank's images, each fitted into a square of `side`."""

    index: Index
    side: int
    batch_size: int
    seed: int = 0
    gpu: int | None = None
    rank: int = 0
    ranks: int = 1

    def _pipeline(self, folder: Path) -> Any:
        from amd.rocal import fn, types
        from amd.rocal.pipeline import Pipeline

        pipeline = Pipeline(
            batch_size=self.batch_size,
            num_threads=torch.get_num_threads(),
            device_id=self.gpu or 0,
            seed=self.seed % 2**31,
            rocal_cpu=self.gpu is None,
            tensor_layout=types.NHWC,
            tensor_dtype=types.FLOAT,
        )
        listing, (height, width) = str(folder / "images.json"), self.index.sizes.max(0).tolist()
        with pipeline:
            files, _, _ = fn.readers.coco(annotations_file=listing)
            # Sharding belongs to the decoder, and its default shrinks all past 1,000 pixels.
            images = fn.decoders.image(
                files,
                file_root=str(folder / "images"),
                annotations_file=listing,
                output_type=types.RGB,
                shard_id=self.rank,
                num_shards=self.ranks,
                random_shuffle=True,
                max_decoded_width=width,
                max_decoded_height=height,
            )
            pipeline.set_outputs(
                fn.resize(
                    images,
                    resize_width=self.side,
                    resize_height=self.side,
                    scaling_mode=types.SCALING_MODE_NOT_LARGER,
                    interpolation_type=types.TRIANGULAR_INTERPOLATION,
                    output_layout=types.NHWC,
                    output_dtype=types.UINT8,
                )
            )
        try:
            pipeline.build()
        except SystemExit:  # it exits with 0
            raise UserError("rocAL could not build its graph. Use data.loader=torch.") from None
        return pipeline

    def __iter__(self) -> Iterator[list[tuple[int, Image.Image]]]:
        from amd.rocal import types

        folder, rows = _stage(self.index)
        pipeline = self._pipeline(folder)
        try:
            while True:
                if pipeline.rocal_run():  # the end of the shard; it never rewinds by itself
                    pipeline.rocal_reset_loaders()
                    if pipeline.rocal_run():
                        raise UserError("rocAL delivers no images. Use data.loader=torch.")
                (tensor,) = pipeline.get_output_tensors()
                pixels = np.empty(tensor.dimensions(), np.uint8)  # its own buffer is reused
                tensor.copy_data(ctypes.c_void_p(pixels.ctypes.data), types.HOST_MEMORY)
                pipeline.get_image_id(ids := np.zeros(self.batch_size, np.int32))
                batch = []
                for row, square in zip(rows[ids - 1].tolist(), pixels, strict=True):
                    height, width = scaled(size := self.index.size(row), self.side / max(size))
                    batch.append((row, Image.fromarray(square[:height, :width])))
                yield batch
        finally:
            pipeline.rocal_release()


@dataclass(frozen=True)
class _Delivered(ImageSource):
    current: dict[int, Image.Image] = field(default_factory=dict)

    def for_training(self, row: int, size: Size, largest: Size) -> Image.Image:
        return self.current[row]


@dataclass(frozen=True)
class _Stream:
    """rocAL's idea of a length differs between its versions, so this has its own."""

    loaders: Loaders
    images: RocalImages
    augment: AugmentSettings
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Batch]:
        index, rules = self.images.index, self.loaders.settings.preprocessing
        batches = self.loaders.batches(source := _Delivered(index), self.augment)
        for number, delivered in zip(self.numbers, self.images, strict=False):
            source.current.clear()
            source.current.update(delivered)
            rng = np.random.default_rng([self.images.seed, number, self.images.rank])
            rows, scale = [row for row, _ in delivered], float(rng.choice(self.augment.scales))
            seeds = rng.integers(2**32, size=len(rows)).tolist()
            yield batches[BatchPlan(rows, canvas_of_rows(index, rows, rules, scale), seeds, scale)]


@dataclass(frozen=True)
class RocalLoaders(Loaders):
    """Validation keeps our own loader, so that scores do not depend on the vendor."""

    gpu: int | None = None

    def training(
        self, index: Index, augment: AugmentSettings, seed: int, batches: range, epoch_length: int
    ) -> _Stream:
        rules, side = self.settings.preprocessing, 1
        for size in set(map(index.size, range(len(index)))):
            needed = (
                largest_size(size, rules, augment)
                if index.has_boxes
                else size_for_classifier(size, rules)
            )
            side = max(side, min(max(needed), max(size)))
        count = self.settings.batch_size
        images = RocalImages(
            index, side, count, seed + batches.start, self.gpu, self.rank, self.ranks
        )
        return _Stream(self, images, augment, batches)
