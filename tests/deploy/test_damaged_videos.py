"""A video gives every frame that can be decoded, and says if that is not all of them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import read_film

FRAMES = 40
KINDS = {
    "a.mp4": ("libx264", {"movflags": "faststart"}),
    "fragments.mp4": ("libx264", {"movflags": "frag_keyframe+empty_moov"}),
    "a.mkv": ("libx264", {}),
    "a.webm": ("libvpx", {}),
    "live.webm": ("libvpx", {"live": "1"}),  # it declares no length
    "a.ts": ("libx264", {}),
    "a.avi": ("mpeg4", {}),
    "a.flv": ("flv", {}),
    "a.h264": ("libx264", {}),
}


def write_video(path, pause=0, sound=0, tracks=1):
    """Frame n has the brightness 6n on its left. `pause` and `sound` are in seconds."""
    (codec, options), rng = KINDS[path.name], np.random.default_rng(0)
    with av.open(str(path), "w", options=options) as container:
        streams = [
            container.add_stream(
                codec,
                25,
                options={"g": "5", **({"sc_threshold": "0"} if codec == "libx264" else {})},
            )
            for _ in range(tracks)
        ]
        for stream in streams:
            stream.width, stream.height = 64, 48
        if sound:
            audio = container.add_stream("libopus" if codec == "libvpx" else "aac", 48000)
        for n in range(FRAMES):
            pixels = rng.integers(0, 255, (48, 64, 3), np.uint8)
            pixels[:, :32] = 6 * n
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = n + 25 * pause * (n > 15), Fraction(1, 25)
            for stream in streams:
                container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode())
        if sound:
            silence = np.zeros((2, 48000 * sound), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "stereo")
            samples.sample_rate, samples.pts = 48000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return path


def read(path):
    frames = []
    try:
        frames.extend(read_film(path))
    except UserError as error:
        return frames, str(error)
    return frames, None


def packets_of(path):
    with av.open(str(path)) as video:
        return [(packet.pos, packet.size) for packet in video.demux(video=0) if packet.size]


@pytest.mark.parametrize("name", KINDS)
def test_a_video_is_listed_once_it_is_cut(tmp_path, name):
    frames, fault = read(path := write_video(tmp_path / name))
    assert fault is None and [frame.number for frame in frames] == list(range(FRAMES))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(FRAMES) / 25)
    start, size = packets_of(path)[20]
    path.write_bytes(path.read_bytes()[: start + size // 2])
    frames, fault = read(path)
    assert 20 <= len(frames) <= 21
    assert f"{name} cannot be read in full" in fault and f"gave {len(frames)} frames" in fault


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_cut_between_two_frames_is_noticed(tmp_path, name):
    start, size = packets_of(path := write_video(tmp_path / name))[19]
    path.write_bytes(path.read_bytes()[: start + size + 4 * (name == "a.mkv")])  # a block's header
    frames, fault = read(path)
    assert len(frames) == 20 and "shorter than it should be" in fault


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "live.webm", "a.ts", "a.flv"])
def test_frames_after_a_hole_are_read_under_their_own_numbers(tmp_path, name):
    packets = packets_of(path := write_video(tmp_path / name))
    content, start, end = bytearray(path.read_bytes()), packets[20][0], packets[25][0] - 40
    content[start:end] = bytes(end - start)
    path.write_bytes(content)
    frames, fault = read(path)
    assert len(frames) < FRAMES and f"lacks about {FRAMES - len(frames)} of its frames" in fault
    assert frames[-1].number == FRAMES - 1
    for frame in frames[-5:]:
        assert frame.image.getpixel((8, 24))[1] == pytest.approx(6 * frame.number, abs=2.9)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "live.webm", "a.ts", "a.flv"])
def test_a_pause_and_a_longer_sound_track_are_no_damage(tmp_path, name):
    frames, fault = read(write_video(tmp_path / name, pause=1, sound=4))
    assert fault is None and [frame.number for frame in frames] == list(range(FRAMES))
    assert frames[16].time == pytest.approx(1.64)


def test_joined_segments_are_whole_and_a_late_start_is_not(tmp_path):
    content = (path := write_video(tmp_path / "a.ts")).read_bytes()
    starts = [start for start, _ in packets_of(path)]
    path.write_bytes(content * 2)
    frames, fault = read(path)
    assert fault is None and len(frames) == 2 * FRAMES
    path.write_bytes(content[: starts[0]] + content[starts[2] :])
    frames, fault = read(path)
    assert len(frames) == FRAMES - 5 and "first frames are lost" in fault


def test_a_second_camera_in_the_file_is_named(tmp_path):
    frames, fault = read(write_video(tmp_path / "a.mkv", tracks=2))
    assert len(frames) == FRAMES and "2 video tracks" in fault


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_cut_animation_is_listed(tmp_path, name):
    first, *others = (Image.effect_noise((32, 32), 50 + n) for n in range(4))
    first.save(path := tmp_path / name, save_all=True, append_images=others)
    assert len(read(path)[0]) == 4
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
    frames, fault = read(path)
    assert len(frames) == 2 and f"{name} cannot be read" in fault
