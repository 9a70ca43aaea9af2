"""How many planted label errors `anydet review` puts among its first suspects.

    python benchmarks/label_review.py DATA/bccd results

Of the training labels, 5% are deleted, moved or renamed, a third each. A model trains on those
labels, and reviews them. Parts that `results` already has are not repeated.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from pycocotools import mask as mask_codec

KINDS = "deleted", "moved", "renamed"


def anydet(command, folder, *keys):
    if not folder.exists():
        line = [sys.executable, "-m", "anydet", command, *keys, f"output_dir={folder}"]
        subprocess.run(line, check=True)


def plant_errors(content, rng):
    """Spoil COCO `content`. Returns each error's kind, its file, and the boxes that show it."""
    annotations, images = content["annotations"], {each["id"]: each for each in content["images"]}
    errors, classes = [], [each["id"] for each in content["categories"]]
    for n, place in enumerate(rng.permutation(len(annotations))[: len(annotations) // 20]):
        kind, annotation = KINDS[n % 3], annotations[place]
        image, box = images[annotation["image_id"]], np.array(annotation["bbox"])
        if kind == "deleted":
            annotations[place] = None
        elif kind == "renamed":
            others = [each for each in classes if each != annotation["category_id"]]
            annotation["category_id"] = others[rng.integers(len(others))]
        else:  # by half its size, in a direction in which it stays in the image
            angle, room = rng.uniform(0, 2 * np.pi), (image["width"], image["height"]) - box[2:]
            step = np.array([np.cos(angle), np.sin(angle)]) * box[2:] / 2
            step[(box[:2] + step < 0) | (box[:2] + step > room)] *= -1
            annotation["bbox"] = [*(box[:2] + step).tolist(), *box[2:].tolist()]
        errors.append((kind, Path(image["file_name"]).name, [box.tolist(), annotation["bbox"]]))
    content["annotations"] = list(filter(None, annotations))
    return errors


def shows(suspect, error):
    box = [float(suspect[key]) for key in ("x", "y", "width", "height")]
    same_file = Path(suspect["file_name"]).name == error[1]
    return same_file and mask_codec.iou([box], error[2], [0, 0]).max() >= 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results, root = options.results.absolute(), options.data.absolute()
    anydet("inspect", results / "clean", f"data.root={root}", "write_coco=true", "samples=0")
    content = json.loads((results / "clean/annotations/instances_train.json").read_bytes())
    errors = plant_errors(content, np.random.default_rng(options.seed))
    (results / "spoilt.json").write_text(json.dumps(content))
    labels = {
        "train": results / "spoilt.json",
        "val": results / "clean/annotations/instances_val.json",
    }
    data = [f"data.{split}.annotations={path}" for split, path in labels.items()]
    data += [f"data.{split}.images={root}" for split in labels]
    length = f"trainer.max_steps={options.steps}", f"trainer.val_check_interval={options.steps}"
    anydet("train", results / "run", "experiment=auto", *data, *length, "tracking.enabled=false")
    anydet("review", results / "review", f"checkpoint={results / 'run'}", "max_pictures=300")
    with (results / "review/suspects.csv").open(encoding="utf-8", newline="") as file:
        first = list(csv.DictReader(file))[: 2 * len(errors)]
    found = Counter(error[0] for error in errors if any(shows(each, error) for each in first))
    others = Counter(each["kind"] for each in first if not any(shows(each, x) for x in errors))
    print(f"{found.total()} of {len(errors)} errors are among the first {len(first)} suspects:")
    print(", ".join(f"{found[kind]} {kind}" for kind in KINDS))
    print(f"The other suspects: {dict(others)}")


if __name__ == "__main__":
    main()
