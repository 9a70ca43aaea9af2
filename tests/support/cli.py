"""Running commands as a user does: in this process for speed, or in a real one."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
import torch
import yaml
from mlflow import MlflowClient

from anydet.cli.main import run_command

REPOSITORY = Path(__file__).parents[2]

UNTRAINED = "model.backbone.name=test_resnet model.backbone.pretrained=false"
SMALL_HEADS = (
    "model.channels=16 model.box_head.hidden_width=32 model.box_head.samples=16 "
    "model.rpn.train_candidates=50 model.rpn.test_candidates=50 model.rpn.test_proposals=20"
)
MODELS = {
    "maskrcnn": f"model=maskrcnn_small {UNTRAINED} {SMALL_HEADS} model.max_detections=10",
    "retinanet": f"model=retinanet_small {UNTRAINED} model.channels=16 model.tower_convs=1 "
    "model.score_threshold=0 model.max_detections=10",
    "classifier": f"model=classifier {UNTRAINED}",
}
ALL_MODELS = MODELS | {  # the tests of each device take only those above
    "keypointrcnn": f"model=keypointrcnn_small {UNTRAINED} {SMALL_HEADS} model.max_detections=10 "
    "model.keypoint_head.width=16 model.keypoint_head.convs=1"
}
SHORT = (
    "accelerator=cpu precision=fp32 data.min_size=64 data.image_size=32 data.batch_size=2 "
    "data.num_workers=0 trainer.max_steps=2 report=false"
)
FEW_IMAGES = "data.synthetic.train_images=12 data.synthetic.val_images=5"


def words(*parts):
    """Split strings at spaces; a list holds arguments that have their own. The last key wins."""
    flat = [w for part in parts for w in (part.split() if isinstance(part, str) else part)]
    return list({word.split("=")[0]: word for word in flat}.values())


def tiny(model, *overrides):
    """The arguments of a run that takes a second."""
    arguments = words(ALL_MODELS[model], SHORT, *overrides)
    own_data = any(word.startswith(("data=", "experiment=")) for word in arguments)
    return arguments if own_data else words(FEW_IMAGES, arguments)


def timed(model, *overrides):
    """The same for `benchmark`."""
    arguments = tiny(model, "steps=3 warmup_steps=1", *overrides)
    return [word for word in arguments if not word.startswith(("report=", "trainer.max_steps="))]


@dataclass
class Run:
    folder: Path
    text: str = ""

    def read(self, name):
        return json.loads((self.folder / name).read_text(encoding="utf-8"))

    @property
    def metrics(self):
        return self.read("metrics.json")

    @property
    def config(self):
        return yaml.safe_load((self.folder / "config.yaml").read_text(encoding="utf-8"))

    @property
    def model(self):
        (path,) = (p for p in self.folder.glob("model.*") if p.suffix != ".bin")
        return path

    def path(self, name="last"):
        return self.folder / "checkpoints" / f"{name}.ckpt"

    def checkpoint(self, name="last"):
        return torch.load(self.path(name), weights_only=True)

    def weights(self, name="last"):
        return self.checkpoint(name)["state_dict"]

    def scores(self, split="val"):
        return {key: value for key, value in self.metrics.items() if key.startswith(f"{split}/")}


class Cli:
    def __init__(self, folder, tracking_uri):
        self.folder, self.tracking_uri, self.numbers = folder, tracking_uri, count()

    def _arguments(self, parts):
        arguments = words([f"output_dir={self.folder / f'run{next(self.numbers)}'}"], *parts)
        return arguments, Path(arguments[0].partition("=")[2])

    def run(self, command, *parts):
        arguments, folder = self._arguments(parts)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            run_command(command, arguments)
        return Run(folder, output.getvalue())

    def train(self, model, *overrides):
        return self.run("train", tiny(model, *overrides))

    def evaluate(self, run, *overrides, name="last"):
        checkpoint = [f"checkpoint={run.path(name)}"]
        return self.run(
            "evaluate", checkpoint, "accelerator=cpu precision=fp32 report=false", *overrides
        )

    def export(self, run, *overrides):
        places = [f"checkpoint={run.path('best')}", f"tracking.uri={self.tracking_uri}"]
        return self.run("export", places, *overrides)

    def predict(self, model_file, source, *overrides):
        return self.run("predict", [f"checkpoint={model_file}", f"source={source}"], *overrides)

    def refused(self, command, *parts):
        """Return the message of a command that must end as a user's mistake does."""
        with contextlib.redirect_stderr(io.StringIO()) as error, pytest.raises(SystemExit) as stop:
            self.run(command, *parts)
        assert stop.value.code == 1
        assert error.getvalue().startswith("Error: ") and "Traceback" not in error.getvalue()
        assert len(error.getvalue().splitlines()) <= 6
        return error.getvalue()

    def start(self, command, *parts, prefix=(sys.executable,), module="anydet", **options):
        """Start a real process. Returns it, and its run."""
        arguments, folder = self._arguments(parts)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        line = [*prefix, "-m", module, command, *arguments]
        return subprocess.Popen(line, cwd=self.folder, encoding="utf-8", **options), Run(folder)

    def process(self, command, *parts, **options):
        process, run = self.start(command, *parts, **options)
        run.text = process.communicate(timeout=900)[0]
        assert process.returncode == 0, run.text
        return run

    @property
    def client(self):
        return MlflowClient(self.tracking_uri)

    def tracked(self, run):
        """The one MLflow run that wrote to this run's folder."""
        experiments = [experiment.experiment_id for experiment in self.client.search_experiments()]
        (found,) = self.client.search_runs(experiments, f"params.output_dir = '{run.folder}'")
        return found

    def history(self, run, name):
        points = self.client.get_metric_history(self.tracked(run).info.run_id, name)
        return sorted((point.step, point.value) for point in points)
