import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from support.datasets import bitmap, load, write_class_folders, write_coco
from support.label_writers import Saver
from support.label_writers.labelme import write_labelme
from support.photos import write_photo_classes

from anydet.batches.loading import image_cache
from anydet.datasets.settings import SplitPaths
from anydet.training.callbacks import monitor


def test_inspect_reports_draws_and_converts(cli, tmp_path):
    write_labelme(saver := Saver(tmp_path / "data", 0))
    run = cli.run("inspect", [f"data.root={saver.root}"], "write_coco=true data.min_size=64")
    audit, original = run.read("audit.json"), load(saver.root).splits["val"]
    assert audit["format"] == "labelme" and "Points, lines and ignored regions" in run.text
    assert audit["val"] == {"images": 3, "objects": sum(len(p.things) for p in saver.splits["val"])}
    for name in ("classes.png", "sizes.png", "samples_val.jpg", "as_the_model_sees_them.jpg"):
        assert np.asarray(Image.open(run.folder / name)).std() > 10
    written = run.folder / "annotations/instances_val.json"
    converted = load(saver.root, ("val",), val=SplitPaths(str(written))).splits["val"]
    assert converted.classes == original.classes and (converted.digests == original.digests).all()
    oracle = COCO()
    oracle.dataset = run.read(written)
    oracle.createIndex()
    for item, annotation in enumerate(oracle.dataset["annotations"]):
        assert np.array_equal(oracle.annToMask(annotation), bitmap(original, item))


def test_inspect_writes_its_audit_and_fails_where_training_would(cli, tmp_path):
    root = write_coco(tmp_path / "data", ("train", "val", "test"))
    (root / "test/2_0.png").unlink()
    place = [f"data.root={root}", "data=custom"]
    assert "2_0.png" in cli.refused("inspect", place, "output_dir=out samples=0")
    assert (cli.folder / "out/audit.json").is_file()
    audit = cli.train("retinanet", place).read("audit.json")  # which needs no test split
    assert audit["test"] == {"images": 5, "objects": 10}


def test_a_split_that_lacks_a_class_keeps_the_category_ids(cli, tmp_path):
    write_class_folders(tmp_path / "data/train", {"a": 2, "b": 2, "c": 2})
    write_photo_classes(tmp_path / "data/val", range(2), "c")
    run = cli.train("classifier", "data=custom", [f"data.root={tmp_path / 'data'}"])
    for entry in cli.evaluate(run).read("predictions.json"):
        assert entry["category_id"] == " abc".index(entry["top"][0]["name"])


@pytest.mark.slow
def test_no_command_changes_a_read_only_dataset(cli, tmp_path):
    def state():
        stats = {path: path.stat() for path in (root, *root.rglob("*"))}
        return {p: (s.st_mtime_ns, p.is_file() and p.read_bytes()) for p, s in stats.items()}

    root = write_coco(tmp_path / "data")
    write_class_folders(root / "kinds", {"a": 3, "b": 3})
    for path in (root, *root.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    before, place = state(), [f"data.root={root}", "data=custom"]
    folders = cli.train(
        "classifier", "data=custom data.cache_images=true", [f"data.root={root / 'kinds'}"]
    )
    cli.export(folders, "int8=true int8_max_drop=1")
    run = cli.train("maskrcnn", place, "data.cache_images=true")
    cli.evaluate(run)
    cli.predict(run.path(), root)
    cli.run("inspect", place, "write_coco=true samples=2")
    assert "inside the dataset" in cli.refused("inspect", place, [f"output_dir={root / 'out'}"])
    assert state() == before


def test_waiting_for_data_is_logged_with_a_hint(cli, monkeypatch):
    """The clock is a stand-in, on which only reading an image takes time."""
    clock, read = [0.0], image_cache.read_image

    def slow_read(*arguments):
        clock[0] += 10
        return read(*arguments)

    monkeypatch.setattr(image_cache, "read_image", slow_read)
    monkeypatch.setattr(monitor, "perf_counter", lambda: clock[0])
    run = cli.train("classifier", "trainer.max_steps=3 trainer.log_every_n_steps=1")
    assert run.metrics["train/data_wait"] == pytest.approx(1)
    assert run.text.count("100% of the time goes to waiting for data") == 1
