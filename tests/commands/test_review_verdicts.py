"""`review` calls a label wrong only by a reliability that it has measured on unseen images."""

import pytest
import torch
from support.datasets import coco_content, load, write_json
from support.released import unpacked

from anydet.datasets.splits.record import SplitRecord

# The stored weights find rectangles well, and tell their two classes apart poorly.
KEYS = "data.class_map={dog:cat} accelerator=cpu precision=fp32 max_pictures=0"


@pytest.mark.parametrize(
    ("validation", "agreement", "likely"), [("right", 1, 1), ("wrong", 0, 0), ("seen", None, 0)]
)
def test_trained_labels_prove_nothing(cli, validation, agreement, likely):
    """The model agrees with all its training labels, of which one has been deleted since."""
    root = cli.folder / "data"
    train = coco_content(root / "train", 14)
    val = coco_content(root / "val", 14, seed=int(validation != "seen"))
    for each in val["annotations"] if validation == "wrong" else ():
        each |= {"bbox": [*each["bbox"][:2], 8, 8], "segmentation": []}
    write_json(root / "annotations/instances_val.json", val)
    del train["annotations"][0]
    write_json(root / "annotations/instances_train.json", train)
    path = unpacked("rectangles", cli.folder) / "best.ckpt"
    record = SplitRecord.of_training(load(root).kinship("train")).to_text()
    content = torch.load(path, weights_only=True) | {"split": record}
    content["classes"]["names"] = "cat", "dog"
    torch.save(content, path)

    places = [f"checkpoint={path}", f"data.root={root}"]
    metrics = cli.run("review", places, KEYS).metrics
    assert (metrics["agreement"], metrics["likely"]) == (agreement, likely)
    assert metrics["suspects"] >= 1
