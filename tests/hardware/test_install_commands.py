"""A command that installs a vendor's torch brings one that installing anydet then leaves alone."""

import re
import shlex
import tomllib

import pytest
from packaging.requirements import Requirement
from support.cli import REPOSITORY

from anydet.hardware.backends.rocm import _WINDOWS_INSTALL
from anydet.hardware.machine import install_command

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
ALLOWED = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}


def torch_in(text):
    """What the `pip install` commands in `text` ask of torch and torchvision."""
    lines = re.findall(r"pip install ([^`#\n]*)", text)
    words = [word for line in lines if "torch" in line for word in shlex.split(line)]
    return [Requirement(word) for word in words if re.match(r"torch(vision)?(?![\w-])", word)]


def assert_allowed(asked):
    (bound,) = asked.specifier or [None]
    allowed = ALLOWED[asked.name]
    assert bound, f"{asked} takes the newest"
    assert bound.version in allowed if bound.operator == "==" else bound in list(allowed), asked


@pytest.mark.parametrize("hint", [install_command("xpu"), _WINDOWS_INSTALL])
def test_a_hint_has_the_projects_bounds(hint):
    assert [each.name for each in torch_in(hint)] == ["torch", "torchvision"]
    for asked in torch_in(hint):
        assert_allowed(asked)


def test_the_manual_has_the_projects_bounds():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    found = torch_in("\n".join(page.read_text(encoding="utf-8") for page in pages))
    assert len(found) >= 6
    for asked in found:
        assert_allowed(asked)
