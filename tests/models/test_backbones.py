import pytest
import timm
import torch
from support.batches import batch_for, detection_batch, model_settings, narrow_model
from torch.testing import assert_close

from anydet.models.backbones.features import Backbone
from anydet.models.backbones.timm_networks import create_network
from anydet.models.layers.norms import BatchNorm, FrozenNorm, GroupNorm
from anydet.models.registry import build_model
from anydet.training.freezing import frozen_parameters, set_trainable
from anydet.weights.transfer import load_backbone
from anydet_runtime.errors import UserError, is_out_of_memory

FAMILIES = [
    "resnet101",
    "convnext_atto",
    "tf_efficientnet_b0",
    "mobilenetv3_small_100",
    "swin_tiny_patch4_window7_224",
]


@pytest.mark.parametrize("backbone", FAMILIES)
@pytest.mark.parametrize("name", ["maskrcnn_small", "retinanet_small"])
def test_each_family_takes_a_step(name, backbone):
    model = narrow_model(name, f"model.backbone.name={backbone}", "model.backbone.pretrained=false")
    frozen = frozen_parameters(model, 2)
    set_trainable(model, frozen, False)
    loss = sum(model(detection_batch()).values())
    loss.backward()
    assert loss.isfinite() and frozen
    assert all((p.grad is not None) == p.requires_grad for p in model.parameters())


@pytest.mark.parametrize("backbone", ["vit_tiny_patch16_224", "test_convnext", "test_efficientnet"])
def test_a_classifier_takes_any_family_at_its_own_size(backbone):
    model = narrow_model("classifier", f"model.backbone.name={backbone}")
    set_trainable(model, frozen_parameters(model, "heads"), False)
    model(batch_for("classifier"))["class"].backward()
    trained = {n.rpartition(".")[0] for n, p in model.named_parameters() if p.grad is not None}
    assert trained == set(model.class_layers())


# DenseNet reads some convolutions twice, so their norms must stay unfolded.
@pytest.mark.parametrize("name", ["test_resnet", "tf_mobilenetv3_small_100", "densenet121"])
@torch.no_grad()
def test_frozen_and_folded_norms_equal_timms_own_network(name):
    torch.manual_seed(0)
    plain = timm.create_model(name, features_only=True).eval()
    for module in plain.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.normal_(std=0.2)
    ours = Backbone(name, False, "frozen", range(2, 6)).eval()
    assert not ours.body.load_state_dict(plain.state_dict(), strict=False).missing_keys
    assert any(m.folded for m in ours.modules() if isinstance(m, FrozenNorm))
    batch = detection_batch()
    mean, std = (torch.tensor(plain.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected = plain((batch.images[:1] / 255 - mean) / std)[-4:]
    for actual, wanted in zip(ours(batch.images[:1], batch.sizes[:1]), expected, strict=True):
        assert_close(actual, wanted, rtol=0, atol=1e-4 * float(wanted.abs().max()))


@pytest.mark.parametrize(("norm", "kind"), [("sync", BatchNorm), ("group", GroupNorm)])
def test_replaced_norms_keep_the_activations_that_timm_puts_inside_them(norm, kind):
    model = narrow_model(
        "retinanet", "model.backbone.name=test_efficientnet", f"model.backbone.norm={norm}"
    )
    first = model.backbone.body.bn1
    assert type(first) is kind
    assert first(torch.randn(2, len(first.weight), 8, 8)).min() > -0.3  # SiLU


def test_a_masked_batch_norm_equals_a_plain_one_on_the_valid_rows():
    x, valid = torch.randn(6, 4, 3, 3, requires_grad=True), torch.arange(6) % 3 > 0
    ours, plain = BatchNorm(4), torch.nn.BatchNorm2d(4)
    outputs = ours(x, valid)[valid], plain(x[valid])
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output.sin().sum(), x) for output in outputs))
    assert_close((ours.running_mean, ours.running_var), (plain.running_mean, plain.running_var))


@pytest.mark.parametrize(
    ("pretrained", "batch", "norm"),
    [(True, 2, "frozen"), (True, 16, "batch"), (False, 2, "group"), (False, 8, "batch")],
)
def test_the_default_norm_suits_the_batch_and_the_weights(pretrained, batch, norm):
    settings = model_settings("maskrcnn_v2", f"model.backbone.pretrained={pretrained}")
    settled = settings.settled(batch)
    assert (settled.backbone.norm, settled.head_norm) == (norm, "group" if batch < 8 else "batch")


@pytest.mark.parametrize("backbone", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_a_timm_state_dict_fills_the_backbone(backbone):
    source = timm.create_model(backbone, num_classes=7)
    model = narrow_model(
        "retinanet", f"model.backbone.name={backbone}", "model.backbone.norm=batch"
    )
    load_backbone(model, source.state_dict(), "file", backbone)
    for ours, theirs in zip(model.backbone.body.parameters(), source.parameters(), strict=False):
        assert torch.equal(ours, theirs)
    with pytest.raises(UserError, match=f"file does not fit {backbone}"):
        load_backbone(model, timm.create_model("test_byobnet").state_dict(), "file", backbone)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet51", "not a timm model. Did you mean .*resnet50"),
        ("resnet18.a1_in1", "Did you mean resnet18.a1_in1k"),
        ("test_vit", "feature maps at strides"),
    ],
)
def test_unusable_names_are_explained(name, message):
    with pytest.raises(UserError, match=message):
        narrow_model("maskrcnn", f"model.backbone.name={name}")


def test_running_out_of_memory_is_not_blamed_on_the_image_size():
    settings = model_settings("classifier", "model.backbone.name=test_resnet")
    with pytest.raises(RuntimeError) as caught:
        build_model(settings, 2, image_size=2**28)
    assert is_out_of_memory(caught.value)


def test_cached_weights_are_timms_own_and_the_hub_is_not_asked(pretrained, monkeypatch):
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True)
    monkeypatch.delattr(timm.models._hub, "hf_hub_download")
    for name in ("resnet18.a1_in1k", "resnet18"):
        network = create_network(name, True, features_only=True)
        torch.testing.assert_close(network.state_dict(), expected.state_dict(), rtol=0, atol=0)
