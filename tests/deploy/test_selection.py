"""`anydet label make=selection`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.datasets import write_image
from support.photos import photo, save_photo

import anydet
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import read_film

pytestmark = pytest.mark.usefixtures("pretrained")


def listed(folder):
    with (folder / "label_next.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def select(source, count, output, **keys):
    keys |= {"make": "selection", "source": source, "count": count, "output_dir": output}
    result = anydet.label(keys | {"accelerator": "cpu"})
    copies = [result.output_dir / "images" / row["file_name"] for row in listed(output)]
    assert result.chosen == copies and all(path.is_file() for path in copies)
    return listed(output), result.metrics


def drawing(kind, number):
    """Ten outlines of one kind, in places of their own."""
    image, rng = Image.new("RGB", (128, 128), "white"), np.random.default_rng(number)
    for x, y in rng.integers(0, 100, (10, 2)).tolist():
        getattr(ImageDraw.Draw(image), kind)((x, y, x + 28, y + 28), "black", width=3)
    return image


def test_rare_kinds_of_photo_are_chosen_and_the_choice_repeats(tmp_path):
    for n in range(24):
        save_photo(tmp_path / f"new/smooth{n}.jpg", n)
    for kind in ("ellipse", "line"):
        for n in range(4):
            drawing(kind, n).save(tmp_path / f"new/{kind}{n}.png")
    rows, _ = select(tmp_path / "new", 3, tmp_path / "first")
    names = [row["file_name"] for row in rows]
    assert sorted(name[:4] for name in names) == ["elli", "line", "smoo"]
    for name in names:
        copy, original = tmp_path / "first/images" / name, tmp_path / "new" / name
        assert copy.read_bytes() == original.read_bytes()
    assert select(tmp_path / "new", 5, tmp_path / "second")[0][:3] == rows


def test_repeated_blank_and_unreadable_files_are_left_out_and_frames_become_images(tmp_path):
    new = tmp_path / "new"
    for name, number in {"a.jpg": 1, "a.png": 2, "day/a.jpg": 3, "film.gif_000003.jpg": 4}.items():
        save_photo(new / name, number)
    frames = [photo(5 + n // 3, shift=n % 2) for n in range(6)]
    frames[0].save(new / "film.gif", save_all=True, append_images=frames[1:])
    photo(1, shift=1).resize((640, 480)).save(new / "again.jpg")
    Image.new("RGB", (64, 48)).save(new / "black.jpg")
    (new / "broken.jpg").write_bytes((new / "again.jpg").read_bytes()[:2000])
    before = sorted(new.rglob("*"))

    rows, metrics = select(new, 10, out := tmp_path / "out")
    assert metrics == {"images": 12, "blank": 1, "chosen": 6}
    assert "only 6 distinct images for count=10" in (out / "label.log").read_text()
    assert list(json.loads((out / "unreadable.json").read_text())) == ["broken.jpg"]
    assert len({Path(row["file_name"]).with_suffix("") for row in rows}) == 6
    copies = {row["frame"]: row["file_name"] for row in rows if row["source"] == "film.gif"}
    assert copies.keys() == {"0", "3"}
    copy, frame = Image.open(out / "images" / copies["3"]), list(read_film(new / "film.gif"))[3]
    assert abs(np.subtract(copy, frame.image, dtype=float)).mean() < 8
    assert sorted(new.rglob("*")) == before


@pytest.mark.parametrize("labelled", ["new", "elsewhere"])
def test_labelled_photos_and_their_near_duplicates_are_not_chosen(tmp_path, labelled):
    for n in range(8):
        save_photo(tmp_path / f"new/p{n}.png", n)
    for n in range(5):
        save_photo(tmp_path / labelled / f"p{n}.png", n, shift=1)
        (tmp_path / labelled / f"p{n}.txt").write_text("0 0.5 0.5 0.4 0.4")
    rows, _ = select(tmp_path / "new", 8, tmp_path / "out", **{"data.root": tmp_path / labelled})
    assert {row["file_name"] for row in rows} == {"p5.png", "p6.png", "p7.png"}


@pytest.mark.slow
def test_a_models_doubt_is_that_of_its_prelabels(tmp_path, cli, model_file):
    for n in range(5):
        write_image(tmp_path / f"new/p{n}.png", boxes=[(2 + 8 * n, 4 + 5 * n, 20, 8 + 2 * n)])
    rows, _ = select(tmp_path / "new", 5, tmp_path / "out", checkpoint=model_file)
    draft = cli.predict(model_file, tmp_path / "new", "labels_as=coco").folder
    expected = {row["file_name"]: row for row in listed(draft)}
    assert len(rows) == 5 and any(float(row["uncertainty"]) for row in rows)
    for row in rows:
        same = expected[row["file_name"]]
        assert float(row["uncertainty"]) == pytest.approx(float(same["uncertainty"]), abs=0.002)
        assert row["objects"] == same["objects"]


def test_mistakes_are_named(tmp_path, monkeypatch):
    save_photo(tmp_path / "new/p.png", 0)
    (tmp_path / "bad.jpg").write_text("no photo")
    for source, count, output, cause in [
        ("new", None, "out", "needs source=.* and count=N"),
        ("new", 0, "out", "count"),
        ("new", 1, "new/out", "inside the dataset"),
        ("bad.jpg", 1, "out", "bad.jpg cannot be read"),
    ]:
        with pytest.raises(UserError, match=cause):
            select(tmp_path / source, count, tmp_path / output)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="inside the dataset"):
        patch.setenv("HOME", str(tmp_path))
        patch.setenv("USERPROFILE", str(tmp_path))
        select("~/new", 1, tmp_path / "new/out")
    with pytest.raises(UserError, match="nowhere"):
        select(tmp_path / "new", 1, tmp_path / "unused", checkpoint="nowhere")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UserError, match="hf download timm/resnet18"):
        select(tmp_path / "new", 1, tmp_path / "offline")
