"""RF-DETR's training step beside its authors'. `.ci/vendor-checks rfdetr` runs these."""

import pytest
import torch
from support.batches import gradients, relative_error
from torch.testing import assert_close

pytestmark = pytest.mark.rfdetr
CLASSES = 5
OUR_NAMES = {
    "loss_ce": "class",
    "loss_bbox": "box",
    "loss_giou": "giou",
    "loss_mask_ce": "mask",
    "loss_mask_dice": "dice",
}


@pytest.mark.parametrize(
    ("name", "size", "counts"),
    [
        ("rfdetr", (128, 192), (5, 2)),
        ("rfdetr_seg", (120, 144), (4, 0, 2)),
        ("rfdetr_seg", (120, 120), (0, 0)),
    ],
)
def test_assignments_losses_and_gradients_equal_the_packages(name, size, counts, monkeypatch):
    from support import rfdetr_peer

    theirs, criterion, ours = rfdetr_peer.make_pair(name, CLASSES, size, num_queries=30)
    batch, targets = rfdetr_peer.make_batch(size, counts, CLASSES)
    their_matches, our_matches, match = [], [], ours.match
    criterion.matcher.register_forward_hook(lambda _, __, pairs: their_matches.append(pairs))
    monkeypatch.setattr(
        ours, "match", lambda *given: our_matches.extend(match(*given)) or our_matches
    )

    torch.manual_seed(1)  # both sides draw their masks' points in the same order
    terms = rfdetr_peer.their_losses(theirs, criterion, ours.pixels(batch), targets)
    torch.manual_seed(1)
    actual = ours(batch)

    assert len(our_matches) == ours.spec.config["decoder_layers"] + 1
    for mine, expected in zip(our_matches, their_matches, strict=True):
        assert mine.counts == [13 * count for count in counts]
        assert torch.equal(mine.queries, torch.cat([queries for queries, _ in expected]))
        assert torch.equal(mine.objects, torch.cat([objects for _, objects in expected]))
    expected = {
        own: sum(term for key, term in terms.items() if key.startswith(prefix))
        for prefix, own in OUR_NAMES.items()
        if prefix in terms
    }
    assert_close(actual, expected, atol=0, rtol=1e-4)

    sum(actual.values()).backward()
    sum(expected.values()).backward()
    converted = rfdetr_peer.as_in_transformers(gradients(theirs), ours, CLASSES)
    mine = gradients(ours.network)
    assert mine.keys() == converted.keys()
    # A bias of the attention's keys has no effect, so its gradient is rounding alone.
    errors = [relative_error(g, converted[k]) for k, g in mine.items() if "k_proj.bias" not in k]
    print(f"gradient errors: median {sorted(errors)[len(errors) // 2]:.1e}, most {max(errors):.1e}")
    assert max(errors) < 1e-2
