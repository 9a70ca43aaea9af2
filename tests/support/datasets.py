"""Small datasets on disk."""

import json
from collections import Counter

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as mask_codec

from anydet.datasets.dataset import load_dataset
from anydet.datasets.formats.coco_writing import object_mask
from anydet.datasets.settings import DataSettings
from anydet.tasks import task_named


def write_image(path, size=(64, 48), boxes=(), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", size, (20, 30, 40))
    for x, y, width, height in boxes:
        ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), "white")
    image.save(path, **options)
    return path


def rectangle(x, y, width, height):
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def coco_content(folder, images=6, names=("cat", "dog"), ids=(3, 7), seed=0):
    """Write images with two white rectangles each, and return their labels."""
    rng = np.random.default_rng(seed)
    categories = [{"id": i, "name": name} for i, name in zip(ids, names, strict=True)]
    content = {"images": [], "annotations": [], "categories": categories}
    for n in range(images):
        boxes = [
            [int(v) for v in rng.integers((x, 2, 12, 12), (x + 8, 20, 22, 26))] for x in (2, 33)
        ]
        name = write_image(folder / f"{seed}_{n}.png", boxes=boxes).name
        content["images"].append({"id": 100 + n, "file_name": name, "width": 64, "height": 48})
        for box in boxes:
            number = len(content["annotations"])
            content["annotations"].append(
                {
                    "id": number,
                    "image_id": 100 + n,
                    "category_id": ids[number % len(ids)],
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": 0,
                    "segmentation": [rectangle(*box)],
                }
            )
    return content


def write_json(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
    return path


def write_coco(root, splits=("train", "val"), edit=None, **options):
    for seed, split in enumerate(splits):
        content = coco_content(root / split, seed=seed, **options)
        if edit:
            edit(content)
        write_json(root / "annotations" / f"instances_{split}.json", content)
    return root


def write_voc_file(path, objects, filename="", size=(64, 48), encoding="utf-8"):
    """`objects` holds (name, x1, y1, x2, y2, difficult)."""
    items = "".join(
        f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox><xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\r\n"
        for name, x1, y1, x2, y2, difficult in objects
    )
    head = (
        f"<filename>{filename}</filename><size><width>{size[0]}</width><height>{size[1]}</height>"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<annotation>{head}</size>{items}</annotation>", encoding=encoding)


def write_class_folders(root, counts):
    for label, (name, count) in enumerate(counts.items()):
        for n in range(count):
            write_image(root / name / f"{n}.JPG", boxes=[(4 + 12 * label, 4 + n, 10, 20)])
    return root


def load(root, splits=("train", "val"), task="boxes", score_seen=True, **keys):
    """Every image that was read, though small drawn sets repeat their images across splits."""
    settings = DataSettings(root=str(root), score_seen=score_seen, **keys)
    return load_dataset(settings, task_named(task), splits)


def kinds(dataset):
    """The count of each kind of finding, over all splits."""
    counts = Counter()
    for finding in dataset.findings:
        counts[finding.kind] += finding.count
    return counts


def bitmap(index, item):
    return mask_codec.decode(object_mask(index, item, index.size(index.image_of_object[item]))) > 0
