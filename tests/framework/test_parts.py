"""Users' parts and subclasses: in the models, in configs and checkpoints, and in the commands."""

import os
import pickle
import sys
from dataclasses import asdict
from importlib import import_module

import pandas
import pytest
import torch
from support.batches import CLASSES, detection_batch, gradients, narrow_model
from support.cli import REPOSITORY, tiny
from support.datasets import write_image
from support.host_traffic import host_traffic
from support.kernels import use_kernels_on_cpu
from torch import nn
from torch.testing import assert_close

import anydet
from anydet.config.compose import Composer
from anydet.config.overrides import prepare_override
from anydet.models.parts.losses import BoxLoss
from anydet.models.parts.registry import PARTS, SLOTS
from anydet.models.registry import MODELS
from anydet.ops.boxes import decode_boxes
from anydet.ops.matching import Matches
from anydet.weights import torchvision_weights
from anydet.weights.checkpoints import parse_model_settings
from anydet.weights.providers import check_code_is_available, providers_entry
from anydet.workflows.named_models import with_model_files, with_model_settings

MODULE = "support.own_parts"
IMPORTS = f"imports=[{MODULE}]"
SHARED = {
    "box_loss": "distance",
    "matcher": "nearest",
    "suppression": "one_each",
    "neck": "lateral",
}
KINDS = {
    "maskrcnn": SHARED
    | {"class_loss": "smoothed", "sampler": "unordered", "box_head": "flat", "mask_head": "coarse"},
    "keypointrcnn": SHARED | {"keypoint_head": "single"},
    "retinanet": SHARED | {"class_loss": "one_hot_focal", "dense_head": "pointwise"},
}


def chosen(model):
    return [f"model.{slot}.kind={kind}" for slot, kind in KINDS[model].items()]


@pytest.fixture(autouse=True)
def forget():
    """Imports the parts. Calling it, or the test's end, leaves only what was registered before."""
    before = [(each._items, each.registered()) for each in (MODELS, *PARTS.values())]

    def forget():
        sys.modules.pop(MODULE, None)
        for items, earlier in before:
            items.clear()
            items.update(earlier)

    import_module(MODULE)
    yield forget
    forget()


def settled(line):
    """The model's settings for this command line, and the notes."""
    composer, overrides = Composer("train"), [prepare_override(x, False) for x in line.split()]
    config, given, _ = composer.composed(overrides)
    config, _, notes = with_model_settings(with_model_files(config), overrides, given, composer)
    return parse_model_settings(config["model"]), notes


@pytest.mark.parametrize("name", KINDS)
def test_a_model_of_users_parts_alone_learns_and_predicts_without_reading_a_tensor(name):
    assert set().union(*KINDS.values()) == set(SLOTS)
    model, batch = narrow_model(name, *chosen(name), fixed_shapes=True), detection_batch()
    with host_traffic() as traffic:
        sum(model(batch).values()).backward()
        found = model.eval().predict(batch)
    learnt = gradients(model)
    assert not traffic and all(each.isfinite().all() for each in learnt.values())
    assert all(learnt[key].any() for key in learnt if "head" in key)
    assert learnt.keys() == {key for key, p in model.named_parameters() if p.requires_grad}
    assert found.valid.shape == (2, 20) and found.valid[:, 0].all()
    assert (found.scores.diff() <= 0).all() and not found.boxes[~found.valid].any()
    for labels, valid in zip(found.labels, found.valid, strict=True):
        assert len(labels[valid].unique()) == valid.sum() <= CLASSES
    assert name != "maskrcnn" or found.masks.shape == (2, 20, 10, 10)


@pytest.mark.parametrize("slot", ["box_loss", "class_loss", "matcher", "sampler"])
def test_each_part_of_the_loss_takes_effect_by_itself(slot):
    keys, batch = [f"model.{slot}.kind={KINDS['maskrcnn'][slot]}"], detection_batch()
    own, usual = (narrow_model("fasterrcnn", *each)(batch) for each in (keys, ()))
    changed = {name for name in usual if own[name] != usual[name]}
    expected = {"box_loss": {"rpn_box", "box"}, "class_loss": {"class"}}
    assert changed == expected.get(slot, set(usual))


def test_a_users_focal_loss_gives_what_ours_does():
    own = narrow_model("retinanet", "model.class_loss.kind=one_hot_focal")(detection_batch())
    assert_close(own, narrow_model("retinanet")(detection_batch()))


@pytest.mark.slow
def test_the_kernels_of_a_gpu_do_not_stand_in_for_a_users_parts(monkeypatch):
    keys = "model.matcher.kind=nearest", "model.suppression.kind=one_each"
    model, batch = narrow_model("retinanet", *keys, fixed_shapes=True), detection_batch()
    expected = model(batch), model.predict(batch)
    use_kernels_on_cpu(monkeypatch.setattr)
    assert_close((model(batch), model.predict(batch)), expected)


def test_a_box_loss_gets_pixels_and_its_padding_no_nan():
    keys = "model.box_loss.kind=distance model.box_loss.scale=4 model.box_loss.weight=3"
    references = torch.tensor([[[10.0, 10, 30, 50], [0, 0, 0, 0]]])
    objects = torch.tensor([[[13.0, 14, 30, 50], [0, 0, 0, 0]]])
    deltas = torch.zeros(1, 2, 4, requires_grad=True)
    loss = BoxLoss(settled(keys)[0].box_loss)(deltas, references, objects, objects.any(2))
    assert_close(loss, torch.tensor([[3 * 5 / 4 / 2, 0]]))
    plain = (decode_boxes(deltas, references) - objects)[0, 0].norm() * 3 / 4 / 2
    assert_close(*(torch.autograd.grad(each, deltas) for each in (loss.sum(), plain)))


def test_padding_is_never_matched_and_positives_come_first():
    model, targets = narrow_model("maskrcnn", *chosen("maskrcnn")), detection_batch().targets
    candidates = torch.cat((torch.zeros(2, 3, 4), targets.boxes[:, :2]), 1)
    matches = model.matcher(candidates, targets)
    assert matches.positive.tolist() == (~matches.negative).tolist() == [[0, 0, 0, 1, 1]] * 2
    left_out = Matches(*matches[:2], matches.negative & (torch.arange(5) != 1))
    samples = model.sampler(left_out, targets, count=4)
    assert samples.indices[0].tolist() == [3, 4, 2, 1]
    assert samples.valid[0].tolist() == [1, 1, 1, 0] and samples.positive[0].sum() == 2


def test_a_part_keeps_its_own_defaults_and_its_settings_can_go_to_another_process():
    model, notes = settled("model.mask_head.kind=coarse model.box_loss.kind=distance")
    assert (model.mask_head.convs, model.box_loss.delta, model.box_loss.scale) == (1, 2, 64)
    assert pickle.loads(pickle.dumps(model)) == model and not notes
    assert settled("model.mask_head.kind=coarse model.mask_head.convs=4")[0].mask_head.convs == 4


def test_a_part_needs_no_annotations_that_can_be_evaluated():
    @anydet.register_part("box_loss", "loose")
    def loose(boxes: "Tensor", objects: "Tensor", gamma=2, width: "int" = 8):  # noqa: F821
        return (boxes - objects).abs().pow(gamma).sum(-1)

    keys = "model.box_loss.kind=loose model.box_loss.gamma=1.5 model.box_loss.width=4"
    own = settled(keys)[0].box_loss
    assert (own.gamma, own.width, type(own.width)) == (1.5, 4, int)


def test_imports_need_no_brackets():
    overrides = [prepare_override("imports=mine,yours", multirun=True)]
    assert Composer("train").composed(overrides).config["imports"] == ["mine", "yours"]


def test_a_subclass_takes_the_model_of_published_weights():
    model = settled("model.architecture=weighted model.weights=torchvision://maskrcnn_v2")[0]
    assert (model.architecture, model.box_head.convs) == ("weighted", 4)
    assert model.backbone.name.startswith("resnet50")


def test_an_unknown_model_key_is_refused_where_no_model_is_chosen(cli):
    assert "model is not a setting" in cli.refused("export", "checkpoint=a.ckpt model.iou=1")


def test_a_trial_leaves_out_the_settings_of_a_sweeps_other_kinds():
    model, notes = settled("model.box_loss.kind=l1 model.box_loss.scale=4")
    assert model == settled("")[0]
    assert notes == ["model.box_loss.scale does nothing for model.box_loss.kind=l1."]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("box_loss.kind=distanse", "distanse is unknown. Did you mean distance"),
        ("box_loss.kind=distance box_loss.scal=2", "Did you mean model.box_loss.scale"),
        ("box_loss.kind=distance box_loss.scale=0", "model.box_loss.scale=0 is not valid"),
        ("neck.kind=lateral neck.kernel=wide", "model.neck.kernel=wide is not valid"),
        ("box_loss=giou", "Give model.box_loss.kind=giou"),
        ("box_loss.scale=2", "needs model.box_loss.kind=distance"),
        ("architecture=halved class_loss.kind=cross_entropy", "only the R-CNNs have"),
        ("class_loss.kind=focal", "an R-CNN has a softmax"),
        ("architecture=weighted mask_wieght=2", "Did you mean model.mask_weight"),
    ],
)
def test_a_wrong_setting(keys, message):
    with pytest.raises(anydet.UserError, match=message):
        settled(" ".join(f"model.{key}" for key in keys.split()))


class WithoutBackground(nn.Linear):
    def forward(self, regions):
        return (super().forward(regions.pooled(1).flatten(1)),) * 2


class Unchanged(nn.Identity):
    """A neck that keeps the backbone's channels."""


@pytest.mark.parametrize(
    ("slot", "part", "message"),
    [
        ("boxloss", None, "Did you mean box_loss"),
        ("box_loss", lambda boxes: 0, r"must take \(boxes, objects\)"),
        ("box_loss", nn.L1Loss, "must be a function"),
        ("neck", lambda inputs, channels: 0, "must be a subclass of nn.Module"),
        ("box_loss", lambda a, b, reduce=sum: 0, "default of reduce"),
        ("box_loss", lambda a, b, weight=2: 0, "applies model.box_loss.weight itself"),
        ("box_loss", lambda a, b, power: 0, "takes power.*needs a default"),
        ("box_loss", lambda a, b: (a - b).mean(), r"for each box of shape \[2, 256\], not \[\]"),
        ("class_loss", lambda a, b: a, "a loss for each row"),
        ("box_head", WithoutBackground, r"the background's first, of shape \[64, 5\]"),
        ("neck", Unchanged, r"a map of shape \[2, 16, "),
    ],
)
def test_a_wrong_part(slot, part, message):
    with pytest.raises(anydet.UserError, match=message):
        anydet.register_part(slot, "wrong")(part)
        narrow_model("fasterrcnn", f"model.{slot}.kind=wrong")(detection_batch())


def test_an_installed_package_needs_no_import(tmp_path, monkeypatch, forget):
    (info := tmp_path / "own_parts-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-parts\nVersion: 1\n", encoding="utf-8")
    entry = f"[anydet.parts.box_loss]\ndistance = {MODULE}\n"
    (info / "entry_points.txt").write_text(entry, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    forget()
    model = settled("model.box_loss.kind=distance")[0]
    content = {"model": asdict(model)} | providers_entry(model)
    forget()
    (info / "entry_points.txt").unlink()
    with pytest.raises(anydet.UserError, match=r"kind=distance\nInstall the package own-parts"):
        check_code_is_available(content)


def test_a_built_in_name_is_not_replaced():
    with pytest.raises(anydet.UserError, match="giou is built in"):
        anydet.register_part("box_loss", "giou")(lambda boxes, objects: 0)


@pytest.mark.parametrize(
    ("base", "name", "factors"),
    [("maskrcnn", "weighted", {"mask": 2}), ("retinanet", "halved", {"class": 0.5, "box": 0.5})],
)
def test_a_subclass_is_its_base_but_for_what_it_changes(base, name, factors):
    own, usual = narrow_model(base, f"model.architecture={name}"), narrow_model(base)
    expected = {key: factors.get(key, 1) * x for key, x in usual(detection_batch()).items()}
    assert_close(own(detection_batch()), expected)
    settings = settled(f"model={base}_v2 model.architecture={name}")[0]
    assert torchvision_weights.name_for(settings) == f"{base}_v2"
    assert isinstance(settled(f"model.architecture={name}")[0], type(usual.settings))


@pytest.mark.slow
def test_a_run_of_users_parts_goes_the_whole_way(cli, forget):
    keys = [IMPORTS, "model.architecture=weighted", "model.mask_weight=3", *chosen("maskrcnn")]
    keys += ["model.box_loss.scale=32", "model.score_threshold=0", "schedule=step"]
    run = cli.train("maskrcnn", keys)
    weights = f"model.weights={run.path()}"
    model = settled(weights)[0]
    assert (model.architecture, model.mask_weight, model.box_loss.scale) == ("weighted", 3, 32)
    assert (model.channels, model.mask_head.kind, model.mask_head.convs) == (16, "coarse", 1)
    model = settled(f"{weights} model.architecture=maskrcnn model.box_loss.kind=l1")[0]
    assert (model.architecture, model.channels, model.box_head.bins) == ("maskrcnn", 16, 3)

    forget()
    message = cli.refused("evaluate", [f"checkpoint={run.path()}"])
    assert IMPORTS in message and "model.neck.kind=lateral" in message
    assert MODULE not in sys.modules
    assert cli.evaluate(run, IMPORTS).metrics == run.scores()
    forget()
    cli.run("train", [f"resume={run.folder}", f"output_dir={run.folder}"], "trainer.max_steps=3")
    assert run.metrics["train/steps"] == 3

    export = cli.export(run, IMPORTS)
    photo = write_image(cli.folder / "a.png", boxes=[(6, 8, 18, 20)])
    expected = anydet.Predictor(run.path("best")).predict(photo)
    forget()
    found = anydet.Predictor(export.model).predict(photo)
    assert found.names == expected.names and 0 < len(found) == len(set(found.names))
    assert found.boxes == pytest.approx(expected.boxes, abs=0.05)


@pytest.mark.slow
def test_a_suppression_that_reads_tensors_runs_and_its_export_is_refused(cli):
    @anydet.register_part("suppression", "median")
    def above_the_median(candidates):
        kept = [
            [score > sorted(row)[len(row) // 2] for score in row]
            for row in candidates.scores.tolist()
        ]
        return candidates._replace(valid=torch.tensor(kept))

    run = cli.train("retinanet", "model.suppression.kind=median model.test_candidates=2")
    assert "model.suppression.kind=median" in cli.refused("export", [f"checkpoint={run.path()}"])


@pytest.mark.slow
def test_ranks_get_a_part_that_no_module_holds(cli, monkeypatch):
    @anydet.register_part("box_loss", "local")
    def local(boxes, objects, scale: float = anydet.positive(1.0)):
        return 0 * (boxes - objects).sum(-1) + scale

    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests"), prepend=os.pathsep)
    keys = "model.box_loss.kind=local model.box_loss.scale=7 trainer.devices=2"
    result = anydet.train(tiny("retinanet", keys, "tracking.enabled=false output_dir=run"))
    curves = pandas.read_csv(result.output_dir / "curves.csv")
    assert curves.filter(like="box").filter(like="train").max().item() == pytest.approx(7)
