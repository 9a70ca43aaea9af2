"""A stand-in for part of rocAL 2.3, with its signatures and the behaviour that catches people out.

- Statuses are pybind11 enums, so all are true. The end of the data and a failure share one.
- The COCO reader skips symbolic links, and images without objects. The file reader follows links.
  Both sort by name, shuffle without the seed, and fill the last batch with one image.
- Decoders take JPEG alone, without EXIF, and shrink what passes `max_decoded_*`. Another image of
  the batch replaces one that fails. Only `device="gpu"` selects the GPU's, which is stricter, and
  which runs on the GPU that has the shard's number. If it is not built in, only a status says so.
- The output buffer is reused, with old pixels outside each image. `build` exits with 0.

tests/hardware/test_rocal.py runs its CPU tests on the real library too, where that is installed.
The GPU's decoder is written from the sources of rocAL and rocJPEG alone.
"""

import ctypes
import json
import os
import random
import sys
from enum import Enum
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from PIL import Image

NAMES = "OK RUNTIME_ERROR NHWC NCHW FLOAT UINT8 RGB HOST_MEMORY DEVICE_MEMORY SCALING_MODE_DEFAULT "
NAMES += "SCALING_MODE_NOT_LARGER LINEAR_INTERPOLATION TRIANGULAR_INTERPOLATION DECODER_TJPEG "
NAMES += "USER_GIVEN_SIZE_ORIG LAST_BATCH_FILL"
types = Enum("types", NAMES, start=0)


def _log():
    return Path(os.environ["ANYDET_CACHE"], "rocal_stand_in.log")


class Crash(BaseException):
    """Where the real library would end its process."""


def _gpu_decodes(image):
    if max(image.size) > 4096:
        raise Crash("the oldest cards refuse this size")
    first, *others = [(x, y) for _, x, y, _ in image.layer]
    sampled = max(first) <= 2 and all(other == (1, 1) for other in others)
    return sampled and min(image.size) >= 64 and not image.info.get("progressive")


class Tensor:
    def __init__(self, count, height, width):
        self._pixels = np.full((count, height, width, 3), 255, np.uint8)
        self._regions = np.zeros((count, 4), np.uint32)

    def dimensions(self):
        return list(self._pixels.shape)

    def copy_data(self, pointer, memory, /):
        assert memory == types.HOST_MEMORY
        ctypes.memmove(pointer, self._pixels.ctypes.data, self._pixels.nbytes)

    def copy_roi(self, array, /):
        assert array.nbytes == self._regions.nbytes
        ctypes.memmove(array.ctypes.data, self._regions.ctypes.data, array.nbytes)


class Pipeline:
    builds, has_rocjpeg = True, True
    _current_pipeline = None

    def __init__(
        self,
        batch_size=-1,
        num_threads=0,
        device_id=0,
        seed=1,
        exec_pipelined=True,
        prefetch_queue_depth=2,
        exec_async=True,
        bytes_per_sample=0,
        rocal_cpu=False,
        max_streams=-1,
        default_cuda_stream_priority=0,
        tensor_layout=types.NCHW,
        reverse_channels=False,
        mean=None,
        std=None,
        tensor_dtype=types.FLOAT,
        output_memory_type=None,
    ):
        print("Pipeline has been created succesfully")
        self._batch_size, self._decoder_gpu, self._error = batch_size, None, ""
        self._graph_gpu = None if rocal_cpu else device_id

    def __enter__(self):
        Pipeline._current_pipeline = self
        return self

    def __exit__(self, *error):
        pass

    def set_outputs(self, *output_list):
        (self._output,) = output_list

    def get_handle(self):
        return self

    def build(self):
        if self._error:
            raise Crash("the graph has no decoder")
        if not self.builds:
            sys.exit(0)
        self.rocal_reset_loaders()
        return self

    def rocal_reset_loaders(self):
        self._waiting = self._shard + self._shard[-1:] * (-len(self._shard) % self._batch_size)
        if self._shuffles:
            random.Random().shuffle(self._waiting)
        return types.OK

    def _decode(self, path):
        try:
            with Image.open(path, formats=["JPEG"]) as file:
                if self._decoder_gpu is not None and not _gpu_decodes(file):
                    return None
                image = file.convert("RGB")
        except OSError:
            return None
        while image.width > self._limit[0] or image.height > self._limit[1]:
            image = image.reduce(2)
        return image

    def rocal_run(self):
        self._waiting = [path for path in self._waiting if path.exists()]
        if len(self._waiting) < self._batch_size:
            return types.RUNTIME_ERROR
        batch = [(path, self._decode(path)) for path in self._waiting[: self._batch_size]]
        del self._waiting[: self._batch_size]
        sound = [(path, image) for path, image in batch if image]
        if not sound:
            raise Crash("All images in the batch failed decoding")
        batch = [(path, image) if image else sound[-1] for path, image in batch]
        self._names = [path.name for path, _ in batch]
        for n, (_, image) in enumerate(batch):
            height, width = self._output._pixels.shape[1:3]
            if self._keeps_shape:
                scale = min(height / image.height, width / image.width)
                height, width = int(image.height * scale + 0.5), int(image.width * scale + 0.5)
            resized = image.resize((width, height), Image.Resampling.BILINEAR)
            self._output._pixels[n, :height, :width] = resized
            self._output._regions[n] = 0, 0, width, height
        return types.OK

    def get_output_tensors(self):
        return [self._output]

    def get_image_labels(self):
        return np.array([self._labels[name] for name in self._names], np.int32)

    def get_image_id(self, array):
        assert array.dtype == np.int32
        array[:] = self.get_image_labels()

    def rocal_release(self):
        if self._error:
            raise Crash("it frees buffers that it never made")
        record = {
            "process": os.getpid(),
            "visible": os.environ.get("HIP_VISIBLE_DEVICES"),
            "graph_gpu": self._graph_gpu,
            "decoder_gpu": self._decoder_gpu,
        }
        with _log().open("a", encoding="utf-8") as log:
            log.write(json.dumps(record) + "\n")
        return types.OK


def coco(
    annotations_file="",
    ltrb=True,
    masks=False,
    ratio=False,
    avoid_class_remapping=False,
    pixelwise_masks=False,
    is_box_encoder=False,
    is_box_iou_matcher=False,
    aspect_ratio_grouping=False,
    stick_to_shard=False,
    pad_last_batch=False,
):
    pipeline = Pipeline._current_pipeline
    content = json.loads(Path(annotations_file).read_text(encoding="utf-8"))
    labelled = {item["image_id"] for item in content["annotations"]}
    images = [image for image in content["images"] if image["id"] in labelled]
    pipeline._labels = {image["file_name"]: image["id"] for image in images}
    pipeline._follows_links = False
    return object(), [], []


def file(file_root, file_filters=None, file_list="", stick_to_shard=False, pad_last_batch=False):
    """The list gives labels alone. The files and their order come from the decoder's folder."""
    pipeline = Pipeline._current_pipeline
    lines = map(str.split, Path(file_list).read_text(encoding="utf-8").splitlines())
    pipeline._labels = {Path(name).name: int(label) for name, label in lines}
    pipeline._follows_links = True
    return object(), []


def image(
    *inputs,
    user_feature_key_map=None,
    path="",
    file_root="",
    annotations_file="",
    index_path="",
    shard_id=0,
    num_shards=1,
    random_shuffle=False,
    output_type=types.RGB,
    decoder_type=types.DECODER_TJPEG,
    device=None,
    decode_size_policy=types.USER_GIVEN_SIZE_ORIG,
    max_decoded_width=1000,
    max_decoded_height=1000,
    last_batch_policy=types.LAST_BATCH_FILL,
    pad_last_batch=True,
    stick_to_shard=True,
    shard_size=-1,
):
    pipeline = Pipeline._current_pipeline
    if device == "gpu":
        if not pipeline.has_rocjpeg:
            pipeline._error = " { create_decoder } Unsupported decoder type 7"
            return object()
        pipeline._decoder_gpu = shard_id
    paths = [
        path
        for path in sorted(Path(file_root).iterdir())
        if path.name in pipeline._labels
        and path.is_file()
        and (pipeline._follows_links or not path.is_symlink())
    ]
    if not paths:
        raise Crash("Did not load any file")
    start, end = (len(paths) * n // num_shards for n in (shard_id, shard_id + 1))
    pipeline._shard, pipeline._shuffles = paths[start:end], random_shuffle
    pipeline._limit = max_decoded_width, max_decoded_height
    return object()


def resize(
    *inputs,
    max_size=(),
    resize_longer=0,
    resize_shorter=0,
    resize_width=0,
    resize_height=0,
    scaling_mode=types.SCALING_MODE_DEFAULT,
    interpolation_type=types.LINEAR_INTERPOLATION,
    antialias=True,
    device=None,
    output_layout=types.NHWC,
    output_dtype=types.UINT8,
):
    assert (output_layout, output_dtype) == (types.NHWC, types.UINT8)
    pipeline = Pipeline._current_pipeline
    pipeline._keeps_shape = scaling_mode == types.SCALING_MODE_NOT_LARGER
    return Tensor(pipeline._batch_size, resize_height, resize_width)


def modules():
    readers, decoders = SimpleNamespace(coco=coco, file=file), SimpleNamespace(image=image)
    fn = SimpleNamespace(readers=readers, decoders=decoders, resize=resize)
    contents = {
        "amd": {},
        "amd.rocal": {"fn": fn, "types": types},
        "amd.rocal.pipeline": {"Pipeline": Pipeline},
        "rocal_pybind": {
            "getStatus": lambda handle: types.RUNTIME_ERROR if handle._error else types.OK,
            "rocalGetErrorMessage": lambda handle: handle._error,
        },
    }
    made = {name: ModuleType(name) for name in contents}
    for name, module in made.items():
        vars(module).update(contents[name], __path__=[])
    return made


def released():
    """A record of each pipeline that any process has released since `install`."""
    lines = _log().read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def install(monkeypatch):
    """Return `amd.rocal.fn`."""
    _log().write_bytes(b"")
    monkeypatch.syspath_prepend(Path(__file__).with_name("rocal_path"))
    for name, module in modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return sys.modules["amd.rocal"].fn
