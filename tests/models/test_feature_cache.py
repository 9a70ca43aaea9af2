"""`finetune.train=decoder`: a cache of the encoder's outputs changes no result."""

import pytest
import torch
from support.batches import detection_batch, gradients
from support.detr_family import FAMILIES, MAIN, OTHERS, load, publish
from torch.testing import assert_close

from anydet.models.encoder_decoder import FeatureCache
from anydet.training.freezing import frozen_parameters, set_trainable


def decoder_of(family, folder, *overrides):
    publish(family, folder)
    model = load(family, folder, "+model.config.dropout=0.0", *overrides)[0]
    set_trainable(model, frozen_parameters(model, "decoder"), False)
    return model


def step(model, batch):
    torch.manual_seed(0)
    model.zero_grad()
    (loss := sum(model.train()(batch).values())).backward()
    return loss, gradients(model), model.eval().predict(batch)._asdict()


@pytest.mark.parametrize("family", MAIN + OTHERS)
def test_the_decoder_learns_as_without_a_cache_and_the_encoder_not_at_all(tmp_path, family):
    layers = ["+model.config.auxiliary_loss=true"] * (family == "detr")
    model, batch = decoder_of(family, tmp_path, *layers), detection_batch()
    for part in model.encoder_parts():
        part.train = lambda mode, own=part.train: own(False)
    plain = step(model, batch)
    assert any("decoder" in name for name in plain[1])
    assert not any(".backbone." in name or ".encoder." in name for name in plain[1])
    model.feature_cache = FeatureCache()
    assert_close(step(model, batch), plain, atol=2e-3, rtol=2e-3)
    is_cached = FAMILIES[family][0] != "detr" or family == "detr"
    assert (model.feature_cache.room < FeatureCache().room) == is_cached


def test_an_image_is_encoded_once_while_there_is_room_and_always_alike(tmp_path):
    publish("detr", tmp_path)
    model, batch, encoded = load("detr", tmp_path)[0].train(), detection_batch(), []
    model.backbone().register_forward_hook(lambda *_: encoded.append(1))
    model.feature_cache = FeatureCache()
    first = model.encoded(batch)
    swapped = batch._replace(images=batch.images.flip(0), sizes=batch.sizes.flip(0))
    assert_close(model.encoded(swapped), [each.flip(0) for each in first], atol=0, rtol=0)
    assert len(encoded) == 2
    model.feature_cache = FeatureCache(sum(each[0].nbytes for each in first))
    for _ in range(2):
        assert_close(model.train().encoded(batch), first, atol=0, rtol=0)
    assert len(encoded) == 2 + 3 and model.feature_cache.room == 0
    assert not torch.equal(model.encoded(batch._replace(images=batch.images.flip(3)))[0], first[0])
