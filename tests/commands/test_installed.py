"""The product as a new user meets it."""

import os
import shutil
import subprocess
import sys

import pytest
from support.cli import REPOSITORY, Run, tiny
from support.datasets import write_image

pytestmark = pytest.mark.slow


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(cli, tmp_path, source):
    if source == "git" and not (shutil.which("git") and (REPOSITORY / ".git").exists()):
        pytest.skip("this is not a git checkout")
    pip = sys.executable, "-m", "pip"
    package = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, REPOSITORY)
        (package,) = tmp_path.glob("*.whl")
    call(
        *pip, "install", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", package
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = "from anydet.config.hydra_errors import CONF; print(CONF)"
    assert str(tmp_path / "site") in call(sys.executable, "-c", where, env=environment)
    command = shutil.which("anydet", path=tmp_path / "site" / "bin")
    call(command, "train", *tiny("maskrcnn", "output_dir=out"), env=environment)
    assert Run(cli.folder / "out").metrics["train/steps"] == 2
    model, photo = "checkpoint=out/checkpoints/best.ckpt", write_image(cli.folder / "a.jpg")
    for name, keys, result in (
        ("evaluate", ["report=false"], "metrics.json"),
        ("predict", [f"source={photo}"], "pictures/a.jpg"),
        ("export", [f"format={'onnx' if source == 'git' else 'openvino'}"], "export.json"),
    ):
        call(command, name, model, *keys, f"output_dir={name}", env=environment)
        assert (cli.folder / name / result).is_file()


def test_the_demo_learns(cli, pretrained):
    call(sys.executable, REPOSITORY / "train.py")
    (folder,) = (cli.folder / "outputs").iterdir()
    assert Run(folder).metrics["val/segm/AP50"] >= 0.7
