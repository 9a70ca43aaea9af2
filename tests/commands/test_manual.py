"""The commands of the README and the guides, as written, with keys added that shrink them."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support.cli import FEW_IMAGES, MODELS, REPOSITORY, Run, words
from support.datasets import write_class_folders, write_coco, write_image, write_json
from support.detr_family import skip_unless_cached
from support.kites import write_kites
from support.label_writers import record
from support.photos import save_photo
from support.sam import publish_sam

from anydet.cli.main import run_command
from anydet.models import registry
from anydet.models.parts.registry import PARTS
from anydet.storage.buckets import open_bucket

pytestmark = pytest.mark.slow

GUIDES = REPOSITORY / "docs" / "guides"
SIZES = "data.min_size=64 data.max_size=96 data.image_size=32 data.batch_size=2"


def shrunk(command, arguments):
    arguments = [word.replace("accelerator=xpu", "accelerator=cpu") for word in arguments]
    chosen = " ".join(word for word in arguments if word.startswith(("model=", "experiment=")))
    if command == "doctor":
        return [*arguments, "timed_steps=0"]
    if command not in ("train", "benchmark") or any(
        re.match("resume=(?!auto)", a) for a in arguments
    ):
        return arguments
    kind = "retinanet" if "retinanet" in chosen else "maskrcnn"
    kind = "classifier" if re.search("classifier|gestures", chosen) else kind
    small = [word for word in MODELS[kind].split() if not word.startswith("model=")]
    length = "trainer.max_steps=2"
    if command == "benchmark":
        length = "steps=2 warmup_steps=1 largest_batch_up_to=2"
    if "data.download=true" in arguments:  # every part is there, and no site may be asked
        arguments.append("data.download_from=nowhere")
    drawn = not any(word.startswith("data.root=") for word in arguments)
    return words(arguments, small, SIZES, length, FEW_IMAGES * drawn)


def follow(page, bucket=""):
    """Run a page from top to bottom, and return the commands that it had."""
    text, commands = page.read_text(encoding="utf-8").replace("gs://my-bucket", bucket), []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "text":  # output
            continue
        if named := re.match(r"# (\w+\.py)\n", block):  # a file for the reader to save
            Path(named[1]).write_text(block, encoding="utf-8")
            continue
        if language == "python":
            exec(block, {})
            continue
        for line in re.split(r"\n|&&", block):
            match shlex.split(line, comments=True):
                case [] | ["pip", "install", *_] | ["pytest"]:  # test_installed.py installs
                    continue
                case ["python", ("train.py" | "evaluate.py") as script, *arguments]:
                    commands.append(script.removesuffix(".py"))
                case ["anydet", command, *arguments]:
                    commands.append(command)
                case _:
                    pytest.fail(f"{page.name} has a command that this test cannot run: {line}")
            run_command(commands[-1], shrunk(commands[-1], arguments))
    return commands


@pytest.fixture
def files(cli):
    write_coco(cli.folder / "photos")
    write_coco(cli.folder / "coco", ("train2017", "val2017"))
    write_class_folders(cli.folder / "signs", {"fist": 6, "palm": 6})
    shutil.copy(write_image(cli.folder / "new_photos" / "a.jpg"), "photo.jpg")
    return cli.folder


def test_every_guide_has_a_test():
    names = {f"test_{page.stem.replace('-', '_')}" for page in GUIDES.iterdir()}
    assert len(names) == 9 and names <= set(globals())


def test_readme(files):
    skip_unless_cached("facebook/detr-resnet-50")
    assert {"train", "export"} <= set(follow(REPOSITORY / "README.md"))
    assert list(files.glob("outputs/*/model.xml")) and (files / "seen/pictures/a.jpg").is_file()


def test_own_photos(files):
    assert follow(GUIDES / "own-photos.md") == ["inspect", "train", "export", "evaluate", "predict"]
    for name in ("look/samples_train.jpg", "tuned/report/worst_images.jpg", "found/pictures/a.jpg"):
        assert (files / name).is_file()


def test_small_objects(files):
    assert follow(GUIDES / "small-objects.md") == [
        "inspect",
        "train",
        "predict",
        "export",
        "evaluate",
    ]
    assert (files / "look/sizes.png").is_file() and (files / "found/counts.csv").is_file()


def test_keypoints(files):
    write_kites(files / "poses")
    assert follow(GUIDES / "keypoints.md") == ["inspect", "train", "predict", "export", "evaluate"]
    assert "val/keypoints/AP" in Run(files / "posed").metrics
    for name in ("posed/report/keypoints.csv", "found/pictures/a.jpg", "deployed/model.onnx"):
        assert (files / name).is_file()


def test_second_week(files):
    assert follow(GUIDES / "second-week.md") == ["train", "predict", "review", "train", "compare"]
    assert json.loads((files / "second/audit.json").read_bytes())["train"]["images"] == 6
    for name in ("draft/label_next.csv", "doubts/suspects.csv", "verdict/comparison.json"):
        assert (files / name).is_file()


def correct_boxes(folder):
    """What a person would leave in LabelMe."""
    box = {"label": "thing", "shape_type": "rectangle", "points": [[6, 5], [50, 40]]}
    for path in folder.glob("*.json"):
        write_json(path, json.loads(path.read_bytes()) | {"shapes": [box]})


def test_raw_photos(cli, pretrained, monkeypatch, capsys):
    skip_unless_cached("facebook/detr-resnet-50")
    for number in range(12):
        save_photo(cli.folder / f"raw_photos/{number}.png", number)
    smaller = {"make=selection": "count=6", "make=masks": f"weights={publish_sam(Path('sam'))}"}
    run = run_command

    def with_a_person(command, arguments):
        run(command, words(arguments, smaller.get(arguments[0], "data.min_size=64")))
        if command == "predict":
            correct_boxes(Path("draft/labels/images"))

    monkeypatch.setitem(globals(), "run_command", with_a_person)
    assert follow(GUIDES / "raw-photos.md") == ["label", "predict", "label", "train"]
    assert Run(Path("masked")).metrics["masks_made"] == 6 and list(
        Path("masked/pictures").iterdir()
    )
    assert len(list(Path("masked/labelme").glob("*/images/*.json"))) == 6
    assert "val/segm/AP" in Run(Path("segmenter")).metrics
    assert "masks are model-labelled" in capsys.readouterr().out


def test_gestures(files, capsys):
    assert follow(GUIDES / "gestures.md") == ["train", "export"]
    assert re.fullmatch(r"(fist|palm) [\d.]+", capsys.readouterr().out.splitlines()[-1])
    assert (files / "gestures/report/confusion_matrix.png").is_file()


def test_own_loss(cli):
    try:
        assert follow(GUIDES / "own-loss.md") == ["train", "evaluate"]
    finally:
        sys.modules.pop("mine", None)
        registry.MODELS._items.pop("heavy_masks", None)
        PARTS["box_loss"]._items.pop("relative", None)
    usual, own = (Run(cli.folder / "losses" / trial).checkpoint() for trial in "01")
    assert (usual["model"]["box_loss"]["kind"], own["model"]["box_loss"]["power"]) == ("l1", 2)
    assert usual["model"]["architecture"] == own["model"]["architecture"] == "heavy_masks"
    assert not own["state_dict"]["rpn.deltas.bias"].equal(usual["state_dict"]["rpn.deltas.bias"])


def test_intel_gpus(files):
    assert follow(GUIDES / "intel-gpus.md") == ["doctor", "benchmark", "train", "train", "evaluate"]
    assert (files / "run/checkpoints/best.ckpt").is_file()


def coco_records(root, split):
    """As TensorFlow's writer makes them."""
    content = json.loads((root / "annotations" / f"instances_{split}.json").read_bytes())
    names = {category["id"]: category["name"] for category in content["categories"]}
    for image in content["images"]:
        objects = [item for item in content["annotations"] if item["image_id"] == image["id"]]
        corners = [
            (x / 64, y / 48, (x + w) / 64, (y + h) / 48)
            for x, y, w, h in (o["bbox"] for o in objects)
        ]
        sides = zip(("xmin", "ymin", "xmax", "ymax"), zip(*corners, strict=True), strict=True)
        yield record(
            {
                "encoded": [(root / split / image["file_name"]).read_bytes()],
                "source_id": [str(image["id"]).encode()],
                "object/class/label": [item["category_id"] for item in objects],
                "object/class/text": [names[item["category_id"]].encode() for item in objects],
                **{f"object/bbox/{side}": list(values) for side, values in sides},
            }
        )


@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_tfrecords(files, bucket):
    system, path = open_bucket(bucket)
    for split in ("train", "val"):
        shard = b"".join(coco_records(files / "coco", f"{split}2017"))
        system.pipe_file(f"{path}/coco/{split}-00000-of-00001.tfrecord", shard)
    shutil.copy("coco/annotations/instances_val2017.json", files)
    assert follow(GUIDES / "tfrecords.md", bucket) == ["inspect", "train", "evaluate"]
    (scores,) = files.glob("outputs/*/metrics.json")
    assert "val/bbox/class_AP/cat" in json.loads(scores.read_bytes())
