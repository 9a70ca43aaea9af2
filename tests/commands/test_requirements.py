"""What pyproject.toml asks for."""

import re
import subprocess
import sys
import tomllib
from itertools import chain
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support.cli import REPOSITORY

TEXT = (REPOSITORY / "pyproject.toml").read_text(encoding="utf-8")
PROJECT = tomllib.loads(TEXT)
EXTRAS = PROJECT["project"]["optional-dependencies"]


def by_name(lines):
    return {each.name: each.specifier for each in map(Requirement, lines)}


@pytest.fixture(scope="module")
def uv_sync(tmp_path_factory):
    """Real uv on our requirements, offline. Each named version is there as an empty wheel."""
    uv = pytest.importorskip("uv").find_uv_bin()
    folder = tmp_path_factory.mktemp("clone")
    lists = [PROJECT["project"]["dependencies"], *EXTRAS.values()]
    for each in map(Requirement, chain(*lists, *PROJECT.get("dependency-groups", {}).values())):
        lowest = [s.version.removesuffix(".*") for s in each.specifier if s.operator != "<"]
        name, version = each.name.replace("-", "_"), (lowest or ["1"])[0]
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in each.extras]
        if name == "torch_xla":
            lines.append("Requires-Dist: libtpu; extra == 'tpu'")  # which some mirrors lack
        with ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
    # With a version of its own, the project need not be built to be read.
    text = TEXT.replace('dynamic = ["version"]', 'version = "0"')
    (folder / "pyproject.toml").write_text(text, encoding="utf-8")

    def installs(*arguments):
        line = [
            uv,
            "sync",
            "--dry-run",
            "--offline",
            "--no-cache",
            "--no-index",
            "--find-links",
            ".",
        ]
        line += ["--python", sys.executable, *arguments]
        done = subprocess.run(line, cwd=folder, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return dict(re.findall(r"\+ ([\w-]+)==(\S+)", done.stderr))

    return installs


def test_uv_syncs_a_clone_with_a_recent_torch(uv_sync):
    assert Version(uv_sync()["torch"]) >= Version("2.14")
    assert {"onnxruntime", "pytest"} <= set(uv_sync("--extra", "dev"))


def test_the_extras_bring_what_they_are_for(uv_sync):
    found = uv_sync("--extra", "export-tools", "--extra", "s3")
    assert {"onnxscript", "boto3"} <= set(found) and "onnxruntime" not in found


@pytest.mark.parametrize(
    ("name", "version", "fault"),
    [
        ("defusedxml", "0.7.0", "its ParseError is not the one that it raises"),
        ("google-crc32c", "1.5.0", "its C code needs pkg_resources"),
        ("lightning", "2.6.2", "it steals credentials on import"),
        ("lightning", "2.6.3", "it steals credentials on import"),
        ("lightning", "2.6.5", "a checkpoint can make it run code"),
        ("mlflow", "3.8.1", "it cannot open a store with SQLAlchemy 2.1"),
        ("onnxscript", "0.6.2", "it cannot translate RoIAlign"),
        ("openvino", "2025.4.1", "it gives other detections for a stored export"),
        ("openvino-telemetry", "2025.2.0", "it ignores the variable that turns it off"),
        ("rich", "14.0.0", "it cannot nest live displays"),
    ],
)
def test_a_release_that_is_known_to_fail_is_not_allowed(name, version, fault):
    allowed = by_name([*PROJECT["project"]["dependencies"], *EXTRAS["export-tools"]])
    assert version not in allowed[name], fault
