"""No score rests on an image that the model has seen, and images that only look alike are kept."""

import base64
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.datasets import kinds, load, write_json
from support.photos import names_in, photo, write_photo_classes

from anydet.datasets.dataset import load_dataset, survey_dataset
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import EarlierRun, SplitRecord
from anydet.tasks import BOXES, CLASSES
from anydet_runtime.errors import UserError


def run_on(dataset, record=None):
    """The run that has trained on a dataset, as a checkpoint tells of it."""
    record = SplitRecord.from_text(record or dataset.record().to_text())
    return EarlierRun(dataset.root, dataset.settings, dataset.splits["train"].classes, record)


def scored(root, earlier, split="val", task=CLASSES):
    return load_dataset(DataSettings(root=str(root)), task, (split,), earlier=earlier)


def numbered(prefix, numbers, suffix="png"):
    return {f"{prefix}{n}.{suffix}" for n in numbers}


CHANGES = {
    "saved again": lambda number: photo(number),
    "enlarged": lambda number: photo(number).resize((200, 150)),
    "the next frame": lambda number: photo(number, shift=1),
    "mirrored": lambda number: photo(number).transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda number: photo(number).transpose(Image.Transpose.ROTATE_90),
}


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("change", CHANGES)
def test_renamed_copies_are_left_out_in_training_and_from_the_record(tmp_path, change, split):
    write_photo_classes(tmp_path / "train", range(24))
    write_photo_classes(tmp_path / split, range(50, 59))
    for n in range(12):
        CHANGES[change](n).save(tmp_path / split / "abc"[n % 3] / f"other{n}.jpg", quality=85)
    training = load(tmp_path, ("train", split), "classes", score_seen=False)
    for dataset in (training, scored(tmp_path, run_on(training), split)):
        assert names_in(dataset.splits[split]) == numbered("p", range(50, 59))
        (warning,) = dataset.warnings(split)
        assert (warning.count, warning.action) == (12, "left out of the scores")


def test_a_record_of_hashes_alone_still_recognises_renamed_copies(tmp_path):
    first = load(write_photo_classes(tmp_path / "one", range(30)), ("train",), "classes")
    hashes = [first.record().trained[name] for name in ("content", "stem", "signature")]
    text = base64.b64encode(np.stack(hashes, 1).astype("<i8").tobytes()).decode() + ","
    write_photo_classes(tmp_path / "two/val", range(50, 56))
    for n in range(12):
        photo(n).save(tmp_path / f"two/val/a/other{n}.jpg", quality=90)
    later = scored(tmp_path / "two", run_on(first, text))
    assert names_in(later.splits["val"]) == numbered("p", range(50, 56))


def test_a_continued_run_has_also_seen_what_its_starting_weights_saw(tmp_path):
    first = load(write_photo_classes(tmp_path / "one", range(12)), ("train",), "classes")
    write_photo_classes(tmp_path / "two/train", range(20, 32))
    write_photo_classes(tmp_path / "two/val", [0, 1, 2, 40, 41, 42])
    settings = DataSettings(root=str(tmp_path / "two"))
    second = load_dataset(settings, CLASSES, ("train", "val"), earlier=run_on(first))
    for dataset in (second, scored(tmp_path / "two", run_on(second))):
        assert names_in(dataset.splits["val"]) == numbered("p", range(40, 43))


def test_a_model_without_a_record_is_checked_against_its_training_data(tmp_path):
    first = load(write_photo_classes(tmp_path / "one", range(12)), ("train",), "classes")
    earlier = replace(run_on(first), record=None)
    write_photo_classes(tmp_path / "two/val", [0, 1, 2, 40, 41, 42])
    earlier = replace(earlier, data=replace(earlier.data, root=str(tmp_path / "old")))
    assert "unknown_split" in kinds(scored(tmp_path / "two", earlier))
    write_photo_classes(tmp_path / "old/train", range(12))
    write_photo_classes(tmp_path / "old/val", [30, 31, 32])
    assert names_in(scored(tmp_path / "two", earlier).splits["val"]) == numbered("p", (40, 41, 42))


def test_a_split_with_nothing_unseen_stops_a_run_unless_it_is_meant_to_overfit(tmp_path):
    for split in ("train", "val"):
        write_photo_classes(tmp_path / split, range(6))
    with pytest.raises(UserError, match=r"(?s)No val image is left.*data.score_seen=true"):
        load(tmp_path, task="classes", score_seen=False)
    overfit = load(tmp_path, task="classes", score_seen=True)
    assert len(overfit.splits["val"]) == 6 and "WARNING" in str(overfit.warnings("val")[0])
    survey = survey_dataset(DataSettings(root=str(tmp_path)), CLASSES)
    assert len(survey.splits["val"]) == 6 and "No val image is left" in survey.notes()[-1]


def test_a_test_split_with_nothing_unseen_is_not_scored(tmp_path):
    for split, numbers in (("train", range(6)), ("val", range(6, 9)), ("test", range(3))):
        write_photo_classes(tmp_path / split, numbers)
    settings = DataSettings(root=str(tmp_path))
    dataset = load_dataset(settings, CLASSES, ("train", "val"), extra=("test",))
    assert list(dataset.splits) == ["train", "val"]


def write_scenes(root, split, count, rng, cameras, side, copies=()):
    """Squares of this `side` before fixed cameras. Both splits number their files from 0."""
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "part"}]}
    (root / split).mkdir()
    scenes = list(copies)
    for n in range(count):
        image, boxes = photo(n % cameras, size=(160, 120)), []
        for x, y in rng.integers(0, (160 - side, 120 - side), (rng.integers(1, 4), 2)).tolist():
            ImageDraw.Draw(image).rectangle((x, y, x + side - 1, y + side - 1), "white")
            boxes.append([x, y, side, side])
        scenes.append((image, boxes))
    for n, (image, boxes) in enumerate(scenes):
        image.save(root / split / f"{n}.jpg", quality=95 if split == "train" else 80)
        content["images"].append({"id": n, "file_name": f"{n}.jpg", "width": 160, "height": 120})
        content["annotations"] += [
            {"id": 9 * n + k, "image_id": n, "category_id": 1, "bbox": box}
            for k, box in enumerate(boxes)
        ]
    write_json(root / f"{split}.json", content)
    return scenes


@pytest.mark.parametrize(("cameras", "side"), [(1, 4), (1, 20), (30, 6)])
def test_a_fixed_cameras_images_are_kept_and_their_copies_are_not(tmp_path, cameras, side):
    rng = np.random.default_rng(0)
    trained = write_scenes(tmp_path, "train", 120, rng, cameras, side)
    write_scenes(tmp_path, "val", 60, rng, cameras, side, copies=trained[50:70])
    training = load(tmp_path, score_seen=False)
    kept = names_in(training.splits["val"])
    assert kept <= numbered("", range(20, 80), "jpg") and len(kept) >= 58
    assert kept == names_in(scored(tmp_path, run_on(training), task=BOXES).splits["val"])


def test_a_classifiers_fixed_camera_is_kept(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(120):
        image, (x, y) = photo(0, size=(160, 120)), rng.integers(0, 110, 2).tolist()
        ImageDraw.Draw(image).rectangle((x, y, x + 8, y + 8), ("white", "black")[n % 2])
        (folder := tmp_path / ("train" if n < 80 else "val") / "ab"[n % 2]).mkdir(0o777, True, True)
        image.save(folder / f"{n}.png")
    assert len(load(tmp_path, task="classes", score_seen=False).splits["val"]) >= 32


def test_one_video_is_held_out_as_a_run_of_frames_without_its_ends(tmp_path):
    cells = np.random.default_rng(0).integers(0, 256, (5, 25, 3), np.uint8)
    film = Image.fromarray(cells).resize((600, 96), Image.Resampling.BICUBIC)
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "part"}]}
    for n in range(200):
        film.crop((n, 0, n + 128, 96)).save(tmp_path / f"frame{n}.png")
        content["images"].append({"id": n, "file_name": f"frame{n}.png"})
        item = {"id": n, "image_id": n, "category_id": 1, "bbox": [n / 2, 9, 20, 20]}
        content["annotations"].append(item)
    write_json(tmp_path / "labels.json", content)
    dataset = load(tmp_path, score_seen=False)
    train, val = ([x.image_id(row) for row in range(len(x))] for x in dataset.splits.values())
    assert len(train) == 160 and len(val) >= 30
    assert abs(np.subtract.outer(train, val)).min() >= 2
    resumed = load_dataset(dataset.settings, BOXES, ("train", "val"), earlier=run_on(dataset))
    for split, index in dataset.splits.items():
        assert resumed.splits[split].fingerprint() == index.fingerprint()


def test_a_damaged_record_is_refused(tmp_path):
    text = load(write_photo_classes(tmp_path, range(6)), task="classes").record().to_text()
    for damaged in (text[:-9], text.replace(",", ""), text.removeprefix("looks:")[4:]):
        with pytest.raises(ValueError):
            SplitRecord.from_text(damaged)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "left_out"), [("nuclei", 0), ("hand_signs", 0), ("glue_tubes", 0), ("bccd", 1)]
)
def test_real_sets_lose_only_their_true_repeats(real_data, folder, left_out):
    dataset = survey_dataset(DataSettings(root=str(real_data / folder)), None)
    assert sum(each.count for s in dataset.splits for each in dataset.warnings(s)) == left_out
