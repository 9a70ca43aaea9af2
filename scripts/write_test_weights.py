"""Train the tiny models that tests/deploy starts from: `write_test_weights.py rectangles|kites`.

A short training ends somewhere else on each kind of processor, so the tests take stored weights.
"""

import lzma
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.cli import Cli
from support.datasets import write_coco
from support.kites import write_kites
from support.released import FIXTURES

KEYS = (
    "data=custom trainer.max_steps=900 trainer.val_check_interval=900 "
    "optimizer.lr=0.003 tracking.enabled=false"
)


def rectangles(cli, root):
    """A Mask R-CNN. The classes differ only in their side of the image, so nothing is flipped."""
    names = 'a "cat" <&>', "ёж"
    write_coco(root, names=names)
    write_coco(root, ["train"], names=names, images=100)
    return cli.train("maskrcnn", KEYS, "augment.hflip=0", [f"data.root={root}"])


def kites(cli, root):
    """A Keypoint R-CNN."""
    write_kites(root)
    write_kites(root, ["train"], images=200)
    keys = "data.min_size=96 model.keypoint_head.convs=4"
    return cli.train("keypointrcnn", KEYS, keys, [f"data.root={root}"])


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        train = {"rectangles": rectangles, "kites": kites}[name]
        run = train(Cli(Path(folder), ""), Path(folder, "data"))
        print(run.text)
        (FIXTURES / name).mkdir(exist_ok=True)
        (FIXTURES / name / "best.ckpt.xz").write_bytes(lzma.compress(run.path("best").read_bytes()))
