"""Pre-labels on their way through a labelling tool, and back into a training."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw
from pycocotools import mask as mask_codec
from support.datasets import kinds, load, write_json
from support.photos import names_in, photo, save_photo

from anydet.datasets.settings import SplitPaths
from anydet.deploy.prelabels.writer import Prelabels
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.inputs.loading import load_image
from anydet_runtime.outputs.predicted import Predicted
from anydet_runtime.structures import LabelMap

CLASSES = LabelMap(("nut", "bolt"), (1, 2))
TOOLS = "coco", "yolo", "labelme", "cvat", "label_studio"
ALL, CORRECTED = {f"p{n}.png" for n in range(12)}, {f"p{n}.png" for n in range(5)}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYDET_CACHE", str(tmp_path / "cache"))


def found(number, kind="boxes", score=0.9):
    """A model's answer for a photo. It finds nothing in the last one."""
    result = {"category_name": CLASSES.names[number % 2], "score": score}
    if kind == "classes":
        return [result | {"top": [{"score": score}, {"score": 1 - score}]}]
    result["bbox"] = [5.37 + number, 6.81, 20.25, 18.5]
    if kind == "masks":
        mask = Image.new("1", (64, 48))
        ImageDraw.Draw(mask).ellipse((5 + number, 7, 25 + number, 25), 1)
        result["segmentation"] = mask_codec.encode(np.asfortranarray(mask, np.uint8))
        result["segmentation"]["counts"] = result["segmentation"]["counts"].decode()
    return [] if number == 11 else [result]


def prelabel(folder, tool, answers):
    """Write the pre-labels of files under `folder / "new"`, and return their folder."""
    thresholds = dict.fromkeys(CLASSES.names, 0.5)
    writer = Prelabels(folder / "draft", folder / "new", tool, CLASSES, thresholds)
    for name, results in answers.items():
        frame = Frame(load_image(folder / "new" / name))
        writer.add(Predicted(name, frame, results, [x for x in results if x["score"] >= 0.5]))
    writer.close()
    return folder / "draft/labels"


def draft(folder, tool, kind="boxes"):
    names = [save_photo(folder / f"new/p{n}.png", n).name for n in range(12)]
    return prelabel(folder, tool, {name: found(n, kind) for n, name in enumerate(names)})


def listed(labels):
    with labels.with_name("label_next.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def moved(points):
    """An outline or a box's corners, with the topmost point three pixels higher."""
    points = np.reshape(points, (-1, 2)).astype(float)
    points[points[:, 1].argmin(), 1] -= 3
    return points


def correct(labels, tool):
    """Correct some images, and save all as a tool does: in its own order and number format."""
    if tool == "labelme":
        for path in labels.rglob("*.json"):
            content = json.loads(path.read_bytes()) | {"version": "5.8.1"}
            if content["imagePath"] in CORRECTED:
                content["flags"] = {name: not on for name, on in content["flags"].items()}
                for shape in content["shapes"]:
                    shape["points"] = moved(shape["points"]).tolist()
            content["shapes"] = [shape | {"mask": None} for shape in content["shapes"]]
            write_json(path, content)
    elif tool == "coco":
        content = json.loads((path := labels / "annotations/instances_default.json").read_bytes())
        names = {image["id"]: image["file_name"] for image in content["images"]}
        for item in (x for x in content["annotations"] if names[x["image_id"]] in CORRECTED):
            item["bbox"][1] -= 3
            item["segmentation"] = [moved(part).ravel().tolist() for part in item["segmentation"]]
        write_json(path, content | {"images": content["images"][::-1]})
    elif tool == "yolo":
        for path in (labels / "labels").iterdir():
            words = path.read_text().split()
            if f"{path.stem}.png" in CORRECTED:
                words[2] = str(float(words[2]) - 0.1)
            path.write_text(" ".join(words[:1] + [f"{float(word):.5f}" for word in words[1:]]))
    elif tool == "cvat":
        tree = ElementTree.parse(labels / "annotations.xml")
        for image in tree.iter("image"):
            for shape in image:
                shape.set("source", "file")
                if image.get("name") in CORRECTED:
                    shape.set("label", "nut" if shape.get("label") == "bolt" else "bolt")
        tree.write(labels / "annotations.xml")
    else:  # submitting confirms, even without a change
        tasks = json.loads((labels / "tasks.json").read_bytes())
        for number, task in enumerate(tasks):
            if Path(task["data"]["image"]).name in CORRECTED:
                task |= {"id": number, "annotations": task["predictions"]}
        write_json(labels / "tasks.json", tasks)


def sides(root, task="boxes", **keys):
    return [names_in(index) for index in load(root, task=task, **keys).splits.values()]


@pytest.mark.parametrize("place", ["in place", "exported", "on another machine"])
@pytest.mark.parametrize(
    ("tool", "kind"),
    [(tool, kind) for tool in TOOLS for kind in ("boxes", "masks")]
    + [("labelme", "classes"), ("label_studio", "classes")],
)
def test_only_corrected_images_train_and_validate(tmp_path, tool, kind, place):
    labels = draft(tmp_path, tool, kind)
    correct(labels, tool)
    if place != "in place":
        lost = shutil.ignore_patterns(".*") if place == "exported" else None
        labels = shutil.copytree(labels, tmp_path / "elsewhere", ignore=lost)
        shutil.rmtree(tmp_path / ("draft" if place == "exported" else "cache"))
    train, val = sides(labels, kind)
    assert train | val == CORRECTED and train and val
    train, val = sides(labels, kind, train_on_prelabels=True)
    assert train | val == ALL and val and val <= CORRECTED


@pytest.mark.parametrize("tool", TOOLS)
def test_untouched_prelabels_stop_a_run_until_they_are_marked_as_checked(tmp_path, tool):
    labels = draft(tmp_path, tool)
    for keys in ({}, {"train_on_prelabels": True}):
        with pytest.raises(UserError, match=r"(?s)nobody has changed or checked.*label_next\.csv"):
            load(labels, **keys)
    rows = [
        f"{row['file_name']};0,5;1;{'x' * (row['file_name'] in CORRECTED)}"
        for row in listed(labels)
    ]
    saved = "\r\n".join(["file_name;uncertainty;objects;checked", *rows])
    labels.with_name("label_next.csv").write_text(saved, encoding="utf-8-sig")
    assert set.union(*sides(labels)) == CORRECTED
    assert kinds(load(labels))["unchecked_prelabels"] == 7


def test_prelabels_are_not_scored_as_a_test_split_of_the_original_photos(tmp_path):
    labels = draft(tmp_path, "cvat")
    correct(labels, "cvat")
    test = SplitPaths(str(shutil.copy(labels / "annotations.xml", tmp_path)), str(tmp_path / "new"))
    assert names_in(load(tmp_path / "new", ("test",), test=test).splits["test"]) == CORRECTED


def test_a_persons_own_labels_are_kept_where_the_model_agrees_with_them(tmp_path):
    names = [f"{CLASSES.names[n % 2]}/p{n}.png" for n in range(12)]
    for n, name in enumerate(names):
        save_photo(tmp_path / "new" / name, n)
    prelabel(tmp_path, "labelme", {name: found(n, "classes") for n, name in enumerate(names)})
    assert set.union(*sides(tmp_path / "new", "classes")) == ALL


def test_empty_photos_come_early_and_repeated_frames_last(tmp_path):
    frames = {f"frame{n}.png": found(0, score=0.5 + n / 100) for n in range(4)}
    photos = {f"p{n}.png": found(0, score=0.6 + n / 20) for n in range(4)}
    empty = {"none.png": [], "faint.png": found(0, score=0.1)}
    for n, name in enumerate([*photos, *empty]):
        save_photo(tmp_path / "new" / name, n)
    for n, name in enumerate(frames):
        save_photo(tmp_path / "new" / name, 99, shift=n % 2)
    labels = prelabel(tmp_path, "coco", frames | photos | empty)
    order = [row["file_name"].removesuffix(".png") for row in listed(labels)]
    assert order[:7] == ["faint", "frame0", "none", "p0", "p1", "p2", "p3"]
    assert order[7:] == ["frame1", "frame2", "frame3"]


def test_an_image_named_like_a_class_list_keeps_its_yolo_labels(tmp_path):
    names = "classes.png", "Labels.jpg", "day/names.png", "license_plate.png"
    for n, name in enumerate(names):
        save_photo(tmp_path / "new" / name, n)
    labels = prelabel(tmp_path, "yolo", {name: found(n) for n, name in enumerate(names)})
    index = load(labels, ("train",), train_on_prelabels=True).splits["train"]
    assert np.diff(index.object_offsets).tolist() == [1] * 4
    assert index.classes.names == CLASSES.names and not list(labels.glob("labels/classes.txt"))


def test_copies_are_upright_files_that_a_browser_shows(tmp_path):
    (new := tmp_path / "new").mkdir()
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for name in ("a.tif", "a.bmp", "b.webp", "c.jpg", "d.png"):
        photo(1).save(new / name, **({"exif": turned} if name in ("a.tif", "b.webp") else {}))
    photo(1).save(new / "scan.png", "TIFF")
    photo(1).save(new / "nameless", "JPEG")
    Image.fromarray(np.asarray(photo(1), np.uint16)[..., 0] * 16).save(new / "deep.tif")
    names = sorted(path.name for path in new.iterdir())
    images = prelabel(tmp_path, "label_studio", dict.fromkeys(names, found(0))) / "images"
    sources = {"a.png": "a.bmp", "a_png.png": "a.tif", "b.png": "b.webp", "deep.png": "deep.tif"}
    sources |= {
        "c.jpg": "c.jpg",
        "d.png": "d.png",
        "nameless.jpg": "nameless",
        "scan.png": "scan.png",
    }
    assert {path.name for path in images.iterdir()} == set(sources)
    for name, source in sources.items():
        with Image.open(images / name) as copy:
            assert copy.format == ("JPEG" if name.endswith("jpg") else "PNG")
            assert not copy.getexif().get(ExifTags.Base.Orientation)
            assert np.array_equal(copy, load_image(new / source))
    assert (images / "c.jpg").read_bytes() == (new / "c.jpg").read_bytes()
