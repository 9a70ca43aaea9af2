"""Settling a run's plan: what is read and composed for it, and that building changes none of it."""

from dataclasses import FrozenInstanceError
from unittest import mock

import pytest
from support.cli import UNTRAINED, tiny
from support.datasets import write_coco

from anydet.base.nested import flatten
from anydet.config.compose import Composer
from anydet.config.given import RecordingLoader
from anydet.config.hydra_errors import CONF
from anydet.config.presets import model_preset
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.datasets import dataset
from anydet.hardware.backends.cpu import Cpu
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.workflows.invocation import Invocation
from anydet.workflows.train import trial
from anydet.workflows.train.auto.choices import Choices
from anydet.workflows.train.run import build
from anydet.workflows.train.settling import settle


def asked(keys):
    """The arguments of `settle`."""
    config, given, _ = Composer("train").composed(keys)
    call = Invocation("train", config, keys, given=given)
    return parse_recipe_job(TrainJob, config), call, Hardware(Cpu(), [0], "fp32", [], None), Ranks()


@pytest.mark.parametrize("budget", [[], ["budget_minutes=1"]], ids=["no budget", "budget"])
@pytest.mark.parametrize("recipe", ["data=custom", "experiment=auto"])
def test_the_labels_are_read_once_and_nothing_is_composed(tmp_path, monkeypatch, recipe, budget):
    arguments = asked([recipe, f"data.root={write_coco(tmp_path)}", *UNTRAINED.split(), *budget])
    reads, timed = mock.Mock(side_effect=dataset.read_files), mock.Mock()
    timed.return_value = trial.Trial(0.1, 0, 0.1, 0)
    monkeypatch.setattr(dataset, "read_files", reads)
    monkeypatch.setattr(trial, "_trial_of_rank", timed)
    monkeypatch.setattr(
        RecordingLoader, "load_configuration", mock.Mock(side_effect=AssertionError)
    )
    plan = settle(*arguments)
    assert reads.call_count == 1
    assert timed.called == bool(plan.budget) == bool(budget)


def test_a_plan_leaves_nothing_for_building_to_decide():
    plan = settle(*asked(tiny("maskrcnn", "model.backbone.norm=auto optimizer.lr=null")))
    assert plan.job.model.backbone.norm != "auto" and plan.job.optimizer.lr > 0
    module = build(plan).module
    assert (module.model.settings, module.recipe.optimizer) == (plan.job.model, plan.job.optimizer)
    with pytest.raises(FrozenInstanceError):
        plan.job = None


@pytest.mark.parametrize("name", ["fasterrcnn_small", "classifier", "detr"])
def test_choosing_a_model_gives_what_hydra_composes(name):
    keys = ["experiment=auto", "model.max_detections=7"][: 1 + (name != "classifier")]
    config, given, _ = Composer("train").composed(keys)
    choices = Choices(config, given)
    choices.choose_model("", name)
    expected = Composer("train").composed([*keys, f"model={name}", "auto_settings=false"]).config
    assert choices._config == expected


def test_a_choice_does_not_reach_the_next_run_in_the_process():
    config, given, _ = Composer("train").composed(["experiment=auto"])
    first, second = Choices(config, given), Choices(config, given)
    first.choose_model("", "detr")
    first.choose("", {"model.config.dropout": 0.0})
    second.choose_model("", "detr")
    assert first["model.config.dropout"] == 0 and second["model.config"] == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("model/*.yaml")))
def test_a_preset_has_what_hydra_composes(name):
    composed = dict(flatten(Composer("train").composed([f"model={name}"]).config))
    assert model_preset(name).items() <= composed.items()
    assert {key for key in composed if key.startswith("model.")} <= model_preset(name).keys()
