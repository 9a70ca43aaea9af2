"""What the DETR family takes from published weights, and how it asks the Hub for them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants
from support.batches import detection_batch, model_settings
from support.detr_family import FAMILIES, load, publish

from anydet.models.detr_family import library
from anydet.models.registry import build_model
from anydet.weights.initial import resolve_settings
from anydet_runtime.errors import UserError
from anydet_runtime.structures import LabelMap

SLOW = ("rt_detr_v2", "deformable_detr", "dab-detr", "rf_detr")


def settings_of(family, folder, *overrides, **changes):
    """From a published config alone."""
    name, _, config = FAMILIES[family]
    config = config | {"model_type": family} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return resolve_settings(model_settings(name, f"model.weights={folder}", *overrides), None)


@pytest.mark.parametrize(
    "family",
    ["d_fine", "rt_detr", "conditional_detr"]
    + [pytest.param(x, marks=pytest.mark.slow) for x in SLOW],
)
def test_a_new_class_starts_unlikely(tmp_path, family):
    publish(family, tmp_path)
    model = load(family, tmp_path, classes=LabelMap(("yeti",), (1,)))[0]
    layers = [model.get_submodule(name) for name in model.class_layers()]
    starts = [x.bias.sigmoid().item() for x in layers if isinstance(x, torch.nn.Linear)]
    assert starts and starts == pytest.approx([0.01] * len(starts))


@pytest.mark.parametrize(
    ("family", "detections"),
    [("d_fine", 150), ("rt_detr", 150), ("detr", 150), ("deformable_detr", 100)],
)
def test_a_model_reports_as_many_detections_as_its_authors_do(tmp_path, family, detections):
    settings = settings_of(family, tmp_path, num_queries=150)
    assert settings.limits.max_detections == detections
    given = settings_of(family, tmp_path, "model.max_detections=120", num_queries=150)
    assert given.limits.max_detections == 120


def test_rfdetr_and_dfine_keep_300():
    for name in ("rfdetr", "dfine"):
        assert resolve_settings(model_settings(name), None).limits.max_detections == 300


@pytest.mark.parametrize("norm", ["batch", "frozen"])
def test_the_norm_key_reaches_the_backbone_of_a_published_dfine(tmp_path, norm):
    settings = settings_of(
        "d_fine",
        tmp_path,
        f"model.norm={norm}",
        "model.resolution=64",
        freeze_backbone_batch_norms=True,
    )
    model = build_model(settings.settled(2), 4).train()
    backbone = model.backbone()
    before = {k: v.clone() for k, v in backbone.state_dict().items() if "running_mean" in k}
    sum(model(detection_batch()).values()).backward()
    moved = {not torch.equal(value, backbone.state_dict()[key]) for key, value in before.items()}
    shifts = [p.grad for name, p in backbone.named_parameters() if "normalization.bias" in name]
    assert moved == {norm == "batch"} and len(shifts) == len(before) * (norm == "batch")


class Hub(BaseHTTPRequestHandler):
    """It has open/model at two revisions, and answers as the Hub does without a login."""

    def do_GET(self):
        _, owner, _, _, revision, _ = self.path.split("/")
        commit = {"main": "a" * 40, "v1": "b" * 40, "refs%2Fpr%2F1": "c" * 40}.get(revision)
        commit = revision if len(revision) == 40 else commit
        body = json.dumps({"model_type": "detr", "commit": commit}).encode()
        if owner != "open":
            status, headers = (
                401,
                {"X-Error-Code": "GatedRepo" if owner == "gated" else "RepoNotFound"},
            )
        elif not commit:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        else:
            status, headers = 200, {"X-Repo-Commit": commit, "ETag": commit}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield
        server.shutdown()


def test_a_revision_is_fetched_and_then_found_in_the_cache(hub, monkeypatch):
    commits = {"": "a", "@v1": "b", "@refs/pr/1": "c", "@refs%2Fpr%2F1": "c", f"@{'d' * 40}": "d"}
    for _ in range(2):
        for revision, letter in commits.items():
            assert library.read_config(f"hf://open/model{revision}")["commit"] == letter * 40
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nobody/model", "name is wrong, or .* needs a login"),
        ("gated/model", "accept its terms"),
        ("open/model@v9", "no branch, tag or commit named v9"),
    ],
)
def test_the_hubs_refusals_are_explained(hub, name, cause):
    with pytest.raises(UserError, match=cause):
        library.read_config(f"hf://{name}")
