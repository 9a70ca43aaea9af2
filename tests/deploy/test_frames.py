"""A video's frames are read as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image, ImageDraw, ImageOps

from anydet_runtime.errors import UserError
from anydet_runtime.inputs.finding import find_images
from anydet_runtime.inputs.frames import read_film

RED_IN_BT2020 = np.array([0.6274, 0.0691, 0.0164])  # BT.709's red in linear light, from BT.2087


def write_frame(path, frame, codec="libx264", rotation=0, **context):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25)
        stream.width, stream.height = frame.width, frame.height
        for name, value in context.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(rotation)
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "stored_width", "rotation"),
    [("camcorder.MTS", 96, 0), ("dashcam.ts", 128, 0), ("dvd.mkv", 144, 0), ("turned.mp4", 64, 90)],
)
def test_a_square_stays_square_whatever_the_shape_of_the_pixels(
    tmp_path, name, stored_width, rotation
):
    scene = Image.new("RGB", (128, 96))
    ImageDraw.Draw(scene).rectangle((16, 32, 63, 79), fill="white")
    stored = av.VideoFrame.from_image(scene.resize((stored_width, 96)))
    aspect = Fraction(128, stored_width)
    write_frame(tmp_path / name, stored, rotation=rotation, sample_aspect_ratio=aspect)
    assert find_images(str(tmp_path)) == (tmp_path, [name])
    (frame,) = read_film(tmp_path / name)
    expected = scene.rotate(rotation, expand=True)
    assert frame.image.size == expected.size
    bright = frame.image.convert("L").point(lambda value: value > 127)
    assert bright.getbbox() == expected.getbbox()


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize("flip", ["", "hflip", "vflip"])
def test_a_display_matrix_turns_and_mirrors(tmp_path, rotation, flip):
    stored = Image.new("RGB", (64, 48))
    stored.paste("white", (8, 4, 24, 12))
    with av.open(str(path := tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("png", 25)
        stream.width, stream.height, stream.pix_fmt = 64, 48, "rgb24"
        stream.set_display_rotation(rotation, **({flip: True} if flip else {}))
        container.mux([*stream.encode(av.VideoFrame.from_image(stored)), *stream.encode()])
    expected = stored.rotate(rotation, expand=True)  # FFmpeg mirrors after turning
    expected = {"hflip": ImageOps.mirror, "vflip": ImageOps.flip, "": Image.Image.copy}[flip](
        expected
    )
    (frame,) = read_film(path)
    assert np.array_equal(frame.image, expected)


def test_pixels_so_wide_that_a_frame_would_fill_the_memory_are_refused(tmp_path):
    stored = av.VideoFrame.from_image(Image.new("RGB", (1920, 1080)))
    path = write_frame(tmp_path / "wide.mp4", stored, sample_aspect_ratio=Fraction(200))
    with pytest.raises(UserError, match=r"wide\.mp4 cannot be read"):
        list(read_film(path))


def pq_signal(light):
    """BT.2100's signal for light, where 1 is BT.2408's reference white of 203 cd/m²."""
    power = (light * 203 / 10000) ** (2610 / 16384)
    return ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)


def hlg_signal(light):
    """The same for HLG, whose reference white is a signal of 0.75."""
    scene = light * 0.265
    upper = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(
    ("transfer", "signal"),
    [(ColorTrc.SMPTE2084, pq_signal), (ColorTrc.ARIB_STD_B67, hlg_signal)],
    ids=["pq", "hlg"],
)
def test_hdr_keeps_white_white_and_red_red(tmp_path, transfer, signal):
    light = np.ones((32, 64, 3))
    light[:, 32:] = RED_IN_BT2020
    stored = av.VideoFrame.from_ndarray((signal(light) * 65535).astype(np.uint16), "rgb48le")
    tags = {"color_trc": transfer, "color_primaries": ColorPrimaries.BT2020}
    path = write_frame(tmp_path / "hdr.mkv", stored, "ffv1", pix_fmt="gbrp16le", **tags)
    (frame,) = read_film(path)
    white, (red, *others) = frame.image.getpixel((8, 8)), frame.image.getpixel((56, 8))
    assert min(white) > 240  # unconverted, it is a grey of 148 or 191
    assert red > 200 and max(others) < 50


def test_a_title_in_a_code_page_does_not_stop_the_reading(tmp_path):
    path = tmp_path / "camera.avi"
    with av.open(str(path), "w", metadata_encoding="cp1252") as container:
        container.metadata["title"] = "Köln"
        stream = container.add_stream("mpeg4", 25)
        container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (640, 480)))))
        container.mux(stream.encode())
    assert b"K\xf6ln" in path.read_bytes()
    assert [frame.image.size for frame in read_film(path)] == [(640, 480)]
