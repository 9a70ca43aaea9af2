import os
import sys
import uuid
from pathlib import Path

# Tests talk to loopback only. These are set before any library reads them.
os.environ.update(
    HF_HUB_OFFLINE="1",
    ANYDET_TORCHVISION_URL="http://127.0.0.1:1",
    MLFLOW_DISABLE_TELEMETRY="true",
    TPU_SKIP_MDS_QUERY="1",
    AWS_EC2_METADATA_DISABLED="true",
    GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # which would ask Google for the kind of bucket
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
    no_proxy="127.0.0.1,localhost",
)
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have the cores between them
    os.environ["OMP_NUM_THREADS"] = "1"
for name in ("MLFLOW_TRACKING_URI", "HYDRA_FULL_ERROR"):
    os.environ.pop(name, None)

import pytest
import requests
from hypothesis import settings
from support.cli import Cli
from support.servers import free_port, serving

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--accelerator", default="cpu", help="the hardware for the device tests")


def pytest_configure(config):
    if config.getoption("--accelerator") == "cpu":  # Triton reads this as it is imported
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker, and are slow if it takes minutes."""
    for item in items:
        if {"exports", "simulated"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if shared := {"trained", "simulated"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(shared.pop()))
        elif not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["ANYDET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def first_rank(monkeypatch):
    """A test that plays another rank leaves that in a global, which would silence later loggers."""
    if utilities := sys.modules.get("lightning_utilities.core.rank_zero"):
        monkeypatch.setattr(utilities.rank_zero_only, "rank", 0, raising=False)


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


@pytest.fixture(scope="session")
def s3_server():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port) as url:
        yield url


@pytest.fixture(scope="session")
def gs_server():
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    with serving([*command, "--host", "127.0.0.1", "--port", port], port) as url:
        yield url


@pytest.fixture
def bucket(request, monkeypatch):
    """A fresh bucket's address. Its scheme is the test's parameter, or else s3."""
    scheme, name = getattr(request, "param", "s3"), uuid.uuid4().hex
    url = request.getfixturevalue(f"{scheme}_server")
    if scheme == "s3":
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(variable, "testing")
        requests.put(f"{url}/{name}", timeout=30).raise_for_status()
    else:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        requests.post(f"{url}/storage/v1/b", json={"name": name}, timeout=30).raise_for_status()
    return f"{scheme}://{name}"
