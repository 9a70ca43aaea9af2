"""The models that come from transformers, beside transformers' own pre- and post-processing."""

import copy
import json
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pytest
import torch
from support.batches import detection_batch, gradients, model_settings, relative_error
from support.detr_family import (
    FAMILIES,
    MAIN,
    NAMES,
    OTHERS,
    SIZE,
    filled_batch,
    load,
    processor_of,
    publish,
)
from support.host_traffic import host_traffic
from torch.testing import assert_close

from anydet.batches.arrays import as_found
from anydet.hardware.backends.cpu import WidenProducts
from anydet.models.registry import build_model
from anydet.training.averaging import WeightAverage
from anydet.training.optim import OptimizerSettings, build_optimizer
from anydet.weights.checkpoints import parse_model_settings
from anydet.weights.initial import resolve_settings
from anydet_runtime.errors import UserError
from anydet_runtime.predict.prediction import Prediction
from anydet_runtime.structures import LabelMap


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """From a family's name to its folder, transformers' network, and a copy of our model."""

    @cache
    def make(family):
        network = publish(family, folder := tmp_path_factory.mktemp(family))
        model, report = load(family, folder)
        assert (report.not_loaded, report.unused, report.kept_classes) == ([], [], NAMES)
        return folder, network, model

    return lambda family: (*make(family)[:2], copy.deepcopy(make(family)[2]))


def step(model, batch):
    losses = model.train()(batch)
    sum(losses.values()).backward()
    return losses


@pytest.mark.parametrize("family", [*MAIN, *OTHERS])
@torch.no_grad()
def test_detections_equal_transformers_own(published, family):
    _, network, model = published(family)
    size, processor = SIZE if not model.spec.stretches else (96, 96), processor_of(family)
    batch = filled_batch(size)
    found = model.eval().predict(batch)
    output = network(**processor(list(batch.images), return_tensors="pt"))
    for n, expected in enumerate(processor.post_process_object_detection(output, 0, [size] * 2)):
        order = expected["scores"].argsort(descending=True)[:12]
        assert found.valid[n].all() and len(found.scores[n].unique()) == 12
        assert_close(found.scores[n], expected["scores"][order], atol=2e-5, rtol=0)
        assert_close(found.boxes[n], expected["boxes"][order], atol=5e-3, rtol=0)
        assert torch.equal(found.labels[n], expected["labels"][order])
    if model.task == "masks":
        original = (201, 150)
        theirs = processor.post_process_instance_segmentation(
            output, 0, target_sizes=[original] * 2, return_binary_maps=True
        )[0]["segmentation"].numpy()
        ours = Prediction(as_found(found)[0], original, LabelMap(NAMES, range(4))).masks
        assert 0.02 < theirs.mean() < 0.98
        assert np.mean(ours[ours.any((1, 2))] != theirs) < 1e-4


@pytest.mark.parametrize("family", ["rf_detr_seg", "d_fine"])
@torch.no_grad()
def test_a_stretched_image_ignores_its_canvas(published, family):
    model, batch = published(family)[2].eval(), detection_batch()
    alone = batch._replace(images=batch.images[1:, :, :, :141], sizes=batch.sizes[1:])
    assert_close(
        model.predict(batch).of_image(1), model.predict(alone).of_image(0), atol=2e-3, rtol=1e-3
    )


@pytest.mark.parametrize("family", [*MAIN, *OTHERS])
@pytest.mark.parametrize("counts", [(0, 0), (0, 15)])
def test_empty_and_overfull_images_give_finite_losses_and_every_gradient(published, family, counts):
    model = published(family)[2]
    losses = step(model, detection_batch(counts, slots=16))
    assert all(loss.isfinite() for loss in losses.values()) and sum(losses.values()) > 0
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("family", [*MAIN, *OTHERS])
def test_bf16_is_finite_at_large_logits_and_keeps_boxes_in_float32(published, family):
    model, batch = published(family)[2], detection_batch()
    with torch.no_grad():
        for name in model.class_layers():
            if (bias := getattr(model.get_submodule(name), "bias", None)) is not None:
                bias[0] = 30
    with WidenProducts(torch.bfloat16):
        with torch.autocast("cpu", torch.bfloat16):
            found, losses = model.eval().predict(batch), model.train()(batch)
        sum(losses.values()).backward()
    assert all(loss.isfinite() and loss.dtype == torch.float32 for loss in losses.values())
    assert all(gradient.isfinite().all() for gradient in gradients(model).values())
    assert {found.boxes.dtype, found.scores.dtype} == {torch.float32}
    widths = (found.boxes[0, :, 2] - found.boxes[0, :, 0]) / 160
    assert (widths.bfloat16() - widths).abs().max() > 1e-5


@pytest.mark.parametrize("family", MAIN)
def test_weights_that_are_not_finite_give_a_loss_that_says_so(published, family):
    model = published(family)[2]
    torch.nn.init.constant_(model.stages()[-1][0], torch.nan)
    assert not sum(step(model, detection_batch()).values()).isfinite()


@pytest.mark.parametrize("family", ["rf_detr", "rf_detr_seg", "d_fine"])
def test_padding_changes_no_loss(published, family):
    losses = []
    for slots in (8, 32):
        model = published(family)[2]
        torch.manual_seed(0)
        losses.append(model.train()(detection_batch(slots=slots)))
    assert_close(*losses)


def test_objects_without_masks_train_boxes_alone(published):
    batch = detection_batch()
    targets = batch.targets._replace(has_mask=torch.zeros_like(batch.targets.valid))
    losses = step(published("rf_detr_seg")[2], batch._replace(targets=targets))
    assert losses["mask"] == losses["dice"] == 0 < losses["box"]


@pytest.mark.parametrize("family", ["rf_detr", "rf_detr_seg"])
def test_rfdetr_involves_the_host_only_in_its_matcher(published, family, monkeypatch):
    model, transfers, to_host = published(family)[2].to("meta"), [], torch.Tensor.cpu
    batch = detection_batch()

    def cpu(tensor):  # a meta tensor has no values, so any other read would fail
        transfers.append(tensor)
        valid = batch.targets.valid.flatten()
        return to_host(torch.cat((torch.rand(len(tensor) - len(valid)), valid)))

    monkeypatch.setattr(torch.Tensor, "cpu", cpu)
    step(model, torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), batch))
    assert len(transfers) == 1
    with host_traffic() as counts:
        published(family)[2].eval().predict(batch)
    assert not counts


@torch.no_grad()
def test_rfdetr_keeps_places_on_a_rectangle(published):
    """With its blocks turned off, the backbone must give each patch back where it was."""
    backbone = load("rf_detr", published("rf_detr")[0], "model.resolution=[64,160]")[0].backbone()
    for name, parameter in backbone.named_parameters():
        if "lambda1" in name:
            parameter.zero_()
    pixels, embeddings = torch.randn(2, 3, 64, 160), backbone.embeddings
    tokens = embeddings.patch_embeddings(pixels)
    table = type(embeddings).interpolate_pos_encoding(embeddings, tokens, 64, 160)
    expected = backbone.layernorm(tokens + table[:, 1:]).mT.unflatten(2, (4, 10))
    assert_close(backbone(pixels).feature_maps[-1], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["rf_detr", "d_fine"])
def test_an_input_with_fewer_positions_than_queries(published, family):
    keys = "model.resolution=64", "+model.config.num_queries=100"
    model = load(family, published(family)[0], *keys)[0]
    positions = 16 if family == "rf_detr" else 84
    assert model.settings.limits.max_detections == positions
    assert sum(step(model, detection_batch()).values()).isfinite()
    assert model.eval().predict(detection_batch()).scores.shape == (2, positions)


@pytest.mark.parametrize("family", MAIN)
def test_the_rows_of_classes_follow_their_names(published, family):
    folder, _, whole = published(family)
    model, report = load(family, folder, classes=LabelMap(("yeti", "star"), (1, 2)))
    assert (report.kept_classes, report.new_classes, report.not_loaded) == (["star"], ["yeti"], [])
    assert model.class_layers()
    for name in model.class_layers():  # a background's row comes last
        rows, before = (each.get_submodule(name).weight for each in (model, whole))
        assert torch.equal(rows[1:], before[3:]) and not torch.equal(rows[0], before[0])


def test_published_class_names_are_made_unique_and_spelt_as_in_coco(tmp_path):
    voc = ["aeroplane", "diningtable", "motorbike", "pottedplant", "sofa", "tvmonitor"]
    publish("detr", tmp_path, [*voc, *["N/A"] * 74])
    names = load("detr", tmp_path)[1].kept_classes
    assert names[4:8] == ["couch", "tv", "N/A", "N/A 7"] and len(set(names)) == 80


def test_the_authors_learning_rates():
    with torch.device("meta"):
        model = build_model(resolve_settings(model_settings("rfdetr"), None), 3)
    groups = build_optimizer(model, OptimizerSettings(lr=1e-4), [], 1.0, False).param_groups
    group_of = {name: group for group in groups for name in group["param_names"]}
    vit = "model.backbone.backbone"
    for name, lr in {
        "class_embed.weight": 1e-4,
        "model.decoder.layers.0.mlp.fc1.weight": 7e-5,
        f"{vit}.encoder.layer.11.mlp.fc1.weight": 1.5e-4 * 0.49 * 0.8**2,
        f"{vit}.encoder.layer.0.mlp.fc1.weight": 1.5e-4 * 0.49 * 0.8**13,
    }.items():
        assert group_of[f"network.{name}"]["lr"] == pytest.approx(lr)
    assert group_of[f"network.{vit}.embeddings.position_embeddings"]["weight_decay"] == 0
    assert len({group["name"] for group in groups}) == len(groups)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "millions"),
    [("rfdetr", "nano", 30.5), ("rfdetr", "small", 32.1), ("rfdetr_seg", "nano", 33.6)]
    + [("dfine", *each) for each in (("nano", 3.8), ("small", 10), ("medium", 19), ("large", 31))],
)
def test_each_size_has_about_the_parameters_that_its_authors_publish(name, size, millions):
    with torch.device("meta"):
        model = build_model(resolve_settings(model_settings(name, f"model.size={size}"), None), 80)
    assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.04)


def test_an_average_moves_a_tied_weight_once(published):
    model = published("d_fine")[2]
    average, before = WeightAverage(model, 0.5), copy.deepcopy(model)
    assert len(dict(model.named_parameters(remove_duplicate=False))) > len([*model.parameters()])
    with torch.no_grad():
        torch._foreach_add_(list(model.parameters()), 1)
    average.update(model, 100)
    pairs = zip(average.model.parameters(), before.parameters(), strict=True)
    assert max(relative_error(new, old.detach() + 0.5) for new, old in pairs) < 1e-5


def test_stored_settings_cannot_have_code_fetched(published):
    settings = published("detr")[2].settings
    network = json.loads(settings.network)
    network["config"] |= {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "a.B"}}
    stored = parse_model_settings(asdict(replace(settings, network=json.dumps(network))))
    config = build_model(stored, 2).network.config
    assert config._attn_implementation == "sdpa" and not hasattr(config, "auto_map")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("detr", "needs a network"),
        ("detr model.weights={rf_detr}", "needs model=rfdetr"),
        ("rfdetr model.weights={rf_detr_seg}", "holds a RfDetrForInstanceSegmentation"),
        ("dfine model.weights={detr}", "holds a detr"),
        ("dfine model.weights={empty}", "has no config.json"),
        ("rfdetr model.weights=hf://nobody/nothing", "hf://nobody/nothing could not be fetched"),
        ("rfdetr model.resolution=100", r"multiple of 32.*\[96,96\]"),
        ("rfdetr +model.config.decoder_layer=1", "Did you mean decoder_layers"),
        ("rfdetr +model.config.decoder_layers=few", "refuses this model's config"),
        ("rfdetr model.size=small model.weights={rf_detr}", "Drop model.size"),
        ("detr model.weights={detr} model.resolution=[64,96]", "give data.canvas"),
    ],
)
def test_mistakes_are_named(published, tmp_path, keys, cause):
    folders = {name: published(name)[0] for name in FAMILIES if f"{{{name}}}" in keys}
    with pytest.raises(UserError, match=cause):
        resolve_settings(model_settings(*keys.format(**folders, empty=tmp_path).split()), None)


def test_damaged_or_partial_weights_are_named(tmp_path):
    network = publish("rf_detr", tmp_path)
    state = {k: v for k, v in network.state_dict().items() if "query_feat" not in k}
    network.save_pretrained(tmp_path, state_dict=state)
    assert load("rf_detr", tmp_path)[1].not_loaded == ["network.model.query_feat"]
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"model\.safetensors cannot be loaded"):
        load("rf_detr", tmp_path)


def test_without_transformers_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr("anydet.base.extras.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"anydet\[transformers\]"):
        resolve_settings(model_settings("dfine"), None)


@pytest.mark.slow
def test_the_other_models_do_not_import_transformers():
    script = "import sys; from anydet.models.registry import MODELS; MODELS.registered(); "
    subprocess.run(
        [sys.executable, "-c", script + "exit('transformers' in sys.modules)"], check=True
    )
