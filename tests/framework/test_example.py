"""examples/, as another package: installed beside a wheel, or named in imports=[...]."""

import os
import re
import signal
import subprocess
import sys

import pytest
import torch
from support.cli import REPOSITORY, SHORT, Run, words
from support.datasets import write_image
from support.servers import wait_until
from torch.testing import assert_close

from anydet.datasets.formats import FORMATS
from anydet.datasets.sources import SOURCES
from anydet.models.registry import MODELS

EXAMPLES = REPOSITORY / "examples"
IMPORTS = "imports=[anydet_example.detector,anydet_example.dots,anydet_example.box_lines]"


def forget_the_example():
    for name in [name for name in sys.modules if name.startswith("anydet_example")]:
        del sys.modules[name]
    for registry, name in ((MODELS, "centers"), (FORMATS, "box_lines"), (SOURCES, "dots")):
        registry._items.pop(name, None)


@pytest.fixture
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    yield
    forget_the_example()


def write_box_lines(root):
    for split in ("train", "val"):
        for n in range(3):
            write_image(root / f"{split} {n}.png", boxes=[(4 + n, 5 + len(split), 20, 22)])
        lines = [f"'{split} {n}.png' tile {4 + n} {5 + len(split)} 20 22\n" for n in range(3)]
        (root / f"{split}.boxes").write_text("".join(lines), encoding="utf-8")
    return root


def test_its_experiment_learns_and_its_checkpoint_asks_for_its_module(cli, importable):
    run = cli.run("train", IMPORTS, "experiment=dots precision=fp32 report=false")
    assert run.metrics["val/bbox/AP50"] > 0.9
    assert "train/largest_gradient" in cli.tracked(run).data.metrics

    forget_the_example()
    message = cli.refused("evaluate", [f"checkpoint={run.path()}"])
    assert "imports=[anydet_example.detector]" in message and "anydet_example" not in sys.modules
    assert cli.evaluate(run, IMPORTS).metrics == run.scores()


def test_its_format_is_discovered_and_read_anew_when_it_changes(cli, importable, tmp_path):
    keys = [IMPORTS, "data=custom", f"data.root={write_box_lines(tmp_path / 'data')}"]
    audit = cli.run("train", "model=centers", SHORT, keys).read("audit.json")
    assert (audit["format"], audit["classes"], audit["val"]["objects"]) == (
        "box_lines",
        ["tile"],
        3,
    )
    (tmp_path / "data/val.boxes").write_text("'val 0.png' tile 1 2 wide 4", encoding="utf-8")
    assert "val.boxes, line 1" in cli.refused("inspect", keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model.width=0", "model.width=0 is not valid"),
        ("data.options.image=3", "Did you mean images"),
        ("imports=[anydet_example.nothing]", "cannot be imported"),
    ],
)
def test_its_keys_are_checked_like_ours(cli, importable, keys, message):
    assert message in cli.refused("train", IMPORTS, "experiment=dots", keys)


RUN_EACH = """
import sys
from anydet.cli.main import run_command
for command, *arguments in map(str.split, sys.argv[1:]):
    run_command(command, arguments)
"""


def install(package, target):
    pip = sys.executable, "-m", "pip"
    options = "--quiet", "--no-deps", "--no-build-isolation"
    subprocess.run([*pip, "wheel", *options, "-w", target / "wheel", package], check=True)
    subprocess.run(
        [*pip, "install", *options, "--target", target, *target.glob("wheel/*")], check=True
    )
    return str(target)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_installed_beside_a_wheel_it_goes_the_whole_way(cli, tmp_path, monkeypatch):
    ours, example = install(REPOSITORY, tmp_path / "ours"), install(EXAMPLES, tmp_path / "example")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([ours, example]))
    write_box_lines(cli.folder / "tiles")
    manual = (REPOSITORY / "docs/extending.md").read_text(encoding="utf-8")
    commands = re.findall(r"^anydet (\w+ .*=.*)", manual, re.MULTILINE)
    assert {line.split()[0] for line in commands} >= {"train", "evaluate", "export", "predict"}
    subprocess.run([sys.executable, "-c", RUN_EACH, *commands], check=True)
    assert Run(cli.folder / "dots_onnx").read("export.json")["verdict"] == "passed"
    assert len(list(cli.folder.glob("outputs/*_sweep/*/metrics.json"))) == 2

    keys = words("experiment=dots precision=fp32 trainer.devices=2 checkpoint_every_steps=7")
    whole = cli.process("train", keys)
    process, cut = cli.start("train", keys, start_new_session=True)
    wait_until(cut.path().exists, seconds=600)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert cut.checkpoint()["global_step"] < 150
    cli.process("train", [f"resume={cut.folder}", f"output_dir={cut.folder}"])
    assert_close(cut.weights(), whole.weights(), atol=0, rtol=0)
    for name in ("val/bbox/AP", "train/largest_gradient"):
        assert cli.history(cut, name) == cli.history(whole, name) != []

    # This process lacks the package. A checkpoint that names another module imports that no more.
    assert "Install the package anydet-example" in cli.refused(
        "export", [f"checkpoint={cut.path()}"]
    )
    (cli.folder / "trap.py").write_text("open('ran', 'w')", encoding="utf-8")
    torch.save(cut.checkpoint() | {"provider": {"package": None, "module": "trap"}}, "trap.ckpt")
    assert "imports=[trap]" in cli.refused("evaluate", "checkpoint=trap.ckpt")
    assert not (cli.folder / "ran").exists()
    assert cli.predict(cli.folder / "dots_onnx/model.onnx", "tiles").metrics["images"] == 6
