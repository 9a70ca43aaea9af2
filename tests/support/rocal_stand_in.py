"""A stand-in for the part of rocAL that we use, with the behaviour that catches people out.

Its shards are ranges of names; it decodes JPEG alone, without EXIF, and shrinks what passes
`max_decoded_*`; it passes over images without objects; its one buffer is reused, with old pixels
outside each image; the last batch repeats an image; it never rewinds; and `build` exits with 0.
"""

import ctypes
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

NAMES = "NHWC NCHW FLOAT UINT8 RGB HOST_MEMORY DEVICE_MEMORY SCALING_MODE_DEFAULT "
NAMES += "SCALING_MODE_NOT_LARGER LINEAR_INTERPOLATION TRIANGULAR_INTERPOLATION"
types = SimpleNamespace(**{name: name for name in NAMES.split()})


class Pipeline:
    current, made, builds = None, [], True

    def __init__(
        self,
        batch_size,
        num_threads,
        device_id,
        seed,
        *,
        rocal_cpu=False,
        tensor_layout,
        tensor_dtype,
    ):
        self.batch_size, self.rng, self.on_cpu = batch_size, np.random.default_rng(seed), rocal_cpu
        self.released = False
        Pipeline.made.append(self)

    def __enter__(self):
        Pipeline.current = self

    def __exit__(self, *error):
        pass

    def set_outputs(self, output):
        self.buffer = np.full((self.batch_size, *output, 3), 255, np.uint8)

    def build(self):
        if not self.builds:
            sys.exit(0)
        self.rocal_reset_loaders()

    def rocal_reset_loaders(self):
        self.waiting = [
            self.shard[n]
            for n in (self.rng.permutation if self.shuffles else range)(len(self.shard))
        ]

    def rocal_run(self):
        if not self.waiting:
            return 1
        self.batch, self.waiting = self.waiting[: self.batch_size], self.waiting[self.batch_size :]
        self.batch += self.batch[-1:] * (self.batch_size - len(self.batch))
        for square, path in zip(self.buffer, self.batch, strict=True):
            image = Image.open(path, formats=["JPEG"]).convert("RGB")
            while image.width > self.limit[0] or image.height > self.limit[1]:
                image = image.reduce(2)
            scale = min(square.shape[0] / image.height, square.shape[1] / image.width)
            size = (round(image.width * scale), round(image.height * scale))
            image = image.resize(
                size if self.keeps_shape else square.shape[1::-1], Image.Resampling.BILINEAR
            )
            square[: image.height, : image.width] = image
        return 0

    def get_output_tensors(self):
        def copy_data(pointer, memory):
            assert memory == types.HOST_MEMORY
            ctypes.memmove(pointer, self.buffer.ctypes.data, self.buffer.nbytes)

        return [SimpleNamespace(dimensions=lambda: list(self.buffer.shape), copy_data=copy_data)]

    def get_image_id(self, array):
        assert array.dtype == np.int32
        array[:] = [int(path.stem) for path in self.batch]

    def rocal_release(self):
        self.released = True


def coco(annotations_file):
    content = json.loads(Path(annotations_file).read_text(encoding="utf-8"))
    labelled = {item["image_id"] for item in content["annotations"]}
    return {image["file_name"] for image in content["images"] if image["id"] in labelled}, [], []


def image(
    names,
    *,
    file_root,
    annotations_file,
    output_type,
    shard_id=0,
    num_shards=1,
    random_shuffle=False,
    max_decoded_width=1000,
    max_decoded_height=1000,
):
    pipeline = Pipeline.current
    paths = sorted(path for path in Path(file_root).iterdir() if path.name in names)
    start, end = (len(paths) * n // num_shards for n in (shard_id, shard_id + 1))
    pipeline.shard, pipeline.shuffles = paths[start:end], random_shuffle
    pipeline.limit = max_decoded_width, max_decoded_height


def resize(
    images,
    *,
    resize_width,
    resize_height,
    scaling_mode=types.SCALING_MODE_DEFAULT,
    interpolation_type,
    output_layout,
    output_dtype,
):
    assert (output_layout, output_dtype) == (types.NHWC, types.UINT8)
    Pipeline.current.keeps_shape = scaling_mode == types.SCALING_MODE_NOT_LARGER
    return resize_height, resize_width


def install(monkeypatch):
    fn = SimpleNamespace(
        readers=SimpleNamespace(coco=coco), decoders=SimpleNamespace(image=image), resize=resize
    )
    monkeypatch.setattr(Pipeline, "made", [])
    monkeypatch.setitem(sys.modules, "amd", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "amd.rocal", SimpleNamespace(fn=fn, types=types))
    monkeypatch.setitem(sys.modules, "amd.rocal.pipeline", SimpleNamespace(Pipeline=Pipeline))
    return fn
