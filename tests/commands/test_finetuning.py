import pytest
import safetensors.torch
import timm
import torch
from support.cli import tiny
from support.datasets import write_class_folders, write_coco
from support.oracles import lively_oracle
from torch.testing import assert_close

from anydet.config.hydra_errors import CONF
from anydet.evaluation.classification import ClassificationEvaluator

BODY = "backbone.body."


def changed(before, after):
    return {k for k in before if before[k].shape != after[k].shape or not before[k].equal(after[k])}


def test_heads_only_on_another_class_count(cli, real_data):
    keys = "data=custom model.backbone.norm=batch trainer.max_steps=3 trainer.limit_val_batches=1"
    potholes = cli.train("maskrcnn", keys, [f"data.root={real_data / 'potholes'}"])
    paths = [f"data.root={real_data / 'fruits'}", f"model.weights={potholes.path()}"]
    fruits = cli.train("maskrcnn", keys, paths, "finetune.train=heads optimizer.weight_decay=0")
    before, after = potholes.weights(), fruits.weights()
    assert any("running_mean" in key for key in before)
    assert changed(before, after) == {key for key in before if not key.startswith("backbone.")}
    assert "Classes that start fresh (3): date, fig, hazelnut" in fruits.text
    assert "Layers not loaded (3): box_head.classes, box_head.deltas" in fruits.text


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (
            "maskrcnn",
            {"box_head.classes": (1, 1), "box_head.deltas": (1, 4), "mask_head.classes": (1, 1)},
        ),
        ("retinanet", {"class_head.output": (9, 1)}),
    ],
)
def test_rows_follow_their_class_names(cli, tmp_path, model, layers):
    first = write_coco(tmp_path / "first")
    second = write_coco(tmp_path / "second", names=("dog", "fox", "owl"), ids=(1, 2, 3))
    source = cli.train(model, "data=custom", [f"data.root={first}"])
    paths = [f"data.root={second}", f"model.weights={source.path()}"]
    tuned = cli.train(model, "data=custom optimizer.lr=0 seed=1", paths)
    before, after = source.weights(), tuned.weights()
    assert {key.rpartition(".")[0] for key in changed(before, after)} == set(layers)
    for layer, (blocks, width) in layers.items():
        old, new = (w[f"{layer}.weight"].unflatten(0, (blocks, -1, width)) for w in (before, after))
        assert torch.equal(new[:, -3], old[:, -1])  # dog
        assert torch.equal(new[:, :-3], old[:, :-2])  # the background, if there is one
    assert "Classes kept (1): dog" in tuned.text
    scored = cli.evaluate(source, "data=custom", [f"data.root={second}"])
    assert scored.metrics["val/bbox/class_AP/fox"] == 0 and "none in training" in scored.text


def test_stages_a_lower_rate_and_unfreezing(cli):
    keys = "optimizer=sgd optimizer.lr=0.01 trainer.max_steps=4"
    start = cli.train("retinanet", keys, "optimizer.lr=0").weights()

    def moved(*overrides):
        names = changed(start, cli.train("retinanet", keys, *overrides).weights())
        return {name.split(".")[2] for name in names if name.startswith(BODY)}

    assert moved("finetune.train=2") == {"layer3", "layer4"}
    assert moved("finetune.train=1 finetune.unfreeze_at=0.5") >= {"conv1", "layer1", "layer4"}
    assert moved("finetune.train=1 finetune.unfreeze_at=1.0") == {"layer4"}
    one = [f"trainer.max_steps=1 finetune.backbone_lr_factor={factor}" for factor in (1, 0.25)]
    full, quarter = (cli.train("retinanet", keys, extra).weights() for extra in one)
    for key, factor in ((f"{BODY}layer4.0.conv1.weight", 0.25), ("box_head.output.weight", 1)):
        assert_close(
            quarter[key] - start[key], factor * (full[key] - start[key]), atol=1e-7, rtol=0.01
        )


def test_the_average_is_what_is_validated_and_saved(cli):
    keys = "optimizer.lr=0.01 trainer.max_steps=1 model.backbone.norm=group"
    start = cli.train("classifier", keys, "optimizer.lr=0").weights()
    run = cli.train("classifier", keys, "ema_decay=0.999")
    raw = run.checkpoint()["training"]["weights"]
    assert changed(start, raw)
    for name in ("last", "best"):
        assert_close(run.weights(name), {key: raw[key].lerp(start[key], 0.1) for key in raw})
    longer = cli.train("retinanet", "ema_decay=0.9 trainer.max_steps=30 optimizer.lr=0.01")
    assert cli.evaluate(longer).metrics == longer.scores()
    torch.save(
        longer.checkpoint() | {"state_dict": longer.checkpoint()["training"]["weights"]}, "raw"
    )
    assert cli.evaluate(longer, "checkpoint=raw").metrics != longer.scores()


def test_early_stopping_keeps_the_best_checkpoint(cli, monkeypatch):
    scores = iter([0.1, 0.5, 0.4, 0.3])
    monkeypatch.setattr(ClassificationEvaluator, "score", lambda _: {"top1": next(scores)})
    keys = "trainer.max_steps=50 trainer.val_check_interval=2 early_stopping_patience=2"
    run = cli.train("classifier", keys)
    assert [run.checkpoint(name)["global_step"] for name in ("best", "last")] == [4, 8]
    assert (run.metrics["best/top1"], run.metrics["val/top1"]) == (0.5, 0.3)
    assert "Stopped early" in run.text


def test_backbone_weights_from_a_classifier_and_from_a_timm_file(cli):
    classifier = cli.train("classifier", "model.backbone.norm=batch")
    source = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(source, "timm.safetensors")
    from_classifier = {k.removeprefix(BODY): v for k, v in classifier.weights().items()}
    for path, expected in ((classifier.path(), from_classifier), ("timm.safetensors", source)):
        run = cli.train("retinanet", "optimizer.lr=0", [f"model.backbone.weights={path}"])
        body = {k.removeprefix(BODY): v for k, v in run.weights().items() if k.startswith(BODY)}
        assert body and not changed(body, expected)
        assert run.config["model"]["backbone"]["norm"] == "frozen"
    error = cli.refused(
        "train",
        tiny(
            "classifier",
            "model.backbone.name=test_convnext",
            [f"model.weights={classifier.path()}"],
        ),
    )
    assert "It is a classifier with model.backbone.name=test_resnet" in error


def test_a_chosen_subset_of_classes(cli, tmp_path):
    root = write_class_folders(tmp_path / "data", {"0": 4, "1": 4, "two words": 4})
    run = cli.train(
        "classifier", "data=custom report=true", [f"data.root={root}", "data.classes=[0,two words]"]
    )
    assert run.checkpoint()["classes"]["names"] == ("0", "two words")
    assert cli.evaluate(run).metrics == run.scores()
    assert (run.folder / "report" / "confusion_matrix.png").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF / "experiment").iterdir()))
def test_every_recipe_takes_two_steps(cli, real_data, pretrained, tmp_path, name):
    """Shrunk in size and batch only. What would be downloaded comes from the cache or a file."""
    shrunk = "data.min_size=96 data.max_size=128 data.image_size=32 data.batch_size=2"
    short = "accelerator=cpu trainer.max_steps=2 trainer.limit_val_batches=1"
    own = [f"data.root={real_data / ('hand_signs' if name == 'gestures' else 'coco')}"]
    if "synthetic" in name:
        own = []
    if "tf2" in name or "tpu" in name:
        own += ["data.canvas=[96,128]"]
    if name == "finetune_heads":
        torch.save(lively_oracle("maskrcnn", 90).state_dict(), tmp_path / "coco.pth")
        own = [f"data.root={real_data / 'fruits'}", f"model.weights={tmp_path / 'coco.pth'}"]
    run = cli.run("train", f"experiment={name}", shrunk, short, own)
    assert run.metrics["train/steps"] == 2 and 0 < run.metrics["train/loss"] < 1e4
