"""Pictures that differ from each other as photos do, and datasets of them."""

from pathlib import Path

import numpy as np
from PIL import Image

from support.datasets import write_json


def photo(number, shift=0, size=(64, 48)):
    """A smooth random scene. `shift` moves the camera by that many pixels."""
    cells = np.random.default_rng(number).integers(0, 256, (5, 7, 3), np.uint8)
    scene = Image.fromarray(cells).resize((size[0] + 16, size[1]), Image.Resampling.BICUBIC)
    return scene.crop((shift, 0, shift + size[0], size[1]))


def save_photo(path, number, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    photo(number, **options).save(path)
    return path


def write_photo_classes(root, numbers, classes=("a", "b", "c")):
    """Class folders, which take the photos in turn."""
    for number in numbers:
        save_photo(root / classes[number % len(classes)] / f"p{number}.png", number)
    return root


def write_photo_boxes(labels, names, folder="images", box=(4, 4, 20, 20), first_id=1):
    """A COCO file with one box on each photo. `names` gives the class of each photo's number."""
    ids = {name: first_id + n for n, name in enumerate(sorted(set(names.values())))}
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": i, "name": name} for name, i in ids.items()]
    for n, (number, name) in enumerate(names.items()):
        file = save_photo(labels.parent / folder / f"p{number}.png", number)
        content["images"].append({"id": n, "file_name": file.name, "width": 64, "height": 48})
        item = {"id": n, "image_id": n, "category_id": ids[name], "bbox": list(box)}
        content["annotations"].append(item)
    return write_json(labels, content)


def names_in(index):
    return {Path(file).name for file in index.all_files()}
