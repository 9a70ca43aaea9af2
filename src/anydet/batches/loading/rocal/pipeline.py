"""The rocAL graph that reads, decodes and resizes images, in an order that we give."""

import ctypes
import io
from collections.abc import Generator
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

from anydet.batches.loading.rocal.files import JpegFiles
from anydet.datasets.images import read_image
from anydet_runtime.errors import UserError
from anydet_runtime.preprocessing import scaled


def _write_links(files: JpegFiles, rows: list[int], folder: Path) -> None:
    """Write a numbered link to each row's file, and a list that labels each link with its row.

    The file reader takes a folder in the order of its names. It follows symbolic links, which the
    COCO reader skips. Hard links would change the dataset's files: their link counts and ctimes.
    """
    (folder / "images").mkdir()
    with (folder / "rows.txt").open("w", encoding="ascii") as listing:
        for number, row in enumerate(rows):
            name = f"{number:09d}.jpg"
            (folder / "images" / name).symlink_to(files.path(row).absolute())
            listing.write(f"{name} {row}\n")


def _new_pipeline(batch_size: int, on_gpu: bool) -> Any:
    from amd.rocal.pipeline import Pipeline

    with redirect_stdout(io.StringIO()):  # it announces itself
        return Pipeline(
            batch_size=batch_size,
            num_threads=torch.get_num_threads(),
            device_id=0,
            rocal_cpu=not on_gpu,
        )


def _check_decoder(pipeline: Any, for_gpu: bool) -> None:
    """A decoder that fails to start raises nothing, and the process crashes later."""
    from amd.rocal import types

    library, handle = import_module("rocal_pybind"), pipeline.get_handle()
    if library.getStatus(handle) != types.OK:
        cause = library.rocalGetErrorMessage(handle).strip()
        cure = "Install a rocAL that has rocJPEG, or use" if for_gpu else "Use"
        raise UserError(f"rocAL could not start its decoder ({cause}). {cure} data.loader=torch.")


def _define_graph(pipeline: Any, files: JpegFiles, folder: Path) -> None:
    from amd.rocal import fn, types

    links, (height, width) = str(folder / "images"), files.sizes.max(0).tolist()
    with pipeline:
        encoded, _ = fn.readers.file(file_root=links, file_list=str(folder / "rows.txt"))
        images = fn.decoders.image(
            encoded,
            file_root=links,
            device="gpu" if files.for_gpu else "cpu",
            output_type=types.RGB,
            random_shuffle=False,
            max_decoded_width=width,  # the defaults shrink whatever passes 1,000 pixels
            max_decoded_height=height,
        )
        _check_decoder(pipeline, files.for_gpu)
        pipeline.set_outputs(
            fn.resize(
                images,
                resize_width=files.side,
                resize_height=files.side,
                scaling_mode=types.SCALING_MODE_NOT_LARGER,
                interpolation_type=types.TRIANGULAR_INTERPOLATION,
                output_layout=types.NHWC,
                output_dtype=types.UINT8,
            )
        )


def _build(pipeline: Any) -> None:
    try:
        pipeline.build()
    except SystemExit:  # it exits with 0
        raise UserError("rocAL could not build its graph. Use data.loader=torch.") from None


def _wrong_delivery(files: JpegFiles, rows: list[int]) -> UserError:
    for row in rows:
        read_image(files.index, row)  # which names a file that is lost or damaged
    return UserError(
        f"rocAL did not deliver the batch of {files.index.file(rows[0])} as it was asked to. If "
        f"files have changed, delete {files.folder} and start again. Or use data.loader=torch."
    )


def _next_images(pipeline: Any, files: JpegFiles, rows: list[int]) -> list[Image.Image]:
    from amd.rocal import types

    if pipeline.rocal_run() != types.OK:  # every status is true, OK too
        raise _wrong_delivery(files, rows)
    (tensor,) = pipeline.get_output_tensors()
    squares = np.empty(tensor.dimensions(), np.uint8)  # its own buffer is reused
    tensor.copy_data(ctypes.c_void_p(squares.ctypes.data), types.HOST_MEMORY)
    regions = np.zeros((len(rows), 4), np.int32)  # x, y, width, height
    tensor.copy_roi(regions)
    sizes = regions[:, [3, 2]]
    expected = [scaled(size, files.side / max(size)) for size in files.sizes[rows].tolist()]
    # It passes over a lost file, and replaces a damaged one with its neighbour, in silence.
    if pipeline.get_image_labels().tolist() != rows or abs(sizes - expected).max() > 1:
        raise _wrong_delivery(files, rows)
    return [
        Image.fromarray(square[:height, :width])
        for square, (height, width) in zip(squares, sizes, strict=True)
    ]


def decoded(
    files: JpegFiles, batches: list[list[int]], on_gpu: bool, scratch: Path
) -> Generator[list[Image.Image], None, None]:
    """Yield the images of each batch of rows. The batches are of one size.

    With `on_gpu`, this uses the first GPU that the process sees: rocAL takes the number of the
    decoder's GPU from the shard, whatever `device_id` says.
    """
    for row in batches[0]:  # with no file to read, rocAL would crash
        if not files.path(row).exists():
            raise _wrong_delivery(files, [row])
    with TemporaryDirectory(dir=scratch) as folder:
        _write_links(files, [row for rows in batches for row in rows], Path(folder))
        pipeline = _new_pipeline(len(batches[0]), on_gpu)
        _define_graph(pipeline, files, Path(folder))  # releasing one without a decoder can crash
        try:
            _build(pipeline)
            for rows in batches:
                yield _next_images(pipeline, files, rows)
        finally:
            pipeline.rocal_release()
