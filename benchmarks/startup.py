"""How long commands keep a user waiting, beside another checkout of anydet.

python benchmarks/startup.py DATA/potholes OTHER_CHECKOUT

Both sides use this Python and its libraries. Each has its own cache, which a first run fills.
The last row runs this checkout's export alone, in a new environment that pip fills.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from functools import partial
from pathlib import Path

from table.rows import Row, as_markdown, take_turns

# Runs `anydet`, and ends the process when the first training step begins.
_UNTIL_THE_FIRST_STEP = """
import os, runpy, sys, threading, time

def watch():
    hook = "register_optimizer_step_pre_hook"
    while not hasattr(sys.modules.get("torch.optim.optimizer"), hook):
        time.sleep(0.2)
    getattr(sys.modules["torch.optim.optimizer"], hook)(lambda *_: os._exit(0))

threading.Thread(target=watch, daemon=True).start()
runpy.run_module("anydet", run_name="__main__")
sys.exit("No step began.")
"""


class Side:
    """A checkout, with a short run and its export."""

    def __init__(self, checkout: Path, folder: Path, root: Path) -> None:
        self.folder = folder
        folder.mkdir()
        self.variables = {
            "PYTHONPATH": str(checkout / "src"),
            "ANYDET_CACHE": str(folder / "cache"),
        }
        self.data = ["data=custom", f"data.root={root}"]
        self.train = ["train", "model=maskrcnn_small", *self.data, "data.min_size=128"]
        self.train += ["trainer.max_steps=2", "trainer.limit_val_batches=1", "data.num_workers=0"]
        self.image = min(root.rglob("*.jpg"))
        self.seconds(*self.train, "output_dir=run")
        self.seconds("export", "checkpoint=run/checkpoints/best.ckpt", "output_dir=export")

    def seconds(self, *arguments: str, start: tuple[str, ...] = ("-m", "anydet")) -> float:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, *start, *arguments],
            cwd=self.folder,
            env=os.environ | self.variables,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - started

    def first_step(self, new_store: bool) -> float:
        shutil.rmtree(self.folder / "new", ignore_errors=True)
        store = ["tracking.uri=new/mlflow.db"] if new_store else []
        return self.seconds(*self.train, *store, start=("-c", _UNTIL_THE_FIRST_STEP))

    def predict(self, model: str) -> float:
        return self.seconds("predict", f"checkpoint={model}", f"source={self.image}")


class Alone:
    """A side's export, in an environment that has only its requirements."""

    def __init__(self, side: Side) -> None:
        self.side, environment = side, side.folder / "venv"
        venv.create(environment, with_pip=True)
        self.python = environment / ("Scripts" if os.name == "nt" else "bin") / "python"
        self.seconds("pip", "install", "-r", "requirements.txt")
        files = [path for path in environment.rglob("*") if not path.is_symlink()]
        self.megabytes = sum(path.stat().st_size for path in files) / 1e6

    def seconds(self, *arguments: str | Path) -> float:
        line, started = [self.python, "-E", "-m", *arguments], time.perf_counter()
        subprocess.run(line, cwd=self.side.folder / "export", stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    def predict(self) -> float:
        output = tempfile.mkdtemp(dir=self.side.folder)
        return self.seconds("anydet_runtime", "model.onnx", self.side.image, "--output", output)


_MEASURES = {
    "`train`, to the first step, in a new MLflow store": lambda side: side.first_step(True),
    "`train`, to the first step, in an existing store": lambda side: side.first_step(False),
    "`inspect`": lambda side: side.seconds("inspect", *side.data),
    "`predict`, one image, a checkpoint": lambda side: side.predict("run/checkpoints/best.ckpt"),
    "`predict`, one image, an ONNX export": lambda side: side.predict("export/model.onnx"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="a dataset with masks")
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = {"other": options.other.absolute(), "this": Path(__file__).absolute().parents[1]}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sides = [Side(c, Path(folder, n), options.root.absolute()) for n, c in checkouts.items()]
        rows = [
            Row(name, *take_turns([partial(m, s) for s in sides], options.rounds, warm=True), "s")
            for name, m in _MEASURES.items()
        ]
        alone = Alone(sides[1])
        turns = [partial(sides[0].predict, "export/model.onnx"), alone.predict]
        name = "`python -m anydet_runtime`, beside `predict` with an ONNX export"
        note = f"{alone.megabytes:.0f} MB installed, with pip"
        rows.append(Row(name, *take_turns(turns, options.rounds), "s", note))
    print(as_markdown(rows))


if __name__ == "__main__":
    main()
