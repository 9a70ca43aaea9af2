"""Hydra's flags that exclude each other."""

import pytest


@pytest.mark.parametrize(
    ("flags", "needless"),
    [
        ("-m --cfg job", "-m"),
        ("--info config --multirun", "-m"),
        ("--run -m", "--run"),
        ("--cfg job --info config", "--cfg"),
        ("-m --shell-completion", "-m"),
    ],
)
def test_two_actions_are_refused_with_the_one_to_drop(cli, flags, needless):
    assert f"Drop {needless}." in cli.refused("train", flags)
