"""Properties that every reader has."""

import re
from contextlib import suppress

import numpy as np
import pytest
from support.datasets import bitmap, kinds, load
from support.label_writers import CLASS_WRITERS, WRITERS, Saver

from anydet.batches.loading.batches import DetectionBatches
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import BatchPlan
from anydet.datasets.settings import NO_AUGMENTATION
from anydet.tasks import MASKS
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.file_kinds import IMAGE_SUFFIXES
from anydet_runtime.preprocessing import Preprocessing

every_writer = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__[6:])
every_class_writer = pytest.mark.parametrize("write", CLASS_WRITERS, ids=CLASS_WRITERS.values())


@every_writer
def test_what_is_written_is_read_back(write, tmp_path):
    name, has_names, has_masks = WRITERS[write]
    for seed in range(10):
        write(saver := Saver(tmp_path / f"dätä {seed}", seed))
        dataset = load(saver.root)
        assert (dataset.format, dataset.held_out) == (name, False), seed
        harmless = {"empty_image", "no_label_file", "not_an_object"}
        if write.__name__ == "write_class_maps":
            harmless.add("class_maps")
        if name == "kitti":  # its second camera's pictures have no labels
            harmless.add("unlabelled_image")
        assert set(kinds(dataset)) <= harmless, seed
        for split, pictures in saver.splits.items():
            index, actual, expected = dataset.splits[split], [], []
            for row in range(len(index)):
                objects = [
                    (
                        index.boxes[item].round(3).tolist(),
                        has_names and index.classes.names[index.labels[item]],
                        has_masks and bitmap(index, item).tobytes(),
                    )
                    for item in index.objects(row)
                ]
                actual.append((index.size(row), sorted(objects)))
            for picture in pictures:
                objects = [
                    (t.box, has_names and t.name, has_masks and t.bitmap(picture.size).tobytes())
                    for t in picture.things
                ]
                expected.append((picture.size, objects))
            assert sorted(actual) == sorted(expected), seed


@every_class_writer
def test_written_classes_are_read_back(write, tmp_path):
    for seed in range(10):
        write(saver := Saver(tmp_path / f"dätä {seed}", seed))
        dataset = load(saver.root, task="classes")
        assert (dataset.format, dataset.held_out) == (CLASS_WRITERS[write], False), seed
        assert set(kinds(dataset)) <= {"absent_class", "untrained_class"}, seed
        for split, pictures in saver.splits.items():
            index = dataset.splits[split]
            actual = [
                (index.size(row), index.classes.names[n]) for row, n in enumerate(index.labels)
            ]
            assert sorted(actual) == sorted((p.size, p.label) for p in pictures), seed


REPLACEMENTS = [
    b"",
    b"-1",
    b"1e999",
    b"NaN",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"99999999999",
    b"\xff\0",
]


def mutated(data, rng):
    start = int(rng.integers(len(data) + 1))
    match rng.integers(4):
        case 0:
            return data[:start]
        case 1:
            return data[:start] + bytes([rng.integers(256)]) + data[start + 1 :]
    tokens = list(re.finditer(rb'[\d.]+|"[^"]*"|\[[^][]*\]', data)) or [re.match(b"", data)]
    token = tokens[rng.integers(len(tokens))]
    return (
        data[: token.start()] + REPLACEMENTS[rng.integers(len(REPLACEMENTS))] + data[token.end() :]
    )


def mutations(write, root):
    """Write a dataset, and yield 40 times, each time with one of its label files damaged."""
    saver, rng = Saver(root, 1), np.random.default_rng(0)
    saver.encoding = "utf-8"
    write(saver)
    files = sorted(p for p in root.rglob("[!.]*.*") if p.is_file() and "__MACOSX" not in p.parts)
    files = [p for p in files if p.suffix.lower() not in IMAGE_SUFFIXES] or files
    for _ in range(40):
        path = files[rng.integers(len(files))]
        original = path.read_bytes()
        path.write_bytes(mutated(original, rng))
        yield
        path.write_bytes(original)


MUTATED_SLOWLY = (
    "voc_polygons",
    "class_maps",
    "createml",
    "supervisely",
    "kitti",
    "dota",
    "label_studio",
    "csv_boxes",
)


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(write, id=name, marks=[pytest.mark.slow] if name in MUTATED_SLOWLY else [])
        for write in WRITERS
        for name in [write.__name__[6:]]
    ],
)
@pytest.mark.slow
def test_a_mutated_file_gives_a_batch_or_a_clear_error(write, tmp_path):
    results = 0
    for _ in mutations(write, tmp_path):
        with suppress(UserError):
            for index in load(tmp_path, max_dropped=1.0).splits.values():
                rules, rows = Preprocessing(32, canvas=(32, 64)), list(range(len(index)))
                batches = DetectionBatches(
                    ImageSource(index), rules, NO_AUGMENTATION, MASKS.fields(index)
                )
                assert batches[BatchPlan(rows, (32, 64), rows)].targets.boxes.isfinite().all()
            results += 1
    assert results


@pytest.mark.slow
@every_class_writer
def test_a_mutated_file_gives_a_class_per_image_or_a_clear_error(write, tmp_path):
    results = 0
    for _ in mutations(write, tmp_path):
        with suppress(UserError):
            for index in load(tmp_path, task="classes", max_dropped=1.0).splits.values():
                assert (np.diff(index.object_offsets) == 1).all()
            results += 1
    assert results
