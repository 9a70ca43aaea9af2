"""Train the tiny Mask R-CNN that tests/deploy starts from.

A short training ends somewhere else on each kind of processor, so the tests take stored weights.
"""

import lzma
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.cli import Cli
from support.datasets import write_coco
from support.released import FIXTURES

# The classes differ only in their side of the image, so a flip would mix them up.
KEYS = (
    "data=custom trainer.max_steps=900 trainer.val_check_interval=900 "
    "optimizer.lr=0.003 augment.hflip=0 tracking.enabled=false"
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        names = 'a "cat" <&>', "ёж"
        root = write_coco(Path(folder, "data"), names=names)
        write_coco(root, ["train"], names=names, images=100)
        run = Cli(Path(folder), "").train("maskrcnn", KEYS, [f"data.root={root}"])
        print(run.text)
        (FIXTURES / "rectangles").mkdir(exist_ok=True)
        (FIXTURES / "rectangles/best.ckpt.xz").write_bytes(
            lzma.compress(run.path("best").read_bytes())
        )
