import pytest
import torch
from support.batches import (
    DETECTOR_NAMES,
    MODEL_NAMES,
    batch_for,
    detection_batch,
    gradients,
    model_settings,
    narrow_model,
    relative_error,
)
from support.host_traffic import host_traffic
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from anydet.hardware.backends.cpu import WidenProducts
from anydet.models.keypointrcnn import KeypointRcnnSettings
from anydet.models.maskrcnn import MaskRcnnSettings
from anydet.models.retinanet import RetinaNetSettings


def step(model, batch):
    losses = model(batch)
    sum(losses.values()).backward()
    return losses


def test_the_python_defaults_are_the_shipped_configs():
    assert model_settings("maskrcnn") == MaskRcnnSettings()
    assert model_settings("keypointrcnn") == KeypointRcnnSettings()
    assert model_settings("retinanet") == RetinaNetSettings()


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_fixed_shape_step_never_involves_the_host(name):
    model, batch = narrow_model(name, fixed_shapes=True), batch_for(name)
    with host_traffic() as counts:
        step(model, batch)
        model.eval().predict(batch)
    assert not counts


def test_the_counter_sees_what_an_ordinary_step_does():
    model = narrow_model("maskrcnn")
    with host_traffic() as counts:
        step(model, detection_batch())
        torch.ones(1).double()
    assert {key.split(":")[0] for key in counts} == {"host read", "data-dependent shape", "float64"}


@pytest.mark.parametrize("name", ["maskrcnn_v2", "keypointrcnn_small", "retinanet_v2"])
def test_a_fixed_shape_step_runs_on_tensors_that_have_no_values(name):
    model = narrow_model(name, fixed_shapes=True).to("meta")
    step(model, tree_map_only(torch.Tensor, lambda x: x.to("meta"), detection_batch()))
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_fixed_shapes_and_padding_change_no_result(name):
    overrides = ["model.head_norm=batch"] * name.endswith("rcnn_v2")
    loose, fixed = (narrow_model(name, *overrides, fixed_shapes=flag) for flag in (False, True))
    assert_close(step(fixed, detection_batch(slots=32)), step(loose, detection_batch()))
    assert_close(gradients(fixed), gradients(loose), atol=1e-5, rtol=1e-3)
    found = [model.eval().predict(detection_batch()) for model in (fixed, loose)]
    assert found[0].valid.any()
    assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", DETECTOR_NAMES)
@pytest.mark.parametrize("counts", [(0, 0), (0, 2)])
def test_images_without_objects_give_finite_losses_and_every_gradient(name, counts):
    model = narrow_model(name, *["model.head_norm=batch"] * name.endswith("rcnn_v2"))
    losses = step(model, detection_batch(counts))
    assert all(loss.isfinite() for loss in losses.values()) and losses["class"] > 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert all(buffer.isfinite().all() for buffer in model.buffers())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_under_autocast_results_stay_float32_and_every_weight_learns(name):
    model, batch = narrow_model(name), batch_for(name)
    expected = narrow_model(name)(batch)
    with WidenProducts(torch.bfloat16):
        with torch.autocast("cpu", torch.bfloat16):
            losses, found = model(batch), narrow_model(name).eval().predict(batch)
        sum(losses.values()).backward()
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    assert relative_error(sum(losses.values()).detach(), sum(expected.values()).detach()) < 0.1
    assert all(parameter.grad is not None for parameter in model.parameters())
    outputs = [found] if name == "classifier" else [found.boxes, found.scores]
    assert {output.dtype for output in outputs} == {torch.float32}


@pytest.mark.parametrize("name", ["maskrcnn", "keypointrcnn", "retinanet"])
def test_weights_that_are_not_finite_give_a_loss_that_says_so(name):
    model = narrow_model(name)
    torch.nn.init.constant_(model.pyramid.lateral[-1].conv.weight, torch.nan)
    assert not sum(step(model, detection_batch()).values()).isfinite()
    assert not model.eval().predict(detection_batch()).valid.any()


def test_retinanet_normalisers():
    batch = detection_batch(counts=(6, 1))
    pooled = narrow_model("retinanet", "model.loss_normalizer=batch")(batch)
    running_model = narrow_model("retinanet", "model.loss_normalizer=running")
    running = running_model(batch)
    mean = running_model.running_positives
    positives = (mean - 0.9 * 100) / 0.1
    assert positives >= 7 and abs(positives - positives.round()) < 1e-3
    for term in pooled:
        assert_close(running[term] * mean, pooled[term] * positives, rtol=1e-4, atol=0)
    assert not torch.isclose(pooled["class"], narrow_model("retinanet")(batch)["class"])


@pytest.mark.parametrize("levels", [(2, 5), (4, 8)])
def test_retinanet_on_other_levels(levels):
    keys = (
        f"model.min_level={levels[0]}",
        f"model.max_level={levels[1]}",
        "model.anchors.ratios=[1]",
    )
    model = narrow_model("retinanet", *keys)
    assert len(model.pyramid.output) + len(model.pyramid.extra) == levels[1] - levels[0] + 1
    assert step(model, detection_batch())["box"] > 0
