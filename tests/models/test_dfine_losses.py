"""D-FINE's losses beside transformers' terms, where those agree with the original."""

import pytest
import torch
from support.batches import detection_batch
from support.detr_family import load, publish
from torch.testing import assert_close

from anydet.models.detr_family import dfine
from anydet.models.detr_family.dfine_losses import DFineLosses, united
from anydet.ops.hungarian import matches_from


def test_a_query_keeps_the_object_that_most_layers_gave_it():
    layers = [[([0, 1], [0, 1]), ([], [])], *[[([0, 2], [1, 0]), ([3], [0])]] * 2]
    pairs = united([matches_from(layer) for layer in layers])
    assert pairs.counts == [3, 1]
    expected = [[0, 0, 1], [0, 1, 1], [0, 2, 0], [1, 3, 0]]
    assert sorted(torch.stack(pairs[:3], 1).tolist()) == expected


@pytest.fixture
def one_step(tmp_path, monkeypatch):
    """Our losses of a step, and what they were computed from."""
    publish("d_fine", tmp_path)
    model, seen = load("d_fine", tmp_path)[0].train(), {}

    class Watched(DFineLosses):
        def __call__(self, *arguments):
            seen.update(losses=self, arguments=arguments)
            return super().__call__(*arguments)

    monkeypatch.setattr(dfine, "DFineLosses", Watched)
    model.network.model.register_forward_hook(lambda _, __, output: seen.update(output=output))
    with torch.no_grad():
        model(detection_batch())
    return seen["losses"], *seen["arguments"][:2], seen["output"].denoising_meta_values


def test_every_term_is_transformers_on_the_originals_matches(one_step):
    ours, layers, denoising, noise = one_step
    theirs, objects, expected = ours.theirs, ours.objects.lists, {}

    def outputs(layer, teacher):
        named = {"logits": layer.logits, "pred_boxes": layer.boxes}
        if layer.edges is not None:
            named |= {"pred_corners": layer.edges.flatten(2), "ref_points": layer.references}
            named |= {"teacher_corners": teacher.edges.flatten(2), "teacher_logits": teacher.logits}
        return named

    def add(terms):
        for name, term in terms.items():
            expected.setdefault(name, []).append(theirs.weight_dict[name] * term)

    own = [theirs.matcher(outputs(layer, layer), objects) for layer in layers]
    pairs = united([matches_from([(q.tolist(), o.tolist()) for q, o in each]) for each in own])
    shared = [*zip(*(field.split(pairs.counts) for field in pairs[1:3]), strict=True)]
    noisy, noisy_count = theirs.get_cdn_matched_indices(noise, objects), 5 * noise["dn_num_group"]
    plan = [(x, layers, m, 5, shared, len(pairs.images)) for x, m in zip(layers, own, strict=True)]
    plan += [(x, denoising, noisy, noisy_count, noisy, noisy_count) for x in denoising]
    for layer, stack, for_classes, count, for_boxes, box_count in plan:
        named = outputs(layer, stack[-1])
        add(theirs.loss_labels_vfl(named, objects, for_classes, count))
        add(theirs.loss_boxes(named, objects, for_boxes, box_count))
        add(theirs.loss_local(named, objects, for_boxes, box_count))

    assert (
        len(pairs.images) > 5 and len(ours.terms["fgl"]) == 6
    )  # three layers, with and without noise
    for name, their_name in (("class", "vfl"), ("box", "bbox"), ("giou", "giou"), ("fgl", "fgl")):
        assert_close(ours.terms[name], expected[f"loss_{their_name}"], atol=1e-6, rtol=1e-4)
    # For the noisy queries, the original keeps the others' balance of matched and unmatched.
    assert ours.terms["ddf"][0] > 0
    assert_close(ours.terms["ddf"][:3], expected["loss_ddf"][:3], atol=1e-6, rtol=1e-3)
