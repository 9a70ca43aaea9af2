"""anydet's functions: their arguments, their results, and the process around them."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient
from support.cli import Run, tiny
from support.datasets import write_image
from support.photos import write_photo_classes
from torch.testing import assert_close

import anydet
from anydet.config.overrides import overrides_from


def test_the_results_name_what_the_commands_write(cli):
    trained = anydet.train(tiny("classifier"))
    run = Run(trained.output_dir)
    assert trained.metrics == run.metrics and trained.best_checkpoint == run.path("best")
    assert trained.run_id == cli.tracked(run).info.run_id
    assert_close(run.weights(), cli.train("classifier").weights(), atol=0, rtol=0)

    scored = anydet.evaluate({"checkpoint": run.path(), "precision": "fp32", "report": False})
    assert scored.metrics == run.scores() == Run(scored.output_dir).metrics
    exported = anydet.export({"checkpoint": trained.best_checkpoint})
    assert exported.metrics == Run(exported.output_dir).read("export.json")
    assert anydet.Predictor(exported.model).class_names == ("circle", "square", "triangle")


def test_a_dict_may_be_dotted_or_nested_and_its_text_stays_text(cli):
    keys = {"model": "classifier", "model.backbone": {"name": "test_resnet", "pretrained": False}}
    keys |= {"data": {"image_size": 32, "synthetic": {"train_images": 4, "val_images": 2}}}
    keys |= {"trainer.max_steps": 1, "report": False, "output_dir": Path("1,2 'a' [é]=${b}")}
    result = anydet.train(keys)
    assert result.output_dir == cli.folder / keys["output_dir"]
    assert Run(result.output_dir).config["data"]["synthetic"]["train_images"] == 4


PLAIN = st.none() | st.booleans() | st.integers() | st.text("a1 é\\'\"(),=[]:#-{}", max_size=8)


@given(st.recursive(PLAIN, st.lists, max_leaves=4))
def test_a_value_reaches_hydra_unchanged(value):
    (override,) = overrides_from({"key": value})
    assert OverridesParser.create().parse_override(override).value() == value


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.batchsize=2"], "Did you mean data.batch_size"),
        ({"data.batch_size": 0}, "greater than 0"),
        ({"optimizer.lr": object()}, "optimizer.lr holds a object"),
        (["data=custom", "data.root=nowhere"], "nowhere does not exist"),
        (["search=optuna"], "describes a sweep"),
    ],
)
def test_a_mistake_is_raised_and_leaves_nothing(cli, overrides, message):
    with pytest.raises(anydet.UserError, match=message):
        anydet.train(overrides)
    assert not list(cli.folder.iterdir())


def test_a_run_without_a_bar_prints_nothing(cli, capfd):
    result = anydet.train(tiny("classifier", "trainer.enable_progress_bar=false"))
    assert capfd.readouterr() == ("", "")
    assert "val/top1" in (result.output_dir / "train.log").read_text(encoding="utf-8")


def test_a_hydra_app_can_call_it_and_go_on(cli):
    (cli.folder / "app.yaml").write_text("answer: 42", encoding="utf-8")
    with initialize_config_dir(str(cli.folder), version_base="1.3"):
        anydet.train(tiny("classifier"))
        assert compose("app").answer == 42


STATE_AROUND_CALLS = """
import json, logging, os, random, signal, sys, warnings
import lightning, mlflow, numpy, timm, torch
import anydet
from anydet.hardware import launch

launch.keep_freed_memory = None  # a call would fail: the allocator cannot be put back
logging.basicConfig(level=logging.DEBUG, filename="own.log")
signal.signal(signal.SIGTERM, lambda *_: None)
named = [logging.getLogger(name) for name in ("", "lightning.pytorch", "mlflow", "timm", "httpx")]

def state():
    return {
        "logging": repr([(each.level, each.handlers) for each in named]),
        "signals": repr([signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]),
        "warnings": repr((warnings.filters, warnings.showwarning)),
        "environment": dict(os.environ),
        "generators": hash((str(torch.get_rng_state().tolist()), random.getstate())),
        "torch": [torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled()],
        "process": [os.getcwd(), sys.argv, torch.get_num_threads()],
    }

states = [state()]
for _ in range(2):
    trained = anydet.train([*sys.argv[1:], "trainer.deterministic=true"])
    states.append(state())
anydet.evaluate({"checkpoint": trained.best_checkpoint, "report": False})
states.append(state())
for command, keys in {
    anydet.predict: {"checkpoint": trained.output_dir, "source": "photo.png"},
    anydet.inspect: {"data.root": "signs", "samples": 2},
    anydet.compare: {"runs": [trained.output_dir] * 2},
    anydet.review: {"checkpoint": trained.output_dir, "max_pictures": 1},
}.items():
    command(keys)
    states.append(state())
anydet.export({"checkpoint": trained.best_checkpoint})
with open("states.json", "w") as file:
    json.dump([*states, state()], file)
"""


@pytest.mark.slow
def test_calls_leave_the_process_as_it_was(cli):
    write_image(cli.folder / "photo.png")
    write_photo_classes(cli.folder / "signs", range(12))
    subprocess.run([sys.executable, "-c", STATE_AROUND_CALLS, *tiny("classifier")], check=True)
    before, *after = json.loads((cli.folder / "states.json").read_bytes())
    assert after == [before] * 8


OWN_MODEL = """
import torch

@anydet.register_model("mean_colour")
class MeanColour(anydet.Model):
    task, settings_class = "classes", anydet.ModelSettings

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.linear = torch.nn.Linear(3, context.classes)

    def logits(self, batch):
        return self.linear(batch.images.float().mean((2, 3)) / 255).float()

    def forward(self, batch):
        return {"class": torch.nn.functional.cross_entropy(self.logits(batch), batch.targets)}

    def predict(self, batch):
        return self.logits(batch).softmax(1)

own = [key for key in keys if not key.startswith("model")] + ["model=mean_colour"]
for devices in (1, 2):
    result = anydet.train([*own, f"trainer.devices={devices}"])
    scored = anydet.evaluate({"checkpoint": result.best_checkpoint, "trainer.devices": devices})
    assert scored.metrics["val/top1"] == result.metrics["val/top1"]
"""


@pytest.mark.slow
def test_a_notebook_trains_again_and_again_with_a_bar(cli, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(cli.folder / ".ipython"))
    write_image(cli.folder / "photo.png")
    cells = [
        f"import anydet\nkeys = {tiny('classifier', 'data.num_workers=1')}",
        "first = anydet.train(keys)",
        "try:\n    anydet.train(['sed=1'])\nexcept anydet.UserError as error:\n    print(error)",
        "second = anydet.train(keys)\nassert first.run_id != second.run_id",
        "assert second.metrics['train/loss'] == first.metrics['train/loss']",
        "anydet.export({'checkpoint': second.best_checkpoint}).model.name",
        "anydet.Predictor(second.output_dir).predict('photo.png')",
        "anydet.predict({'checkpoint': second.output_dir, 'source': 'photo.png'}).counts",
        "anydet.review({'checkpoint': second.output_dir, 'max_pictures': 0}).suspects",
        "anydet.compare({'runs': [first.output_dir, second.output_dir]}).verdict",
        OWN_MODEL,
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=600, kernel_name="python3").execute()

    outputs = [cell.outputs for cell in notebook.cells]
    for trained in (outputs[1], outputs[3]):
        assert '<progress value="2" max="2">' in str(trained)
        assert [output for output in trained if output.get("name") == "stderr"] == []
    assert "Did you mean seed" in outputs[2][0].text
    assert outputs[5][-1].data["text/plain"] == "'model.onnx'"
    assert set(outputs[6][-1].data) == {"image/jpeg", "text/plain"}
    assert "photo.png" in outputs[7][-1].data["text/html"]
    assert outputs[9][-1].data["text/plain"] == "'undecided'"
