import argparse

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from support.imports import run_listing_imports

from anydet.cli.main import run_command
from anydet.config.overrides import prepare_override


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("--help", "doctor"),
        ("train --help", "max_steps"),
        ("evaluate --help", "predictions"),
        ("doctor --help", "accelerator"),
        ("train data.bach_size=2", "data.batch_size"),
        ("train model=maskrcn", "Did you mean maskrcnn"),
    ],
)
def test_help_and_typing_errors_do_not_wait_for_torch(arguments, text, tmp_path):
    done, imported = run_listing_imports(tmp_path, *arguments.split())
    assert text in done.stdout + done.stderr and "anydet" in imported and "torch" not in imported
    assert not list(tmp_path.iterdir())


@given(st.text("a1 é\\'\"(),=[]:#-", max_size=10))
def test_a_path_stays_the_text_that_was_typed(text):
    override = prepare_override(f"data.root=C{text}", multirun=False)
    assert OverridesParser.create().parse_override(override).value() == f"C{text}"


def test_commands_compose_where_argparse_checks_help_texts(monkeypatch, capsys):
    """Python 3.14 formats each help text as it is added. Earlier ones are made to do so too."""
    container = argparse._ActionsContainer
    if not hasattr(container, "_check_help"):
        add_argument = container.add_argument

        def add_and_check(self, *names, **options):
            self._check_help(action := add_argument(self, *names, **options))
            return action

        def check(self, action):
            if action.help and hasattr(self, "_get_formatter"):
                self._get_formatter()._expand_help(action)

        monkeypatch.setattr(container, "add_argument", add_and_check)
        monkeypatch.setattr(container, "_check_help", check, raising=False)
    run_command("doctor", ["accelerator=cpu", "--cfg", "job"])
    assert "accelerator: cpu" in capsys.readouterr().out
    with pytest.raises((ValueError, TypeError)):  # other parsers are checked as before
        argparse.ArgumentParser().add_argument("--share", help="100% wrong")
