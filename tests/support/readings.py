"""Writing label files, and saying in a line what was read from them."""

import numpy as np

from support.datasets import load


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def train(root, **keys):
    return load(root, ("train",), **keys).splits["train"]


def objects(index):
    """Each object's class and box, to a tenth of a pixel."""
    boxes = np.round(index.boxes, 1).tolist()
    return [(index.classes.names[n], *box) for n, box in zip(index.labels, boxes, strict=True)]
