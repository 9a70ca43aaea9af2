"""Starting from a trained detector: borrowed classes, and the choice of `experiment=auto`."""

import shlex
import socket
import time
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from PIL import Image
from support.cli import SHORT, Run
from support.datasets import write_coco
from support.detr_family import publish
from support.released import unpacked
from torch.testing import assert_close

from anydet.cli.main import run_command
from anydet.models.detr_family import library
from anydet.training.module import TrainingModule
from anydet.weights.published import PUBLISHED, Published
from anydet.workflows.train import borrowing, settling
from anydet.workflows.train.auto import candidates, start

AUTO = "experiment=auto accelerator=cpu precision=fp32 report=false tracking.enabled=false"
SMALL = "data.min_size=96 trainer.max_steps=4"
BOX = [8, 6, 32, 24]  # in images of 64 x 48


def as_boxes(box):
    def edit(content):
        content["annotations"] = content["annotations"][::2]
        for each in content["annotations"]:
            each |= {"bbox": box, "area": box[2] * box[3]}
            del each["segmentation"]

    return edit


def photos(cli, box=BOX, names=("yeti", "elf")):
    root = write_coco(cli.folder / "photos", ("train", "val", "test"), as_boxes(box), names=names)
    return [f"data.root={root}"]


@pytest.fixture
@torch.no_grad()
def candidate(tmp_path, monkeypatch):
    """The only one: a DETR whose every query calls `BOX` a square, and nothing a circle."""
    network = publish("detr", folder := tmp_path / "published", ["circle", "square"])
    boxes, classes = network.bbox_predictor.layers[-1], network.class_labels_classifier
    boxes.weight.mul_(0.01), classes.weight.mul_(0.1)
    boxes.bias.copy_(torch.tensor([0.375, 0.375, 0.5, 0.5]).logit())
    classes.bias.copy_(torch.tensor([-30.0, 2.0, 0.0]))
    network.save_pretrained(folder)
    monkeypatch.setattr(candidates, "PUBLISHED", [Published(str(folder), "detr", "MIT", cost=1)])
    return folder


def test_a_class_borrows_the_row_that_finds_it_and_the_start_competes(cli, candidate):
    keys = f"model=detr model.weights={candidate} data=custom {SHORT} tracking.enabled=false"
    run = cli.run("train", keys, photos(cli), "optimizer.lr=0.3")
    assert run.config["finetune"]["borrow"] == [["yeti", "square"]]
    assert "yeti from square" in run.text and "start fresh (1): elf" in run.text
    assert (
        run.metrics["best/step"] == 0 and run.metrics["best/bbox/AP"] > run.metrics["val/bbox/AP"]
    )
    assert run.weights("best")["network.class_labels_classifier.bias"][[0, 2]].tolist() == [2, 0]
    stopping = "callbacks=early_stopping callbacks.early_stopping.monitor=train/loss"
    assert cli.run("train", keys, photos(cli), stopping).metrics["train/steps"] == 2
    error = cli.refused("train", keys, photos(cli), "finetune.borrow=[[yeti,sqare]]")
    assert "sqare, which is no class of model.weights" in error


def test_an_rcnn_lends_its_rows_too(cli, monkeypatch):
    monkeypatch.setattr(settling, "starting_checkpoint", lambda _: None)  # as if it were published
    weights = unpacked("rectangles", cli.folder / "weights") / "best.ckpt"
    source = torch.load(weights, weights_only=True)
    theirs, root = source["classes"]["names"], write_coco(cli.folder / "a", names=("${x}", "1.5"))
    places = [f"model.weights={weights}", f"data.root={root}"]
    run = cli.train("maskrcnn", "data=custom optimizer.lr=0 tracking.enabled=false", places)
    rows = [theirs.index(lender) for _, lender in run.config["finetune"]["borrow"]]
    assert len(rows) == 2 and run.metrics["best/segm/AP"] > 0.05
    with_background = [0, *(row + 1 for row in rows)]
    for layer, own in (("mask_head.classes", rows), ("box_head.classes", with_background)):
        key = f"{layer}.weight"
        assert torch.equal(run.weights()[key], source["state_dict"][key][own])


@pytest.mark.slow
def test_auto_chooses_by_training_images_alone_and_its_run_repeats(cli, candidate, monkeypatch):
    root, opened, probes = photos(cli), [], []
    winner, open_image, probe = start.Contest.winner, Image.open, borrowing._samples

    def watched(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Image, "open", lambda x, *rest: opened.append(x) or open_image(x, *rest))
            return winner(*arguments)

    monkeypatch.setattr(start.Contest, "winner", watched)
    monkeypatch.setattr(borrowing, "_samples", lambda *x: probes.append(x) or probe(*x))
    run = cli.run("train", AUTO, SMALL, root)
    paths = {str(getattr(each, "name", each)) for each in opened}
    assert paths == {str(path) for path in (cli.folder / "photos/train").iterdir()}
    assert "model=detr" in run.text and "licence of these weights is MIT" in run.text
    assert run.config["finetune"]["train"] == "decoder" and "yeti from square" in run.text
    printed = run.text.partition("Chosen for this data")[2].partition("\n\n")[0].splitlines()[1:]
    typed = [word for line in printed if "#" not in line for word in shlex.split(line)]
    by_hand = cli.run("train", typed, AUTO.replace("experiment=auto", "data=custom"), SMALL, root)
    assert_close(by_hand.weights(), run.weights(), atol=0, rtol=0)
    stored = ["--config-path", str(run.folder), "--config-name", "config"]
    step = TrainingModule.training_step

    def crashing(self, *arguments):
        return 1 / 0 if self.global_step == 3 else step(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TrainingModule, "training_step", crashing)
        run_command("train", [*stored, "output_dir=again", "checkpoint_every_steps=2"])
    run_command("train", ["resume=again"])  # with an empty cache
    assert_close(Run(cli.folder / "again").weights(), run.weights(), atol=0, rtol=0)
    assert len(probes) == 1


@pytest.fixture
def choice(cli, monkeypatch, capsys):
    """The job that `experiment=auto` settles on, and what it has said."""

    def stop(job, *arguments):
        raise StopIteration(job)

    def choose(*keys):
        monkeypatch.setattr(settling, "plan_for", stop)
        with pytest.raises(StopIteration) as stopped:
            run_command("train", [*AUTO.split(), "data.min_size=96", *keys])
        return stopped.value.value, capsys.readouterr().out

    return choose


def test_a_start_that_finds_nothing_loses_after_a_first_look(cli, candidate, choice):
    root = write_coco(cli.folder / "cells", edit=as_boxes([50, 30, 8, 8]), images=20)
    job, text = choice(f"data.root={root}")
    assert job.model_name == "fasterrcnn_small" and not job.model.weights
    assert "recall 0.00 on 6 images" in text and "so this run takes it" in text


@pytest.mark.parametrize(
    "key", ["model=fasterrcnn_small", "model.anchors.smallest=16", "optimizer=sgd", None]
)
def test_a_users_keys_and_masks_rule_a_candidate_out(cli, candidate, choice, key):
    keys = [*photos(cli), key] if key else [f"data.root={write_coco(cli.folder / 'masks')}"]
    job, text = choice(*keys)
    assert "rcnn" in job.model_name and "Trying" not in text


def test_a_download_is_off_the_clock(cli, candidate, choice, monkeypatch):
    now, fetch = time.time, Published.fetch

    def slowly(record):
        monkeypatch.setattr(time, "time", lambda: now() + 3600)
        return fetch(record)

    monkeypatch.setattr(Published, "fetch", slowly)
    root = write_coco(cli.folder / "many", edit=as_boxes(BOX), images=10)
    job, text = choice(f"data.root={root}")
    assert job.model_name == "detr" and "on 10 images" in text


@pytest.mark.parametrize("listens", [False, True])
def test_without_a_network_all_candidates_share_one_wait(cli, choice, monkeypatch, listens):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        if not listens:
            silent.close()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        hub = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        for name, value in (hub | {"HF_HUB_OFFLINE": False, "HF_HUB_CACHE": "empty"}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("ANYDET_TORCHVISION_URL", address)
        monkeypatch.setenv("TORCH_HOME", "empty")
        monkeypatch.setattr(candidates, "PUBLISHED", [replace(x, cost=1) for x in PUBLISHED])
        monkeypatch.setattr(candidates, "_SECONDS_TO_ANSWER", 1.0)
        root, started = photos(cli), time.monotonic()
        job, text = choice(*root)
        assert time.monotonic() - started < library._SECONDS_TO_ANSWER
        assert job.model_name == "fasterrcnn_small" and text.count("is left out") == 8
        monkeypatch.setattr(library, "_SECONDS_TO_ANSWER", 0.1)
        assert "could not be fetched" in cli.refused("train", "model=detr model.weights=hf://a/b")
