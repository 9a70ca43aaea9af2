"""Whether the photos of `anydet label make=selection` train a better model than random ones.

    python benchmarks/photo_selection.py DATASET [DATASET ...] [--seeds 3] [--steps 150]

A tenth of each dataset's training images keep their labels. A seed decides the random photos, the
training, and the validation split of a dataset that has none.
"""

import argparse
import csv
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import anydet
from anydet.datasets.dataset import load_dataset
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings

TRAINING = {
    "experiment": "auto",
    "model": "fasterrcnn_small",
    "accelerator": "cpu",
    "precision": "bf16",
    "data.min_size": 224,
    "data.batch_size": 2,
    "data.num_workers": 0,
    "tracking.enabled": False,
    "report": False,
}


def splits_of(root: Path, seed: int) -> dict[str, Index]:
    return load_dataset(
        DataSettings(root=str(root), split_seed=seed), None, ("train", "val")
    ).splits


def write_split(index: Index, rows: list[int], path: Path) -> None:
    """A COCO file of some of the images, with their boxes."""
    images = [{"id": row, "file_name": index.file(row)} for row in rows]
    objects = [
        {
            "id": n + 1,
            "image_id": int(index.image_of_object[n]),
            "category_id": int(index.labels[n]) + 1,
            "bbox": index.boxes[n].tolist(),
        }
        for n in np.flatnonzero(np.isin(index.image_of_object, rows)).tolist()
    ]
    classes = [{"id": n, "name": name} for n, name in enumerate(index.classes.names, 1)]
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"images": images, "annotations": objects, "categories": classes}
    path.write_text(json.dumps(content), encoding="utf-8")


def random_rows(pool: Index, seed: int) -> list[int]:
    return np.random.default_rng(seed).permutation(len(pool))[: len(pool) // 10].tolist()


def selected_rows(pool: Index, folder: Path) -> list[int]:
    (folder / "pool").mkdir(parents=True)
    for row, file in enumerate(map(Path, pool.all_files())):
        shutil.copyfile(file, folder / "pool" / f"{row}{file.suffix}")
    keys = {"make": "selection", "source": folder / "pool", "count": len(pool) // 10}
    chosen = anydet.label(keys | {"output_dir": folder / "chosen"}).output_dir
    with (chosen / "label_next.csv").open(encoding="utf-8-sig") as listed:
        return [int(Path(each["file_name"]).stem) for each in csv.DictReader(listed)]


def box_ap(splits: dict[str, Index], rows: list[int], seed: int, steps: int, folder: Path) -> float:
    """The validation score of a model that has trained on these rows of the training split."""
    write_split(splits["train"], sorted(rows), folder / "train.json")
    write_split(splits["val"], list(range(len(splits["val"]))), folder / "val.json")
    keys = {f"data.{split}.annotations": folder / f"{split}.json" for split in ("train", "val")}
    keys |= {f"data.{split}.images": Path(splits[split].file(0)).parent for split in splits}
    length = {"trainer.max_steps": steps, "trainer.val_check_interval": steps}
    run = anydet.train(TRAINING | keys | length | {"seed": seed, "output_dir": folder / "run"})
    return run.metrics["val/bbox/AP"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=150)
    arguments, lines = parser.parse_args(), []
    for root in arguments.datasets:
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                splits, folder = splits_of(root, seed), Path(scratch)
                pool = splits["train"]
                ways = {"random": random_rows(pool, seed), "selection": selected_rows(pool, folder)}
                for way, rows in ways.items():
                    score = box_ap(splits, rows, seed, arguments.steps, folder / way)
                    lines.append(f"{root.name}, seed {seed}, {len(rows)} by {way}: {score:.3f}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
