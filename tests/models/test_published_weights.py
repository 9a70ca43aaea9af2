"""`model.weights=torchvision`, against a loopback server that holds a file of the same layout."""

import functools
import hashlib
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from support.batches import composed, detection_batch, model_settings
from support.datasets import write_coco
from support.oracles import image_list, lively_oracle, oracle_overrides
from torch.testing import assert_close
from torchvision.models.detection._utils import overwrite_eps

from anydet import Predictor
from anydet.weights import torchvision_weights
from anydet.weights.checkpoints import load_checkpoint, parse_model_settings
from anydet.weights.initial import initial_model, read_stored_weights
from anydet.weights.published import PUBLISHED, published
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import COCO_PERSON
from anydet_runtime.structures import LabelMap


def as_first_published(key):
    """The v1 files have the key names of torchvision 0.3."""
    key = re.sub(r"(_blocks\.\d)\.0\.", r"\1.", key).replace("rpn.head.conv.0.0.", "rpn.head.conv.")
    key = re.sub(r"mask_head\.(\d)\.0\.", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}.", key)
    return re.sub(r"_head\.conv\.(\d)\.0\.", lambda m: f"_head.conv.{2 * int(m[1])}.", key)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    (folder := tmp_path / "host").mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv(torchvision_weights.MIRROR_VARIABLE, url)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))

        def publish(name, state):
            torch.save(state, folder / "new")
            digest = hashlib.sha256((folder / "new").read_bytes()).hexdigest()[:8]
            path = (folder / "new").rename(folder / f"{name}-{digest}.pth")
            monkeypatch.setitem(torchvision_weights._PUBLISHED, name, f"{url}/unused/{path.name}")
            return path

        yield publish
        server.shutdown()


@pytest.mark.parametrize(
    "name", ["maskrcnn", "retinanet", pytest.param("fasterrcnn", marks=pytest.mark.slow)]
)
@torch.no_grad()
def test_download_cache_old_names_and_zero_epsilon(publish, name):
    oracle = lively_oracle(name, 90)
    for tensor, factor in (
        (oracle.backbone.body.bn1.running_var, 1e-5),
        (oracle.backbone.body.bn1.weight, 1e-5**0.5),
    ):
        tensor.mul_(factor)  # so small that the epsilon matters
    overwrite_eps(oracle, 0.0)
    state = {as_first_published(key): value for key, value in oracle.state_dict().items()}
    assert state.keys() != oracle.state_dict().keys()
    served = publish(name, state)
    settings = model_settings(name, "model.weights=torchvision", *oracle_overrides(name))
    stored = read_stored_weights(settings)
    served.unlink()
    assert torchvision_weights.fetch_coco_weights(name) == stored.path
    model, report = initial_model(settings, stored.classes, stored, 224, False)
    assert not report.not_loaded and not report.unused
    found, expected = (
        model.eval().predict(detection_batch()),
        oracle(image_list(detection_batch()))[0],
    )
    assert_close(found.scores[0, :10], expected["scores"][:10], atol=1e-5, rtol=0)
    assert stored.classes.ids[found.labels[0, 0]] == expected["labels"][0]
    assert stored.classes.ids[stored.classes.names.index("stop sign")] == 13


@pytest.mark.slow
def test_keypoint_weights_bring_cocos_skeleton(publish):
    oracle = lively_oracle("keypointrcnn", 1, COCO_PERSON)
    publish("keypointrcnn", {as_first_published(k): v for k, v in oracle.state_dict().items()})
    checkpoint = load_checkpoint(published("torchvision://keypointrcnn").checkpoint_file())
    assert checkpoint.classes == LabelMap(("person",), (1,), COCO_PERSON)
    head = checkpoint.build_model().keypoint_head
    assert_close(head.points.weight, oracle.roi_heads.keypoint_predictor.kps_score_lowres.weight)
    assert_close(head.tower[7].conv.weight, oracle.roi_heads.keypoint_head[14].weight)


def test_a_wrong_hash_or_a_missing_file_caches_nothing(publish, tmp_path):
    served = publish("retinanet_v2", {"weight": torch.ones(1)})
    settings = model_settings("retinanet_v2", "model.weights=torchvision")
    served.write_bytes(b"tampered")
    with pytest.raises(UserError, match="invalid hash"):
        read_stored_weights(settings)
    served.unlink()
    with pytest.raises(UserError, match=r"404(.|\n)*model\.weights=FILE"):
        read_stored_weights(settings)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.slow
def test_coco_weights_are_scored_and_fine_tuned_by_class_name(publish, cli, tmp_path):
    oracle = lively_oracle("retinanet_v2", 90)
    publish("retinanet_v2", oracle.state_dict())
    root = write_coco(tmp_path / "data", names=("dog", "yeti"), images=2)
    keys = (
        "model=retinanet_v2 model.weights=torchvision data=custom data.min_size=64 precision=fp32"
    )
    scored = cli.run("evaluate", keys, [f"data.root={root}"])
    assert scored.read("predictions.json") and scored.metrics["val/bbox/class_AP/yeti"] == 0
    tuned = cli.run("train", keys, "optimizer.lr=0 trainer.max_steps=1", [f"data.root={root}"])
    dog = oracle.head.classification_head.cls_logits.weight.unflatten(0, (9, 91))[:, 18]
    assert torch.equal(tuned.weights()["class_head.output.weight"][::2], dog)


@pytest.mark.parametrize("record", PUBLISHED, ids=lambda record: record.address)
def test_a_record_has_the_settings_of_its_model(record):
    own = parse_model_settings(record.changes | {"architecture": record.architecture})
    assert own == parse_model_settings(composed(f"model={record.model}")["model"])


@pytest.mark.slow
def test_an_address_predicts_masks_and_starts_a_training(publish, cli, tmp_path):
    oracle = lively_oracle("maskrcnn_v2", 90)
    served = publish("maskrcnn_v2", oracle.state_dict())
    predictor = Predictor(address := "torchvision://maskrcnn_v2", max_detections=3)
    served.unlink()
    assert len(predictor.class_names) == 80 and predictor.class_names[11] == "stop sign"
    found = predictor.predict(np.random.default_rng(0).integers(256, size=(30, 200, 3), dtype="u1"))
    assert found.masks.shape == (len(found.scores), 30, 200)

    root = write_coco(tmp_path / "data", names=("dog", "yeti"), images=2)
    keys = f"model.weights={address} data=custom data.min_size=64 trainer.max_steps=1 report=false"
    run = cli.run("train", keys, [f"data.root={root}"], "model.box_head.samples=8")
    assert run.config["model_name"] == "maskrcnn_v2" and "BSD-3-Clause" in run.text
    assert "with fasterrcnn," in cli.refused("export", "checkpoint=torchvision://maskrcnn_v3")
