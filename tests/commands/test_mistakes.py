"""A user's mistake ends before training, with its cause and no traceback."""

import pickle
import socket

import pytest
import torch
from support.cli import Run, tiny
from support.datasets import write_coco, write_json

from anydet.cli.main import run_command
from anydet.training.module import TrainingModule
from anydet_runtime.errors import UserError


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.batchsize=2", "data.batchsize is not a setting. Did you mean data.batch_size"),
        ("+data.colour=2", "data.colour is not a setting"),
        ("lr=0.1", "Did you mean optimizer.lr"),
        ("trainer.max_step=2", "Did you mean trainer.max_steps"),
        ("trainer.precision=16", "use precision="),
        ("model=maskrcn", "model=maskrcn is unknown. Did you mean maskrcnn"),
        ("model.focal_gamma=1", "not a setting of this model"),
        ("data.batch_size=0", "data.batch_size=0 is not valid: it should be greater than 0"),
        ("data.min_size=big", "data.min_size=big is not valid"),
        ("model.box_loss.kind=l2", "Use giou, huber, l1;"),
        ("data.canvas=[100,100]", "multiples of 32"),
        ("model.anchors.ratios=[nan]", "should be a finite number"),
        ("augment.mixup=inf", "should be a finite number"),
        ("model.max_detections=1e9", "should be less than or equal to 100000"),
        ("trainer.devices=1000000000", "past the limit"),
        ("maskrcnn", "not of the form key=value"),
        ("data.root=.", "Add data=custom"),
        ("data=custom", "Set data.root"),
        ("data=custom data.root=nowhere", "nowhere does not exist"),
        ("data=coco", "coco does not exist"),
        ("data=custom data.root=.", "labels were found"),
        ("model.weights=none.ckpt", "none.ckpt does not exist"),
        ("model.weights=torchvision", "ResNet-50 detectors only"),
        ("tracking.uri=nothing://user:secret@host", "store at nothing://host cannot be used"),
    ],
)
def test_a_wrong_setting(cli, override, message):
    assert message in cli.refused("train", tiny("maskrcnn", override))
    assert not list(cli.folder.iterdir())


def test_a_model_setting_beside_a_checkpoint(cli):
    message = cli.refused("evaluate", ["checkpoint=best.ckpt", "model.box_voting=true"])
    assert "give model= and model.weights=" in message


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def without(key):
    return lambda content: [item.pop(key) for item in content["annotations"]]


@pytest.mark.parametrize(
    ("edit", "damaged", "messages"),
    [
        (
            None,
            "annotations/instances_val.json",
            ["instances_val.json is not valid JSON", "line 1"],
        ),
        (
            None,
            "val/1_3.png",
            ["1 of 6 val images cannot be used", "1_3.png (image file is truncated"],
        ),
        (
            lambda content: content["annotations"].clear(),
            None,
            ["train.json has no usable objects"],
        ),
        (lambda content: content.pop("categories"), None, ['no "categories" list']),
        (lambda content: content["images"][0].update(width=20), None, ["0_0.png (64 x 48"]),
        (without("segmentation"), None, ["only boxes", "model=retinanet"]),
    ],
)
def test_wrong_data(cli, tmp_path, edit, damaged, messages):
    root = write_coco(tmp_path / "data", edit=edit)
    if damaged:
        cut_in_half(root / damaged)
    error = cli.refused("train", tiny("maskrcnn", "data=custom", [f"data.root={root}"]))
    assert all(message in error for message in messages), error
    assert not list(cli.folder.iterdir())


def test_real_data_never_falls_back_to_random_weights(cli, tmp_path):
    data = ["data=custom", f"data.root={write_coco(tmp_path / 'data')}"]
    error = cli.refused("train", tiny("maskrcnn", "model.backbone.pretrained=true", data))
    assert "could not be fetched" in error and "model.backbone.weights=FILE" in error


def test_an_unreachable_server(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert f"{uri} cannot be used" in cli.refused(
            "train", tiny("classifier", f"tracking.uri={uri}")
        )


def test_outputs_overwrite_nothing_and_stay_out_of_the_dataset(cli, tmp_path):
    notes = write_json(cli.folder / "used" / "config.yaml", "mine")
    assert "is in use" in cli.refused("train", tiny("classifier", "output_dir=used"))
    assert notes.read_text(encoding="utf-8") == '"mine"'
    root = write_coco(tmp_path / "data")
    paths = [f"data.root={root}", f"output_dir={root / 'out'}"]
    assert "inside the dataset" in cli.refused("train", tiny("maskrcnn", "data=custom", paths))


def test_the_traceback_on_request(cli, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(UserError, match="is not a setting"):
        run_command("train", ["no_such=1"])


class Payload:
    def __reduce__(self):
        return open, ("payload ran", "w")


def test_files_that_are_not_usable_checkpoints(cli):
    run = cli.train("classifier")
    torch.save(run.checkpoint() | {"format_version": 99}, "newer.ckpt")
    torch.save({"weight": torch.ones(1)}, "foreign.ckpt")
    (cli.folder / "code.ckpt").write_bytes(pickle.dumps(Payload()))
    cut_in_half(run.path())
    for path, message in (
        ("newer.ckpt", "format version 99"),
        ("foreign.ckpt", "not an anydet checkpoint"),
        ("code.ckpt", "never loaded"),
        (run.path(), "truncated"),
    ):
        assert message in cli.refused("evaluate", [f"checkpoint={path}"])
    assert not (cli.folder / "payload ran").exists()
    assert "Name one thing to score" in cli.refused("evaluate")


def test_results_for_other_images(cli, tmp_path):
    labels = write_coco(tmp_path / "data") / "annotations" / "instances_val.json"
    write_json(cli.folder / "r.json", [{"image_id": 5, "category_id": 3, "score": 1}])
    error = cli.refused("evaluate", "predictions=r.json", [f"data.val.annotations={labels}"])
    assert "r.json, detection 1: image_id 5 is not in the labels" in error


@pytest.mark.parametrize("spoiled", ["loss", "weights"])
def test_divergence_is_named_and_leaves_the_last_good_checkpoint(
    cli, tmp_path, monkeypatch, spoiled
):
    start, files = TrainingModule.on_train_batch_start, []

    def spoil(self, batch, batch_idx):
        start(self, batch, batch_idx)
        if self.global_step == 2 and spoiled == "loss":
            self.model.mask_head.classes.bias.data.fill_(torch.nan)
            files.extend(f"0_{row}.png" for row in batch.rows.tolist())
        if self.global_step == 3 and spoiled == "weights":
            self.optimizer.param_groups[0]["lr"] = torch.inf

    monkeypatch.setattr(TrainingModule, "on_train_batch_start", spoil)
    keys = "data=custom trainer.max_steps=6 checkpoint_every_steps=2"
    error = cli.refused(
        "train", tiny("maskrcnn", keys, [f"data.root={write_coco(tmp_path / 'd')}"])
    )
    expected = ["term mask is not finite at step 3", *files] if files else ["finite after step 4"]
    assert all(text in error for text in expected), error
    run = Run(cli.folder / "run0")
    assert run.checkpoint()["global_step"] == 2
    assert all(tensor.isfinite().all() for tensor in run.weights().values())
    assert cli.tracked(run).info.status == "FAILED"
