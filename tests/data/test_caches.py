import json
import os
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from support.datasets import load, write_class_folders, write_coco, write_image

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.audit import measuring
from anydet.datasets.reading import split_reading
from anydet.datasets.settings import NO_AUGMENTATION
from anydet.tasks import task_named


@pytest.fixture
def work(monkeypatch):
    """What had to be done anew: the splits that were read, and the images that were decoded."""
    done, builder, measure = [], split_reading.IndexBuilder, measuring._measure
    monkeypatch.setattr(
        split_reading, "IndexBuilder", lambda f, k: done.append(f.split) or builder(f, k)
    )
    monkeypatch.setattr(
        measuring, "_measure", lambda i, n: done.append(Path(i.file(n)).name) or measure(i, n)
    )
    return done


def test_the_index_is_reused_until_a_file_changes(tmp_path, work):
    def train(**keys):
        work.clear()
        return load(tmp_path, ("train",), **keys)

    write_coco(
        tmp_path,
        ("train",),
        edit=lambda content: content["annotations"][0].update(bbox=[0, 0, 1, 1]),
    )
    first = train()
    assert len(work) == 7
    second = train()
    assert not work and second.report() == first.report() and second.findings
    assert pickle.dumps(second.splits) == pickle.dumps(first.splits)

    labels = tmp_path / "annotations/instances_train.json"
    before = labels.stat()
    labels.write_text(labels.read_text("utf-8").replace('"cat"', '"cow"'), "utf-8")
    os.utime(labels, ns=(before.st_atime_ns, before.st_mtime_ns + 1))
    assert train().class_names == ("cow", "dog") and work == ["train"]
    write_image(tmp_path / "train/0_2.png", (128, 96))
    assert "resized_image" in json.dumps(train().report()) and work == ["train", "0_2.png"]
    assert train(repair_boxes=False).splits["train"].boxes[0].tolist() == [0, 0, 1, 1]


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYDET_CACHE", str(tmp_path / "cache"))
    expected = load(root := write_coco(tmp_path / "data")).report()
    for path in (tmp_path / "cache").rglob("*.npy"):
        path.write_bytes(path.read_bytes()[:-8])
    assert load(root).report() == expected
    monkeypatch.setenv("ANYDET_CACHE", str(root / "annotations/instances_val.json/under a file"))
    assert load(root).report() == expected


@pytest.mark.parametrize("task", ["masks", "classes"])
def test_cached_images_give_the_same_batches_without_their_files(tmp_path, task):
    write_coco(tmp_path) if task == "masks" else write_class_folders(tmp_path, {"a": 3, "b": 3})
    for path in tmp_path.rglob("*.JPG"):  # a reduced JPEG decode would differ by itself
        Image.open(path).save(path, "PNG")
    results = []
    for cached in (False, True, True):
        if len(results) < 2:
            dataset = load(tmp_path, task=task, cache_images=cached, min_size=32, image_size=32)
        else:
            for path in [*tmp_path.rglob("*.png"), *tmp_path.rglob("*.JPG")]:
                path.unlink()
        loaders, index = Loaders(dataset.settings, task_named(task)), dataset.splits["train"]
        training = loaders.training(index, replace(NO_AUGMENTATION, hflip=0.5), 0, range(3), 2)
        results.append(
            [torch.cat([b.images for b in x]) for x in (loaders.evaluation(index), training)]
        )
    for evaluation, training in results[1:]:
        assert torch.equal(evaluation, results[0][0])
        assert (training.int() - results[0][1]).abs().max() <= 2
