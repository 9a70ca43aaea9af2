"""Every config key is documented, and some command reads it."""

import dataclasses
import re
import runpy
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter
from support.cli import FEW_IMAGES, REPOSITORY, SHORT, timed
from support.datasets import write_class_folders, write_coco, write_image
from support.label_writers import Saver
from support.label_writers.masks import write_id_maps
from support.label_writers.via import write_via
from torchvision.datasets import ImageFolder

import anydet
from anydet.base import settings
from anydet.cli.main import _COMMANDS
from anydet.config.hydra_errors import CONF, known_keys
from anydet.datasets.sources import SOURCES
from anydet.workflows.doctor import examine as doctor
from anydet_runtime.preprocessing import Preprocessing


def every_key():
    keys = set().union(*map(known_keys, _COMMANDS))
    return {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}


def test_every_key_has_a_row_with_its_default():
    script = runpy.run_path(REPOSITORY / "scripts/write_key_table.py")
    text = script["PAGE"].read_text("utf-8")
    assert script["generated"](text) == text, "run scripts/write_key_table.py"
    rows = [row for table in script["TABLE"].findall(text) for row in table[2].splitlines()]
    groups = {"experiment", "search"}  # which configuration.md has
    assert {row.split("`")[1] for row in rows} == every_key() - groups


def test_every_choice_of_a_group_is_documented():
    text = " ".join(page.read_text("utf-8") for page in REPOSITORY.glob("docs/*.md"))
    groups = set(CONF.glob("*/[!_]*.yaml")) - set(CONF.glob("model_defaults/*"))
    assert len(groups) > 30 and not {path.stem for path in groups} - set(re.findall(r"\w+", text))


@pytest.fixture
def keys_read(monkeypatch):
    """Fills with the keys whose parsed fields the source reads. Checks and copies do not count."""
    keys, read, watched = defaultdict(set), set(), set()

    def field_of(value, name):
        owners = [
            kind for kind in type(value).__mro__ if name in vars(kind).get("__annotations__", ())
        ]
        return owners and (owners[-1], name)

    def spy(value, name):
        caller = sys._getframe(1)
        ours = caller.f_globals.get("__name__", "").startswith(("anydet.", "anydet_runtime."))
        if (
            ours
            and not caller.f_code.co_name.startswith("__p")
            and "<" not in caller.f_code.co_filename
        ):
            read.add(field_of(value, name) or None)
        return object.__getattribute__(value, name)

    def watch(value, prefix):
        if type(value) not in watched:
            watched.add(type(value))
            monkeypatch.setattr(type(value), "__getattribute__", spy)
        for name, item in vars(value).items():
            keys[field_of(value, name) or None].add(prefix + name)
            if dataclasses.is_dataclass(item):
                watch(item, f"{prefix}{name}.")

    def adapter(kind):
        def validate_python(values, **options):
            section = sys._getframe(1).f_locals["section"]
            watch(
                parsed := TypeAdapter(kind).validate_python(values, **options),
                f"{section}.".lstrip("."),
            )
            return parsed

        return SimpleNamespace(validate_python=validate_python)

    monkeypatch.setattr(settings, "TypeAdapter", adapter)
    monkeypatch.setattr(Preprocessing, "__getattribute__", spy)  # the runtime's copy of some keys
    return lambda: {key for field in read - {None} for key in keys[field]}


@pytest.mark.slow
def test_every_key_is_read(cli, keys_read, monkeypatch):
    from support.detr_family import keys_of, publish  # which skips without transformers

    coco = write_coco(cli.folder / "coco", ("train2017", "val2017", "test"))
    cli.train(
        "maskrcnn", "optimizer=sgd schedule=step schedule.warmup=0.5 model.box_loss.kind=huber"
    )
    run = cli.train("retinanet", "data=coco model.anchors.smallest=23", [f"data.root={coco}"])
    cli.evaluate(run, "split=test")
    cli.predict(run.path(), write_image(cli.folder / "a.png"))
    cli.export(
        cli.train("classifier"), "format=openvino int8=true int8_max_drop=1 calibration_images=2"
    )
    cli.run("compare", [f"runs=[{run.folder},{run.folder}]"])
    cli.run("review", [f"checkpoint={run.path()}"], "folds=2")
    cli.train("maskrcnn", "data.tile=32 augment.mosaic=1")
    cli.train("keypointrcnn")
    publish("d_fine", folder := cli.folder / "published")
    cli.run("train", SHORT, FEW_IMAGES, keys_of("d_fine", folder))
    small = "model.pretrained=false +model.config.group_detr=1 trainer.max_steps=1"
    cli.run("train", SHORT, FEW_IMAGES, "model=rfdetr", small)
    cli.run("label", "make=masks", [f"data.root={coco}"])
    cli.refused("label", "make=selection count=1 checkpoint=nowhere", [f"source={coco}"])
    cli.run("benchmark", timed("classifier"))
    cli.run("inspect", [f"data.root={write_coco(cli.folder / 'unsplit', ['train'])}"], "samples=0")
    for write in (write_via, write_id_maps):
        write(saver := Saver(cli.folder / write.__name__, 0))
        cli.run("inspect", [f"data.root={saver.root}"], "samples=0")
    cli.refused("inspect", "data=coco data.download=true data.download_from=nowhere")
    monkeypatch.setattr(doctor, "compare_with_cpu", lambda hardware: [])
    cli.run("doctor", "accelerator=cpu precision=fp32 timed_steps=1 timed_size=64")
    signs = write_class_folders(cli.folder / "signs", {"a": 2, "b": 2})
    monkeypatch.setitem(SOURCES._items, "one", None)  # so that it goes again after this test
    anydet.register_dataset("one")(lambda root, split: ImageFolder(signs))
    cli.run("inspect", "data.format=one samples=0")
    # Hydra reads the groups, and `imports` is needed before any config can be parsed.
    assert every_key() - keys_read() == {"experiment", "search", "imports"}
