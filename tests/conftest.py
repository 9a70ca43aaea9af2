import os
import sys
from pathlib import Path

# Tests talk to loopback only. These are set before any library reads them.
os.environ.update(
    HF_HUB_OFFLINE="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    TPU_SKIP_MDS_QUERY="1",
    AWS_EC2_METADATA_DISABLED="true",
    GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    no_proxy="127.0.0.1,localhost",
)
for name in ("MLFLOW_TRACKING_URI", "HYDRA_FULL_ERROR"):
    os.environ.pop(name, None)

import pytest
from hypothesis import settings
from support.cli import Cli

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--accelerator", default="cpu", help="the hardware for the device tests")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ANYDET_TEST_DATA")
    if not folder:
        pytest.skip("ANYDET_TEST_DATA does not name the folder of real datasets")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def tracking_uri(tmp_path_factory):
    """One store for the whole session, since creating one takes seconds."""
    return f"sqlite:///{(tmp_path_factory.mktemp('store') / 'mlflow.db').as_posix()}"


@pytest.fixture
def cli(tmp_path, tracking_uri, monkeypatch):
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    return Cli(work, tracking_uri)


@pytest.fixture(scope="session")
def pretrained():
    """Tests download nothing, so the default backbones must be in the hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    for name in ("resnet18.a1_in1k", "resnet50.a1_in1k"):
        if not try_to_load_from_cache(f"timm/{name}", "model.safetensors"):
            pytest.skip(f"{name} is not cached; .ci/run shows how to fetch it")
