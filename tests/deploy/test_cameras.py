"""Watching cameras on loopback, and stand-ins for a machine's own."""

import csv
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from support.cameras import MjpegCamera, rtsp_camera
from support.datasets import write_image
from support.released import unpacked
from support.servers import free_port, wait_until

import anydet
from anydet_runtime.__main__ import main
from anydet_runtime.engines.opening import open_export
from anydet_runtime.errors import UserError
from anydet_runtime.inputs import cameras, feed
from anydet_runtime.job import Job
from anydet_runtime.predict.live import open_source
from anydet_runtime.structures import Limits

PASSWORD = "qq@qq/qq?qq#qq%41qq=qq,qq qq'qq\"qq"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "scene.png"
    return Image.open(write_image(path, boxes=[(6, 8, 18, 20), (36, 14, 20, 22)])).convert("RGB")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return unpacked("tiled_export", tmp_path_factory.mktemp("export")) / "model.onnx"


@pytest.fixture
def camera(scene):
    with MjpegCamera(scene, f"admin:{PASSWORD}:qq") as camera:
        camera.address = f"http://admin:{PASSWORD}:qq@{camera.host}/video?pwd=qq qq"
        yield camera


def rows(folder, name="counts.csv"):
    if not (folder / name).exists():
        return []
    with (folder / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_no_password(folder, text):
    """Two letters are enough for text, and pictures and masks have them by chance."""
    assert "qq" not in text
    for file in (file for file in folder.rglob("*") if file.is_file()):
        piece = b"qq@qq" if file.suffix in (".mp4", ".json", ".jpg", ".png") else b"qq"
        assert piece not in file.read_bytes() and "qq" not in file.name, file


def watch(source, model, folder, at_frame, stride=1):
    """Run a job until `at_frame`, which gets the count of frames so far, returns True."""
    notes, stop, seen = [], threading.Event(), itertools.count(1)
    with open_source(source, stride, stop=stop) as opened:
        opened.say = notes.append
        job = Job(open_export(model, "cpu", "fp32", 1), opened, Limits(0.1), False)
        report = job.run(folder, progress=lambda _: at_frame(next(seen), notes) and stop.set())
    return report, notes


def test_a_slow_model_takes_the_newest_frame_and_counts_the_rest(camera, model, tmp_path):
    def slowly(count, _):
        sent = camera.sent
        wait_until(lambda: camera.sent > sent + 8)
        return count == 4

    before = datetime.now(UTC)
    report, notes = watch(camera.address, model, tmp_path, slowly)
    table = rows(tmp_path)
    numbers, times = (np.array([float(row[key]) for row in table]) for key in ("frame", "time"))
    assert numbers[0] == times[0] == 0 and numbers[-1] > 12 and (np.diff(times) > 0).all()
    assert report.metrics["dropped_frames"] == numbers[-1] - 3 and not notes
    assert json.loads((tmp_path / "metrics.json").read_bytes()) == report.metrics
    assert f"{numbers[-1] - 3:.0f} frames dropped" in report.lines["Watched"]
    stamps = [datetime.fromisoformat(row["timestamp"]) for row in table]
    assert before - timedelta(seconds=1) < stamps[0] < stamps[-1] < datetime.now(UTC)
    assert (stamps[-1] - stamps[0]).total_seconds() == pytest.approx(times[-1], abs=0.1)
    assert set(camera.paths) == {"/video?pwd=qq%20qq"}


def test_a_stride_skips_frames_that_do_not_count_as_dropped(camera, model, tmp_path):
    report, _ = watch(camera.address, model, tmp_path, lambda count, _: count == 3, stride=6)
    steps = np.diff([int(row["frame"]) for row in rows(tmp_path)])
    assert (steps >= 6).all() and report.metrics["dropped_frames"] == (steps // 6 - 1).sum()


@pytest.mark.parametrize("silent", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_reconnects_and_keeps_the_first_size(camera, model, tmp_path, monkeypatch, silent):
    monkeypatch.setattr(cameras, "PATIENCE", 1.5 if silent else 10)

    def disturb(count, notes):
        if count == 1:
            camera.silence() if silent else camera.hang_up()
        if any("Reconnected" in note for note in notes) and not hasattr(camera, "first"):
            camera.first, camera.image = camera.image, camera.image.resize((160, 120))
        return any("160 x 120, and are scaled to" in note for note in notes)

    report, notes = watch(camera.address, model, tmp_path, disturb)
    assert notes[0].startswith(f"No frames from http://{camera.host}/***: ")
    assert ("sent nothing" in notes[0]) == silent and report.metrics["reconnections"] == 1
    times = [float(row["time"]) for row in rows(tmp_path)]
    assert min(np.diff(times)) > 0 and times[-1] >= (2 if silent else 0.5)
    objects = rows(tmp_path, "objects.csv")
    first, last = (
        sorted(float(row["x"]) for row in objects if row["frame"] == end["frame"])
        for end in (objects[0], objects[-1])
    )
    assert first and last == pytest.approx(first, abs=2)


def test_a_cameras_clock_gives_the_spacing_of_frames_that_come_in_bursts():
    chance, clock = np.random.default_rng(0), feed.Clock()
    taken = np.arange(20_000) / 25
    arrivals = np.maximum.accumulate(100 + taken + chance.exponential(0.1, len(taken)))
    stamps = taken * 0.9999 + np.where(taken < 400, 5000, -400)  # it is slow, and starts again
    times = np.array([clock.time(*pair) for pair in zip(stamps, arrivals, strict=True)])
    settled = taken % 400 > 10
    assert (times <= arrivals + 1e-9).all()
    assert np.abs(times - 100 - taken)[settled].max() < 0.04
    assert np.median(np.abs(np.diff(times) - 0.04)) < 1e-4


def test_a_camera_that_cannot_be_read_is_refused_before_the_model_loads(cli, camera, caplog):
    login = f"admin:{PASSWORD}:qq"
    av.logging.set_level(av.logging.TRACE)
    try:
        for source, cause in {
            "97": "Cannot read camera 97: ",
            "/dev/video97": "Cannot read camera /dev/video97: ",
            f"rtsp://{login}@127.0.0.1:{free_port()}/qq": "the connection is refused",
            f"http://admin:qq@{camera.host}": "refuses the user name or the password",
            f"http://{login}@{camera.host}/missing": "no stream at that path",
            f"http://{login}@{camera.host}/page": "If it is a file, download it",
        }.items():
            with caplog.at_level(1, "libav"), pytest.raises(UserError, match=cause) as caught:
                anydet.predict({"checkpoint": "absent.ckpt", "source": source})
            shown = "".join(traceback.format_exception(caught.value)) + caplog.text
            assert_no_password(cli.folder, shown)
    finally:
        av.logging.set_level(None)
    assert not list(cli.folder.iterdir())


def test_keys_that_do_not_fit_the_source_are_refused(cli, camera, model):
    write_image(cli.folder / "0" / "a.png")
    assert cli.predict(model, 0, "pictures=false").metrics["images"] == 1  # a folder named 0
    given = [f"checkpoint={model}"]
    assert "for a camera" in cli.refused("predict", given, "source=0 watch_seconds=1")
    given.append(f"source={camera.address}")
    assert "watch_seconds=N" in cli.refused("predict", given, "labels_as=coco")
    assert "watch_seconds" in cli.refused("predict", given, "watch_seconds=0")


@pytest.mark.slow
def test_python_ends_it_by_time_or_by_an_event(cli, camera, model, capsys):
    keys = {"checkpoint": model, "source": camera.address}
    timed = anydet.predict(keys | {"watch_seconds": 0.2, "labels_as": "yolo"})
    assert len(list(timed.output_dir.glob("labels/images/*.jpg"))) == timed.metrics["images"]
    (stop := threading.Event()).set()
    assert anydet.predict(keys, stop=stop).metrics["images"] == 1
    assert_no_password(cli.folder, "".join(capsys.readouterr()))


@pytest.mark.slow
def test_the_video_of_an_endless_run_ends_and_its_tables_go_on(cli, camera, model, monkeypatch):
    monkeypatch.setattr("anydet.workflows.predict._HOUR", 0.1)
    folder, stop = cli.folder / "out", threading.Event()

    def end_later():
        wait_until(lambda: sum(float(row["time"] or 0) > 0.1 for row in rows(folder)) > 2)
        stop.set()

    threading.Thread(target=end_later, daemon=True).start()
    anydet.predict({"checkpoint": model, "source": camera.address, "output_dir": folder}, stop=stop)
    times = np.array([float(row["time"]) for row in rows(folder)])
    assert (times < 0.099).sum() <= len(frames_of(folder)) <= (times <= 0.1).sum() < len(times)


@pytest.mark.slow
def test_a_sweep_takes_the_password_from_a_variable(cli, camera, model, monkeypatch, capfd):
    monkeypatch.setenv("PASSWORD", f"{PASSWORD}:qq")
    source = f"source=http://admin:${{oc.env:PASSWORD}}@{camera.host}/video"
    keys = "-m watch_seconds=0.1 pictures=false hydra.sweep.subdir=${hydra.job.override_dirname}"
    run = cli.run("predict", keys, [f"checkpoint={model}", source])
    assert [each["status"] for each in run.read("sweep.json")["trials"].values()] == ["finished"]
    assert_no_password(cli.folder, run.text + "".join(capfd.readouterr()))
    assert not list(cli.folder.rglob("*qq*"))


def test_without_pyav_the_runtime_names_the_requirements(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "requirements-video.txt" in main([str(model), "97", f"--output={tmp_path}"])


class Webcam:
    """A device as PyAV opens it without blocking: reading raises EAGAIN between its frames."""

    def __init__(self, image):
        self.frame = av.VideoFrame.from_image(image)
        context = SimpleNamespace(sample_aspect_ratio=None)
        stream = SimpleNamespace(codec_context=context, decode=lambda _: [self.frame])
        self.streams = SimpleNamespace(video=[stream])

    def demux(self, _):
        self.frame.pts, self.frame.time_base = time.monotonic_ns() // 1000, Fraction(1, 10**6)
        yield SimpleNamespace(is_keyframe=True)
        raise av.BlockingIOError(11, "Resource temporarily unavailable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


@pytest.mark.parametrize(
    ("platform", "names", "expected"),
    [
        ("win32", ("@device_cm_a", "@device_pnp_b", "s"), ("video=@device_pnp_b", "r", "dshow")),
        ("darwin", ("0", "0", "1"), ("0:none", "r", "avfoundation")),
    ],
)
def test_a_mac_and_windows_count_their_cameras(
    scene, model, tmp_path, monkeypatch, platform, names, expected
):
    kinds = ("Microphone", "audio"), ("Webcam", "video"), ("Capture screen 0", "video")
    devices = [
        av.DeviceInfo(n, about, False, [x]) for n, (about, x) in zip(names, kinds, strict=True)
    ]
    opened = []
    monkeypatch.setattr(cameras, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    monkeypatch.setattr(av, "open", lambda *given, **_: opened.append(given[:3]) or Webcam(scene))
    watch("0", model, tmp_path, lambda count, _: count == 3)
    assert opened == [expected] and [row["file_name"] for row in rows(tmp_path)] == ["camera_0"] * 3
    with pytest.raises(UserError, match=r"no such camera\. This machine has 0\."):
        watch("1", model, tmp_path, None)


def frames_of(folder):
    (path,) = (folder / "pictures").iterdir()
    with av.open(path) as video:
        return [frame.time for frame in video.decode(video=0)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx")
def test_predict_goes_on_when_an_rtsp_server_is_killed_and_started_again(
    cli, scene, tmp_path_factory, request
):
    own, port = tmp_path_factory.mktemp("server"), free_port()
    address = f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/door"
    keys = [f"checkpoint={unpacked('rectangles', own) / 'best.ckpt'}", "accelerator=cpu"]
    with rtsp_camera(own, port, PASSWORD, scene):
        wrong = [f"source={address.replace('%', '')}"]
        assert "refuses the user name" in cli.refused("predict", keys, wrong)
        process, run = cli.start("predict", keys, [f"source={address}"])
        request.addfinalizer(process.kill)

        def wait_for_more_than(count):
            wait_until(lambda: process.poll() is not None or len(rows(run.folder)) > count)

        wait_for_more_than(5)
    wait_until(lambda: "No frames from" in (run.folder / "predict.log").read_text("utf-8"))
    with rtsp_camera(own, port, PASSWORD, scene):
        wait_for_more_than(len(rows(run.folder)) + 5)
        process.send_signal(signal.SIGINT)
        text = process.communicate(timeout=120)[0]
    assert process.returncode == 0 and f"Reconnected to rtsp://127.0.0.1:{port}/***" in text, text
    times = [float(row["time"]) for row in rows(run.folder)]
    assert run.metrics["images"] == len(times) and run.metrics["reconnections"] == 1
    assert min(np.diff(times)) > 0 and max(np.diff(times)) > 0.5 and "reconnected once" in text
    assert len(run.read("predictions.json")) == len(rows(run.folder, "objects.csv")) > 0
    assert np.diff(frames_of(run.folder)) == pytest.approx(np.diff(times), abs=0.003)
    assert_no_password(cli.folder, text)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_runtime_even_while_the_camera_is_silent(camera, model, tmp_path, name):
    line = [sys.executable, "-m", "anydet_runtime", model, camera.address, "--output", tmp_path]
    number = getattr(signal, name)

    def heed():  # the tests may run under nohup
        signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(
        line, stdout=subprocess.PIPE, encoding="utf-8", preexec_fn=heed
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or rows(tmp_path))
            camera.silence()
            process.send_signal(number)
            text = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert process.returncode == 0 and "Watched" in text and "No frames" not in text
    assert json.loads((tmp_path / "metrics.json").read_bytes())["images"] == len(rows(tmp_path))
    assert_no_password(tmp_path, text)
