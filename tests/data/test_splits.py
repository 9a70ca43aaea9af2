"""The held-out split: stable, fair to each class, and never parting related images."""

import shutil
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance
from support.datasets import kinds, load, write_image
from support.photos import names_in, photo, save_photo, write_photo_classes

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.dataset import load_dataset
from anydet.datasets.findings import Findings
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits import near_duplicates
from anydet.datasets.splits.kinship import Kinship, text_keys
from anydet.datasets.splits.record import EarlierRun, SplitRecord
from anydet.datasets.splits.splitting import choose_held_out
from anydet.tasks import CLASSES
from anydet_runtime.errors import UserError


def held_out(classes, seed=0, share=0.2, earlier=None, group_by=None):
    """The held-out names, of images that have these classes by name. No file is involved."""
    builder = IndexBuilder(Findings("train"))
    for name, own in classes.items():
        row = builder.add_image(name, name, 9, 9)
        for each in own:
            builder.add_object(row, builder.add_class(each), 0, (0, 0, 1, 1))
    images = Kinship(replace(builder.build(), digests=text_keys(classes)), None, group_by)
    sides = earlier and tuple(np.array([name in side for name in classes]) for side in earlier)
    held = choose_held_out(images, share, seed, Findings("train"), sides)
    return {name for name, is_held in zip(classes, held, strict=True) if is_held}


def numbered(numbers, names="abc"):
    return {f"{n}.png": names[n % len(names)] for n in numbers}


def test_images_keep_their_sides_as_others_come_and_go_or_are_relabelled():
    sizes = []
    for seed in range(60):
        before = held_out(numbered(range(100)), seed)
        changes = numbered(range(120)), numbered(range(20, 100)), numbered(range(100), "ba")
        for changed in changes:
            shared = changed.keys() & numbered(range(100)).keys()
            assert len((held_out(changed, seed) ^ before) & shared) <= 2, seed
        sizes.append(len(before))
    assert 18 < np.mean(sizes) < 22 and min(sizes) >= 10


LABELS = st.lists(st.text("abcde", max_size=2), min_size=2, max_size=70)


@given(LABELS, st.integers(0, 99), st.sampled_from([0.001, 0.2, 0.5, 0.9]))
def test_neither_side_is_empty_and_the_order_of_the_images_has_no_say(labels, seed, share):
    classes = {f"{n}.png": own for n, own in enumerate(labels)}
    held = held_out(classes, seed, share)
    assert 0 < len(held) < len(classes)
    assert held == held_out(dict(reversed(classes.items())), seed, share)


@given(st.lists(st.integers(1, 30), min_size=2, max_size=6), st.integers(0, 99))
def test_each_class_trains_and_with_two_images_validates(counts, seed):
    classes = {f"{k}-{n}.png": "abcdef"[k] for k, count in enumerate(counts) for n in range(count)}
    held = Counter(classes[name] for name in held_out(classes, seed))
    for name, count in zip("abcdef", counts, strict=False):
        assert max(counts) == 1 or (count > 1) <= held[name] < count


@given(st.integers(2, 60), st.integers(0, 30), st.integers(0, 99))
def test_a_continued_run_moves_no_image(count, added, seed):
    first = numbered(range(count))
    held = held_out(first, seed)
    grown = numbered(range(count + added), "ab")
    assert held_out(grown, seed + 1, 0.5, (first.keys() - held, held)) & first.keys() == held


@pytest.mark.parametrize("pattern", [r"^(cam\d+)_", r"cam\d+", r"^[^/]+/", r"(cam)(\d+)_\d+"])
def test_the_groups_of_a_pattern_stay_whole_as_they_grow(pattern):
    def cameras(frames):
        names = [f"day{v}/cam{v}_{n}.png" for v in range(40) for n in range(frames)]
        held = Counter(
            n.split("/")[0] for n in held_out(dict.fromkeys(names, "a"), group_by=pattern)
        )
        assert set(held.values()) == {frames}
        return set(held)

    assert cameras(3) == cameras(5)


def test_a_pattern_that_cannot_work_is_refused(tmp_path):
    write_photo_classes(tmp_path, range(12))
    for pattern, cause in (("video", "matches no training"), ("p", "one group"), ("(", "regular")):
        with pytest.raises(UserError, match=cause):
            load(tmp_path, task="classes", group_by=pattern)
    assert kinds(load(tmp_path, task="classes", group_by="p1"))["ungrouped_image"] == 9


def write_relatives(folder, number):
    """One of four kinds of relative of the photo `p{number}.png`, whose name starts as its does."""
    folder.mkdir(parents=True, exist_ok=True)
    match number % 4:
        case 0:
            save_photo(folder / f"p{number}_copy.png", number)
        case 1:
            flipped = photo(number).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            flipped.save(folder / f"p{number}_png.rf.{number:032x}.jpg")
        case 2:
            photo(number, shift=1).save(folder / f"p{number}_next.jpg", quality=70)
        case 3:
            brighter = ImageEnhance.Brightness(photo(number)).enhance(1.05)
            brighter.resize((128, 96)).save(folder / f"p{number}_large.jpg")


def test_copies_and_near_duplicates_stay_on_one_side(tmp_path):
    write_photo_classes(tmp_path, range(48))
    for number in range(48):
        write_relatives(tmp_path / "abc"[number % 3], number)
    for seed in range(4):
        dataset = load(tmp_path, task="classes", split_seed=seed)
        train, val = (
            {name[:-4].split("_")[0] for name in names_in(x)} for x in dataset.splits.values()
        )
        assert len(val) >= 4 and not train & val and set(kinds(dataset)) == {"duplicate_image"}


def test_relatives_across_a_users_own_split_are_left_out(tmp_path):
    write_photo_classes(tmp_path / "train", range(12))
    write_photo_classes(tmp_path / "val", [20, 21, 22, 100])
    for number in range(8):
        write_relatives(tmp_path / "val" / "abc"[number % 3], number)
    dataset = load(tmp_path, task="classes", score_seen=False, group_by=r"^(p10)\d?\.")
    found = kinds(dataset)
    assert names_in(dataset.splits["val"]) == {"p20.png", "p21.png", "p22.png"}
    assert {kind: count for kind, count in found.items() if "leaked" in kind} == {
        "leaked_image": 2,
        "leaked_copy": 2,
        "leaked_near_duplicate": 4,
        "leaked_group": 1,
    }


@pytest.mark.parametrize("identical", [False, True])
def test_images_that_are_all_alike_are_still_split_with_a_note(tmp_path, identical):
    for n in range(20):
        frame = photo(n % 2)
        frame.putpixel((0 if identical else n, 0), (255, 255, 255))
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        frame.save(tmp_path / "ab"[n % 2] / f"{n}.png")
    dataset = load(tmp_path, task="classes")
    assert dataset.splits["val"].labels.tolist() == [0, 0, 1, 1]
    assert kinds(dataset)["all_alike"] == 20


def test_near_duplicates_are_found_among_thousands_and_nothing_else_is():
    rng = np.random.default_rng(0)
    scenes = rng.integers(30, 220, (3000, 4, 4, 3)).repeat(3, 1).repeat(3, 2).reshape(3000, -1)
    again = scenes[:500] + rng.integers(-12, 13, scenes[:500].shape)
    scenes, again = scenes.astype(np.uint8), again.astype(np.uint8)
    sets = near_duplicates.unite_near_duplicates(np.concatenate((scenes, again)), np.arange(3500))
    assert len(set(sets)) == 3000 and (sets[:500] == sets[3000:]).all()


def test_one_scene_with_another_object_is_no_near_duplicate(tmp_path):
    for n, split in enumerate(("train", "val")):
        write_image(tmp_path / split / "a/1.png", boxes=[(2, 2, 30, 40), (45, 4 + 25 * n, 9, 9)])
        write_image(tmp_path / split / "b/1.png", (64 + n, 48))  # blank, like many that differ
    assert not kinds(load(tmp_path, task="classes"))


def test_a_record_knows_images_that_were_renamed_or_saved_anew(tmp_path):
    first = load(write_photo_classes(tmp_path / "one", range(30)), task="classes")
    record = SplitRecord.from_text(first.record().to_text())
    earlier = EarlierRun(tmp_path, first.settings, first.splits["train"].classes, record)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    for n, path in enumerate(sorted((tmp_path / "two").rglob("*.png"))):
        if n % 2:
            path.rename(path.with_name(f"{path.stem}.renamed.png"))
        else:
            Image.open(path).save(path.with_suffix(".new.jpg" if n % 4 else ".jpg"), quality=90)
            path.unlink()
    settings = DataSettings(root=str(tmp_path / "two"), split_seed=5)
    second = load_dataset(settings, CLASSES, ("val",), earlier=earlier)
    before, after = ({n.split(".")[0] for n in names_in(d.splits["val"])} for d in (first, second))
    assert before == after and kinds(second) == {"kept_split": 30}


@pytest.mark.slow
def test_no_real_photos_copies_are_parted(real_data):
    splits = load(real_data / "potholes_full/train", task="masks").splits
    sides = defaultdict(set)
    for split, index in splits.items():
        for name in names_in(index):
            sides[name.partition(".rf.")[0]].add(split)
    assert len(sides) == 240 and {len(each) for each in sides.values()} == {1}
    assert 0.15 < len(splits["val"]) / 720 < 0.25
