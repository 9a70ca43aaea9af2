"""Every file and page of a source reaches the model, or is listed, in little memory."""

import csv
import os
import struct
import threading
import time

import av
import numpy as np
import pytest
from PIL import Image, TiffImagePlugin
from support.datasets import write_image

from anydet import Predictor, UserError
from anydet_runtime.engines.description import Description
from anydet_runtime.inputs import backlog
from anydet_runtime.inputs.finding import find_images
from anydet_runtime.pictures.drawing import shrunk
from anydet_runtime.predict import sources
from anydet_runtime.predict.fitting import fit
from anydet_runtime.predict.sources import Source
from anydet_runtime.structures import LabelMap

BOXES = [(6, 8, 18, 20), (36, 14, 20, 22)]
CLASSIFIER = Description("classes", LabelMap(("a", "b"), (0, 1)), {"image_size": 32})


def read(place):
    """The middle pixel of each image, by file and number; and the files that are listed."""
    source, found = Source(*find_images(str(place))), {}
    for batch in source.read(CLASSIFIER, 4, Image.Image.copy):
        for name, (image, number, *_), _ in batch:
            found[name, number] = image.getpixel((image.width // 2, image.height // 2))[0]
    return found, source.unreadable


def write_stack(path, values, mode="L", previews=()):
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as file:
        for n, value in enumerate(values):
            page = Image.new(mode, (32 + n, 24), (value,) * 3 if mode == "RGB" else value)
            page.save(file, "TIFF", tiffinfo={254: int(n in previews)})
            file.newFrame()
    return path


@pytest.mark.parametrize("source", ["", "*"])
def test_files_are_known_by_their_content_and_the_rest_are_listed(tmp_path, source):
    videos = {"pi.h264": "h264", "cam.264": "h264", "tape.vob": "vob", "clip": "matroska"}
    for name, kind in videos.items():
        with av.open(str(tmp_path / name), "w", format=kind) as container:
            stream = container.add_stream("mpeg2video" if kind == "vob" else "libx264", 25)
            stream.width, stream.height = 64, 48
            for _ in range(3):
                container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48)))))
            container.mux(stream.encode())
    photo = Image.new("RGB", (64, 48))
    photo.save(tmp_path / "download", "JPEG")
    photo.save(tmp_path / "raw.nef", "TIFF")  # such a file starts with its thumbnail
    photo.save(tmp_path / "scan.pdf")
    (tmp_path / "art.nfo").write_text("FFmpeg would draw this.\n" * 99)
    (tmp_path / "labels.json").write_text("{}")
    (tmp_path / "empty").touch()
    listed = {"raw.nef", "scan.pdf", "art.nfo", "empty"}
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.jpg")
        (tmp_path / "moved.jpg").symlink_to("nowhere")
        listed |= {"pipe.jpg", "moved.jpg"}
    found, unreadable = read(tmp_path / source)
    assert set(found) == {("download", None), *((name, n) for name in videos for n in range(3))}
    assert set(unreadable) == listed
    assert "labels.json" in Source(*find_images(str(tmp_path / source))).describe()


def test_a_folder_that_cannot_be_opened_is_listed(tmp_path, monkeypatch):
    write_image(tmp_path / "a.png")
    (tmp_path / "locked").mkdir()
    monkeypatch.setattr(os, "access", lambda path, _: path.name != "locked")  # root may open all
    assert list(read(tmp_path)[1]) == ["locked"]


@pytest.mark.parametrize("mode", ["L", "RGB", "I;16", "F"])
def test_each_page_is_read_and_a_preview_is_none(tmp_path, mode):
    write_stack(tmp_path / "stack.tif", (10, 99, 20, 30), mode, previews=[1])
    write_stack(tmp_path / "map.tif", (40, 99), mode, previews=[1])
    pages = {("stack.tif", n): value for n, value in enumerate((10, 20, 30))}
    assert read(tmp_path) == (pages | {("map.tif", None): 40}, {})


def test_each_image_of_a_heic_file_is_read(tmp_path):
    import pillow_heif

    pillow_heif.from_pillow(Image.new("RGB", (64, 64))).save(tmp_path / "one.heic")
    burst = pillow_heif.from_pillow(Image.new("RGB", (64, 64)))
    burst.add_from_pillow(Image.new("RGB", (64, 64), "white"))
    burst.save(tmp_path / "two.heic", primary_index=1)
    assert read(tmp_path) == ({("one.heic", None): 0, ("two.heic", 0): 0, ("two.heic", 1): 255}, {})


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_damaged_stack_keeps_its_other_pages(tmp_path):
    content = write_stack(tmp_path / "hole.tif", (10, 20, 30)).read_bytes()
    with Image.open(tmp_path / "hole.tif") as stack:
        stack.seek(1)
        (start,) = stack.tag_v2[273]
    (tmp_path / "cut.tif").write_bytes(content[: start + 33 * 24])
    place = struct.pack("<HHI", 273, 4, 1)  # the tag that says where a page's pixels are
    moved = (place + struct.pack("<I", each) for each in (start, len(content)))
    (tmp_path / "hole.tif").write_bytes(content.replace(*moved))
    Image.new("L", (8, 8), 50).save(tmp_path / "huge.tif", description="ImageJ=1.54\nimages=900\n")
    found, unreadable = read(tmp_path)
    assert found == {
        ("cut.tif", 0): 10,
        ("cut.tif", 1): 20,
        ("hole.tif", 0): 10,
        ("hole.tif", 2): 30,
        ("huge.tif", 0): 50,
    }
    assert "page 2 and any later" in unreadable["cut.tif"] and "page 1" in unreadable["hole.tif"]
    assert "1 of its 900 pages" in unreadable["huge.tif"]


def test_a_stack_gives_a_row_and_a_picture_for_each_page(cli, trained):
    pages = [Image.open(write_image(cli.folder / f"{n}.png", boxes=BOXES[:n])) for n in (2, 0, 1)]
    pages[0].save(stack := cli.folder / "stack.tif", save_all=True, append_images=pages[1:])
    run = cli.predict(trained.path("best"), stack)
    with (run.folder / "counts.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["frame"], row["time"], int(row["total"])) for row in csv.DictReader(file)]
    predictor = Predictor(trained.path("best"), score_threshold="auto")
    assert rows == [(str(n), "", len(predictor.predict(page))) for n, page in enumerate(pages)]
    assert rows[0][2] > rows[1][2] == 0
    names = sorted(path.name for path in (run.folder / "pictures").iterdir())
    assert names == [f"stack.tif_00000{n}.jpg" for n in range(3)]
    with pytest.raises(UserError, match="several pages"):
        predictor.predict(stack)


def test_photos_are_shrunk_as_they_are_read_and_batches_are_limited_by_their_pixels(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sources, "_BATCH_PIXELS", 3 * 400 * 300)
    photo = Image.effect_noise((400, 300), 60).convert("RGB")
    for n in range(8):
        photo.save(tmp_path / f"{n}.bmp")
    source = Source(*find_images(str(tmp_path)))
    assert [len(batch) for batch in source.read(CLASSIFIER, 64, Image.Image.copy)] == [3, 3, 2]
    assert [
        len(batch) for batch in source.read(CLASSIFIER, 64, Image.Image.copy, accelerated=True)
    ] == [8]
    (batch,) = source.read(CLASSIFIER, 64, lambda image: shrunk(image, 40))
    assert [name for name, _, _ in batch] == source.names
    for _, frame, fitted in batch:
        assert frame.image.size == (40, 30) and fitted.size == (300, 400)
        assert np.array_equal(fitted.inputs["images"], fit(photo, CLASSIFIER).inputs["images"])


def test_jobs_run_side_by_side_within_the_limit(monkeypatch):
    monkeypatch.setattr(backlog, "_THREADS", 8)
    jobs, running, loads = backlog.Backlog(10), {}, []
    sizes, together = [3, 3, 3, 25, 6, 6, 2, 1], threading.Barrier(3, timeout=30)

    def job(n):
        running[n] = sizes[n]
        if n < 3:
            together.wait()
        time.sleep(0.005)
        loads.append(sum(running.copy().values()))
        del running[n]
        return n

    done = [x for n, size in enumerate(sizes) for x in jobs.add(lambda n=n: job(n), size)]
    assert [*done, *jobs.finish()] == list(range(8))
    assert [load for load in loads if load > 10] == [25]
