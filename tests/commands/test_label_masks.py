"""`anydet label make=masks`, with a tiny SAM 2 of random weights unless the real one is cached."""

import csv
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as mask_codec
from support.datasets import (
    bitmap,
    kinds,
    load,
    write_class_folders,
    write_coco,
    write_json,
)
from support.label_writers import WRITERS, Saver
from support.photos import photo, save_photo
from support.sam import SIDE, publish_sam

import anydet
from anydet.datasets import drafts
from anydet.datasets.images import read_image
from anydet.datasets.index import digest_of
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.models.sam import Sam
from anydet.workflows.label import mask_store, masks
from anydet.workflows.label.crops import crops_for
from anydet.workflows.label.masker import Masker

CPU = HardwareRequest("cpu", "fp32")


@pytest.fixture(scope="module")
def sam(tmp_path_factory):
    return publish_sam(tmp_path_factory.mktemp("sam"))


@pytest.fixture
def label(cli, sam):
    def run(root, *keys):
        places = [f"data.root={root}", f"weights={sam}"]
        return cli.run("label", "make=masks accelerator=cpu precision=fp32", places, *keys)

    return run


@pytest.fixture
def encodings(monkeypatch):
    """Gets an entry for each image or crop that SAM encodes."""
    seen, encode = [], Sam.encode
    monkeypatch.setattr(Sam, "encode", lambda *given: seen.append(1) or encode(*given))
    return seen


def boxes_only(content, keep=0):
    for annotation in content["annotations"][keep:]:
        del annotation["segmentation"]


def write_boxes(root):
    """One box on each image of 64 x 48 in `root`/images."""
    files = list(enumerate(sorted(root.glob("images/*"))))
    images = [{"id": n, "file_name": x.name, "width": 64, "height": 48} for n, x in files]
    boxes = [{"id": n, "image_id": n, "category_id": 1, "bbox": [4, 4, 20, 20]} for n, _ in files]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    write_json(root / "coco.json", content)


def noise(height, width):
    """Blocks of random colours, coarse enough to outlast resizing."""
    blocks = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    return Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST)


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def described(index):
    """Each image's pixels and objects, whatever its name and its place in the split."""
    return sorted(
        (
            read_image(index, row).tobytes(),
            [
                (index.classes.names[index.labels[n]], *index.boxes[n].round(3), index.difficult[n])
                for n in index.objects(row)
            ],
        )
        for row in range(len(index))
    )


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_masks_are_those_of_transformers_within_their_boxes(sam, fixed_shapes):
    import transformers

    image = noise(150, 200)
    corners = np.array(
        [[20, 30, 110, 100], [0, 0, 200, 150], [133, 7, 151, 140], *[[5, 90, 40, 150]] * 2]
    )
    processor = transformers.Sam2Processor(
        transformers.Sam2ImageProcessor(size={"height": SIDE, "width": SIDE})
    )
    inputs = processor(image, input_boxes=[corners.tolist()], return_tensors="pt")
    with torch.no_grad():
        output = transformers.Sam2Model.from_pretrained(sam)(**inputs, multimask_output=False)
    expected = processor.post_process_masks(output.pred_masks, [(150, 200)])[0][:, 0].numpy()

    masker = Masker(sam, select_hardware(CPU))
    masker.sam.fixed_shapes = fixed_shapes
    boxes = np.concatenate((corners[:, :2], corners[:, 2:] - corners[:, :2]), 1)
    drawn = masker.draw(image, boxes.astype(float), (150, 200))
    assert [x.score for x in drawn] == pytest.approx(output.iou_scores.ravel().tolist(), abs=1e-3)
    assert 0.1 < expected.mean() < 0.9
    for (left, top, right, bottom), each, whole in zip(corners, drawn, expected, strict=True):
        mask = mask_codec.decode({"size": [150, 200], "counts": each.counts}) > 0
        inside = np.s_[top:bottom, left:right]
        assert mask.sum() == mask[inside].sum() and (mask == whole)[inside].mean() > 0.995


@given(
    st.tuples(st.integers(1, 9000), st.integers(1, 9000)),
    st.lists(st.tuples(*[st.floats(0, 0.99)] * 2, *[st.floats(-9, 0)] * 2), min_size=1),
)
def test_every_box_lies_in_one_crop_that_shows_it_large_enough(size, shares):
    starts, sides = np.split(np.array(shares), 2, 1)
    corners = np.hstack((starts, (starts + np.exp(sides)).clip(max=1))) * np.tile(size[::-1], 2)
    crops = list(crops_for(corners, size))
    assert sorted(row for _, rows in crops for row in rows) == list(range(len(corners)))
    for crop, rows in crops:
        own, side = corners[rows], max(crop[2:] - crop[:2])
        assert len(own) and (own[:, :2] >= crop[:2]).all() and (own[:, 2:] <= crop[2:]).all()
        assert side <= 1024 or ((own[:, 2:] - own[:, :2]).max(1) >= (side - 1) / 32).all()


def test_small_objects_share_crops_and_get_their_masks_there(sam, encodings):
    boxes = np.array(
        [[100, 100, 12, 12], [300, 200, 12, 12], [1900, 1400, 12, 12], [9, 9, 1500, 900]]
    )
    image = noise(1536, 2048)
    masker = Masker(sam, select_hardware(CPU))
    drawn = masker.draw(image, boxes.astype(float), (1536, 2048))
    assert len(encodings) == 3 and drawn[2].counts
    (alone,) = masker.draw(
        image.crop((1536, 1024, 2048, 1536)), np.array([[364.0, 376, 12, 12]]), (512, 512)
    )
    whole = mask_codec.decode({"size": [1536, 2048], "counts": drawn[2].counts})
    assert (
        whole[1024:, 1536:] == mask_codec.decode({"size": [512, 512], "counts": alone.counts})
    ).all()


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__[6:])
def test_every_format_keeps_its_images_splits_boxes_and_masks(label, tmp_path, write):
    write(saver := Saver(tmp_path / "dätä", 1))
    before, original = contents(saver.root), load(saver.root)
    run = label(saver.root, "max_pictures=0")
    made = load(run.folder / "labels")
    assert contents(saver.root) == before and made.splits.keys() == original.splits.keys()
    for split, index in made.splits.items():
        old = original.splits[split]
        assert described(index) == described(old)
        kept = [
            bitmap(index, n).tobytes() for n in np.flatnonzero(index.has_mask & ~index.model_masks)
        ]
        assert sorted(kept) == sorted(
            bitmap(old, n).tobytes() for n in np.flatnonzero(old.has_mask)
        )
    bare = sum((~index.has_mask & ~index.crowd).sum() for index in made.splits.values())
    assert bare == run.metrics["skipped"] and run.metrics["masks_made"] + run.metrics["masks_kept"]


def test_held_out_images_stay_so_and_each_is_encoded_once(label, tmp_path, encodings):
    root = write_coco(tmp_path / "set", ["train"], lambda x: boxes_only(x, keep=1), images=12)
    run, original = label(root, "max_pictures=21"), load(root)
    made = load(run.folder / "labels")
    assert original.held_out and not made.held_out and run.metrics["masks_kept"] == 1
    assert all(described(made.splits[s]) == described(original.splits[s]) for s in made.splits)
    bare = [mask_store.bare_boxes(index) for index in original.splits.values()]
    assert len(encodings) == sum(len(set(index.image_of_object)) for index in bare)
    scores = [float(row["score"]) for row in table(run.folder / "masks.csv")]
    assert scores == sorted(scores) and len(scores) == sum(len(index.labels) for index in bare)
    assert (run.folder / "pictures/least_certain_001.jpg").is_file()

    del encodings[:]
    again = label(run.folder / "labels")  # only the empty masks are tried anew
    assert len(encodings) <= run.metrics["skipped"]
    for split, index in load(again.folder / "labels").splits.items():
        assert (index.model_masks == made.splits[split].model_masks).all()


def test_validation_images_of_a_training_group_stay_unscored(label, tmp_path):
    root = tmp_path / "set"
    for n, name in enumerate(("train/monday/a", "train/friday/b", "val/monday/c", "val/sunday/d")):
        save_photo(root / f"images/{name}.png", n)
        (path := root / f"labels/{name}.txt").parent.mkdir(parents=True)
        path.write_text("0 0.5 0.5 0.4 0.4")
    run = label(root, ["data.group_by='([a-z]+day)/'"], "max_pictures=0")
    val = load(run.folder / "labels", score_seen=False).splits["val"]
    assert [Path(file).name for file in val.all_files()] == ["d.png"]
    assert [Path(row["what"]).name for row in table(run.folder / "skipped.csv")] == ["c.png"]


def test_checked_prelabels_train_with_their_masks_once_their_draft_is_gone(label, tmp_path):
    root, box = tmp_path / "draft/labels", (4.25, 4.25, 44.25, 44.25)
    entries = []
    for n in range(5):
        save_photo(path := root / f"images/{n}.png", n)
        width, height = Image.open(path).size
        shape = {"label": "a", "shape_type": "rectangle", "points": [box[:2], box[2:]]}
        write_json(path.with_suffix(".json"), {"imagePath": path.name, "shapes": [shape]})
        digest, objects = digest_of(path.read_bytes()), [drafts.DraftObject("a", box)]
        entries.append(drafts.DraftImage(path.name, digest, height, width, objects))
    drafts.write_draft(drafts.Draft(str(root), "labelme", entries))
    rows = "".join(f"{n}.png,x\n" for n in range(4))
    root.with_name("label_next.csv").write_text(f"file_name,checked\n{rows}")
    run = label(root, "max_pictures=0")
    shutil.rmtree(root.parent)
    assert sum(map(len, load(run.folder / "labels").splits.values())) == 4


def test_the_copies_of_a_stopped_run_within_its_dataset_are_not_read(cli, sam, monkeypatch):
    for n in range(5):
        save_photo(cli.folder / f"{n}.png", n)
        (cli.folder / f"{n}.txt").write_text("0 0.5 0.5 0.4 0.4")
    keys = {"make": "masks", "data.root": ".", "weights": sam, "precision": "fp32"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(masks, "write_table", Mock(side_effect=KeyboardInterrupt))
        anydet.label(keys)
    folder = anydet.label(keys).dataset
    assert sorted(x.name for x in folder.glob("*/*.png")) == [f"{n}.png" for n in range(5)]


def test_photos_of_one_scene_still_have_a_validation_split(label, tmp_path):
    (tmp_path / "set/images").mkdir(parents=True)
    for n in range(10):
        photo(0, shift=n).save(tmp_path / f"set/images/a_jpg.rf.{n:032x}.png")
    write_boxes(tmp_path / "set")
    original = load(tmp_path / "set", score_seen=False)
    made = load(label(tmp_path / "set").folder / "labels", score_seen=False)
    assert "one_scene" in kinds(made) and len(made.splits["val"]) == len(original.splits["val"])


@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_turned_and_deep_images_are_read_as_they_were(label, tmp_path, exif):
    root, random = tmp_path / "set", np.random.default_rng(0)
    (root / "images").mkdir(parents=True)
    (turn := Image.Exif())[0x0112] = 3
    for n in range(3):
        colours = Image.fromarray(random.integers(0, 255, (48, 64, 3), np.uint8))
        colours.save(root / f"images/{n}.jpg", exif=turn)
        Image.fromarray(random.integers(0, 4000, (48, 64), np.uint16)).save(
            root / f"images/{n}.png"
        )
    write_boxes(root)
    run = label(root, f"data.exif={exif} data.pixel_range=[0,4095]")
    assert "data.pixel_range=[0" in run.text.splitlines()[-1]
    original = load(root, exif=exif, pixel_range=(0, 4095))
    for split, index in load(run.folder / "labels", pixel_range=(0, 4095)).splits.items():
        assert described(index) == described(original.splits[split])
    assert sum(Image.open(path).mode == "I;16" for path in run.folder.glob("labels/*/*.png")) == 3


@pytest.mark.parametrize("tool", ["labelme", "yolo", "label_studio", "cvat", "coco"])
def test_a_tools_files_train_and_their_unchanged_masks_stay_marked(label, tmp_path, tool):
    root = write_coco(tmp_path / "set", edit=lambda content: boxes_only(content, keep=1))
    run = label(root, f"labels_as={tool} max_pictures=0")
    made, for_tool = load(run.folder / "labels"), load(run.folder / tool)
    assert not for_tool.held_out and "unchecked_prelabels" not in kinds(for_tool)
    for split, index in for_tool.splits.items():
        own = made.splits[split]
        assert (len(index), len(index.labels)) == (len(own), len(own.labels))
        assert index.has_mask.all() and index.model_masks.sum() == own.model_masks.sum() > 0
    if tool == "labelme":
        for path in (run.folder / tool).glob("val/images/*.json"):
            content = json.loads(path.read_bytes())
            for shape in content["shapes"]:
                shape["points"] = (np.array(shape["points"]) * 0.9).tolist()
            write_json(path, content)
        assert not load(run.folder / tool).splits["val"].model_masks.any()


def test_bad_boxes_photos_and_empty_masks_are_listed(label, tmp_path, monkeypatch):
    def edit(content):
        boxes_only(content)
        first = content["annotations"][0]
        content["annotations"] += [first | {"id": 900 + n, "bbox": [5, 5, 0, 9]} for n in range(8)]
        content["annotations"].append(first | {"id": 999, "bbox": [5.1, 5, 0.2, 9]})

    root = write_coco(tmp_path / "set", edit=edit)
    _, broken, *_, late = sorted(root.glob("train/*"))
    broken.write_bytes(b"no photo")
    draw = Masker.draw
    monkeypatch.setattr(Masker, "draw", lambda *x: (late.write_bytes(b"") and None) or draw(*x))
    monkeypatch.setattr(mask_store, "_PIXELS_READ_AHEAD", 0)
    run = label(root, "labels_as=yolo")
    listed = (run.folder / "skipped.csv").read_text("utf-8")
    assert all(listed.count(f"annotation {n})") == 2 for n in (*range(900, 908), 999))
    assert str(broken) in listed and str(late) in listed and "skipped.csv" in run.text
    assert len(load(run.folder / "labels").splits["train"]) == 4


@pytest.mark.parametrize("output", [{}, {"output_dir": "masked"}])
def test_the_same_command_continues_after_an_interrupt(cli, sam, encodings, monkeypatch, output):
    root = write_coco(cli.folder / "set", edit=boxes_only)
    keys = {"make": "masks", "data.root": root, "weights": sam, "precision": "fp32"}
    whole = anydet.label(keys | {"output_dir": "whole"})
    count, draw = len(encodings), Masker.draw

    def interrupted(*arguments):
        if len(encodings) == count + 4:
            raise KeyboardInterrupt
        return draw(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Masker, "draw", interrupted)
        anydet.label(keys | output)
    result = anydet.label(keys | output)
    assert len(encodings) == 2 * count and result.metrics == whole.metrics
    assert contents(result.output_dir / "labels") == contents(whole.output_dir / "labels")
    assert {x.name for x in result.output_dir.iterdir()} == {
        x.name for x in whole.output_dir.iterdir()
    }
    with pytest.raises(anydet.UserError, match="in use"):
        anydet.label(keys | {"output_dir": result.output_dir})


def test_mistakes(cli, sam, monkeypatch):
    root = write_coco(cli.folder / "set", edit=boxes_only)
    signs = write_class_folders(cli.folder / "signs", {"a": 2, "b": 2})
    other = shutil.copytree(sam, cli.folder / "other")
    (other / "config.json").write_text('{"model_type": "bert"}')
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    boxes = f"make=masks data.root={root}"
    for keys, words in [
        ("", "make=masks"),
        ("make=masks", "data.root"),
        (f"make=masks data.root={signs}", "needs boxes"),
        (f"{boxes} output_dir={root}/masks", "inside the dataset"),
        (f"{boxes} checkpoint={sam}", "checkpoint= is a key of make=selection"),
        ("make=selection source=set count=1 labels_as=yolo", "labels_as= is a key of make=masks"),
        (f"{boxes} weights={other}", "Give a SAM 2"),
        (f"{boxes} weights=hf://no/model", "download the model elsewhere"),
    ]:
        assert words in cli.refused("label", keys)
    monkeypatch.setattr("anydet.base.extras.find_spec", lambda module: None)
    assert "anydet[transformers]" in cli.refused("label", boxes)


@pytest.mark.slow
def test_the_masks_train_and_their_scores_say_what_they_are(cli, label):
    labels = label(write_coco(cli.folder / "set", edit=boxes_only)).folder / "labels"
    data = "data=custom data.score_seen=false", [f"data.root={labels}"]
    run, boxes = cli.train("maskrcnn", *data), cli.train("retinanet", *data)
    compared = cli.run("compare", [f"runs=[{run.folder},{run.folder}]"], "precision=fp32")
    for each in (run, cli.evaluate(run), compared):
        assert "masks are model-labelled" in each.text
    assert "val/segm/AP" in run.metrics and "model-labelled" not in boxes.text


@pytest.mark.slow
def test_the_published_model_finds_the_outlines_of_fruits(cli, real_data):
    from support.detr_family import skip_unless_cached

    skip_unless_cached("facebook/sam2.1-hiera-tiny")
    (path,) = (real_data / "fruits").glob("*.json")
    content = json.loads(path.read_bytes())
    image = content["images"][0]
    objects = [x for x in content["annotations"] if x["image_id"] == image["id"]]
    size = image["height"], image["width"]
    truth = [
        mask_codec.merge(mask_codec.frPyObjects(x.pop("segmentation"), *size)) for x in objects
    ]
    Path("one").mkdir()
    shutil.copy(real_data / "fruits/images" / image["file_name"], "one")
    write_json(Path("one/coco.json"), content | {"images": [image], "annotations": objects})
    run = cli.run("label", "make=masks data.root=one")
    drawn = [
        x["segmentation"]
        for x in run.read("labels/annotations/instances_train.json")["annotations"]
    ]
    assert mask_codec.iou(drawn, truth, [0] * len(truth)).diagonal().mean() > 0.9
