import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.batches import random_boxes
from torch.testing import assert_close
from torchvision.models.detection._utils import BoxCoder, _box_loss
from torchvision.ops import sigmoid_focal_loss

from anydet.models.parts.losses import BoxLoss, BoxLossSettings
from anydet.ops.losses import focal_loss


@given(st.integers(0, 10_000), st.sampled_from([0.25, 0.5]), st.sampled_from([0.0, 1.5, 2.0]))
def test_focal_loss_equals_the_one_hot_form(seed, alpha, gamma):
    torch.manual_seed(seed)
    logits = (torch.randn(2, 30, 5) * 4).requires_grad_()
    labels, positives = torch.randint(5, (2, 30)), torch.rand(2, 30) < 0.3
    one_hot = torch.nn.functional.one_hot(labels, 5) * positives[..., None]
    expected = sigmoid_focal_loss(logits.double(), one_hot.double(), alpha, gamma).sum(2).float()
    actual = focal_loss(logits, labels, positives, alpha, gamma)
    assert_close(actual, expected, atol=1e-5, rtol=1e-5)
    both = [torch.autograd.grad(loss.sum(), logits) for loss in (actual, expected)]
    assert_close(*both, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("gamma", [0.0, 2.0])
def test_focal_loss_is_exact_over_the_whole_range_of_logits(gamma):
    logits = torch.linspace(-100, 100, 4001).view(1, -1, 1).requires_grad_()
    labels = torch.zeros(1, 4001, dtype=torch.int64)
    expected = sigmoid_focal_loss(logits.double(), 0 * logits.detach().double(), 0.25, gamma)
    actual = focal_loss(logits, labels, labels > 0, 0.25, gamma)
    assert_close(actual, expected[..., 0].float(), atol=2e-7, rtol=1e-5)
    both = [torch.autograd.grad(loss.sum(), logits) for loss in (actual, expected)]
    assert_close(*both, atol=2e-7, rtol=1e-5)


def test_focal_loss_is_finite_for_saturated_logits():
    logits = torch.tensor([[[-200.0, 200.0], [200.0, -200.0]]], requires_grad=True)
    loss = focal_loss(logits, torch.tensor([[0, 0]]), torch.tensor([[True, True]]), 0.25, 0.5)
    loss.sum().backward()
    assert loss.isfinite().all() and logits.grad.isfinite().all()


@pytest.mark.parametrize(("kind", "name"), [("l1", "l1"), ("huber", "smooth_l1"), ("giou", "giou")])
def test_box_losses_equal_torchvisions_and_ignore_padding(kind, name):
    torch.manual_seed(0)
    positives = torch.rand(2, 20) < 0.5
    references, objects = (random_boxes(2, 20) * positives[..., None] for _ in range(2))
    deltas = torch.randn(2, 20, 4, requires_grad=True)
    actual = BoxLoss(BoxLossSettings(kind, 0.3, 2.0))(deltas, references, objects, positives).sum()
    chosen = references[positives], objects[positives], deltas[positives]
    expected = 2 * _box_loss(name, BoxCoder((1.0,) * 4), *chosen, {"beta": 0.3})
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, deltas) for loss in (actual, expected)))
