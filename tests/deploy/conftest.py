"""One small trained Mask R-CNN and its exports, shared by this folder's tests."""

import pytest
from support.cli import Cli
from support.datasets import write_coco
from support.released import unpacked


@pytest.fixture(scope="session")
def shared_cli(tmp_path_factory, tracking_uri):
    return Cli(tmp_path_factory.mktemp("deploy"), tracking_uri)


@pytest.fixture(scope="session")
def trained(shared_cli, tmp_path_factory):
    """A run that keeps the weights of scripts/write_test_weights.py, on every processor."""
    root = write_coco(tmp_path_factory.mktemp("data"), names=('a "cat" <&>', "ёж"))
    place = [f"data.root={root}", f"tracking.uri={shared_cli.tracking_uri}"]
    weights = unpacked("rectangles", tmp_path_factory.mktemp("weights")) / "best.ckpt"
    keys = "data=custom optimizer.lr=0 log_model=true"
    return shared_cli.train("maskrcnn", keys, [f"model.weights={weights}"], place)


@pytest.fixture(scope="session")
def exports(shared_cli, trained):
    """The ONNX one takes batches of two, on a canvas for upright images too."""
    return {
        "onnx": shared_cli.export(trained, "data.batch_size=2 data.canvas=[96,96]"),
        "openvino": shared_cli.export(trained, "format=openvino fixed_shapes=true"),
    }


@pytest.fixture(
    params=["checkpoint", *(pytest.param(f, marks=pytest.mark.slow) for f in ("onnx", "openvino"))]
)
def model_file(request, trained):
    if request.param == "checkpoint":
        return trained.path("best")
    return request.getfixturevalue("exports")[request.param].model
