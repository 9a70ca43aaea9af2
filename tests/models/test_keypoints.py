"""What is particular to Keypoint R-CNN: its skeletons, and weights that had other points."""

from dataclasses import replace

import pytest
import torch
from support.batches import SKELETON, detection_batch, label_map, model_settings, narrow_model
from torch.testing import assert_close

from anydet.models.registry import build_model
from anydet.training.muon import muon_weights
from anydet.weights.initial import StoredWeights, initial_model
from anydet_runtime.errors import UserError
from anydet_runtime.skeleton import COCO_PERSON, Skeleton

NAME = "keypointrcnn_small"


def tuned(source, name=NAME, points=SKELETON.names, is_named=True):
    """A model for `points` that starts from a `source` model, and the report of that."""
    theirs = label_map(source.settings.architecture)
    stored = StoredWeights("file", source.state_dict(), len(theirs), theirs, None, is_named)
    settings = replace(narrow_model(name).settings, weights="file")
    return initial_model(settings, label_map(name, skeleton=Skeleton(points)), stored, 64, False)


def test_labels_without_points_are_refused():
    with pytest.raises(UserError, match="needs labels with keypoints"):
        build_model(model_settings(NAME, "model.backbone.name=test_resnet"), label_map("retinanet"))


def test_a_point_that_a_class_lacks_has_no_score():
    skeleton = replace(SKELETON, class_points=(("class 0", (0, 2)), ("class 2", (1,))))
    found = narrow_model(NAME, skeleton=skeleton).eval().predict(detection_batch())
    owned = torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]]).bool()[found.labels]
    assert owned.any() and not owned.all()
    assert torch.equal(found.keypoint_scores > 0, owned & found.valid[..., None])


@pytest.mark.parametrize(("margin", "learns"), [(0, False), (0.2, True)])
def test_a_margin_lets_points_beyond_the_box_train(margin, learns):
    batch = detection_batch()
    batch.targets.keypoints[:] = torch.tensor([1.15, 0.5, 2])
    keys = f"model.keypoint_head.margin={margin}", "model.box_head.positive_iou=0.99"
    assert bool(narrow_model(NAME, *keys)(batch)["keypoint"] > 0) == learns


def test_outputs_follow_the_names_of_their_points():
    source = narrow_model(NAME)
    for parameter in source.keypoint_head.points.parameters():
        torch.nn.init.normal_(parameter)
    model, report = tuned(source, points=("right", "tail", "top", "nose"))
    own, theirs = model.keypoint_head.points, source.keypoint_head.points
    assert_close(own.weight[:, [0, 2]], theirs.weight[:, [2, 0]])
    assert_close(own.bias[[0, 2]], theirs.bias[[2, 0]])
    assert report.new_points == ["tail", "nose"] and not report.not_loaded


@pytest.mark.parametrize(("is_named", "missed"), [(True, ["keypoint_head.points"]), (False, [])])
def test_as_many_other_points_start_fresh_unless_the_file_names_none(is_named, missed):
    assert tuned(narrow_model(NAME), NAME, ("a", "b", "c"), is_named)[1].not_loaded == missed


def test_a_box_model_and_a_keypoint_model_start_each_other():
    gained = tuned(narrow_model("fasterrcnn_small"))[1].not_loaded
    lost = tuned(narrow_model(NAME), "fasterrcnn_small")[1]
    assert gained == lost.unused and not lost.not_loaded
    assert {layer.partition(".")[0] for layer in gained} == {"keypoint_head"}


def test_muon_leaves_the_output_layer_to_adamw():
    settings = model_settings(NAME, "model.backbone.name=test_resnet")
    model = build_model(settings, label_map(NAME, skeleton=COCO_PERSON))
    chosen, head = muon_weights(model), model.keypoint_head
    assert head.tower[0].conv.weight in chosen and head.points.weight not in chosen
