"""The path of the socket through which a worker hands over batches has a limited length."""

import multiprocessing
import sys

import pytest
from support.cli import tiny


@pytest.mark.skipif(sys.platform == "win32", reason="it uses named pipes")
def test_a_temporary_folder_too_long_for_a_socket_is_an_error_and_no_hang(cli, monkeypatch):
    (folder := cli.folder / ("long" * 30)).mkdir()
    monkeypatch.setitem(multiprocessing.current_process()._config, "tempdir", str(folder))
    message = cli.refused("train", tiny("classifier", "data.num_workers=1"))
    assert "path too long" in message and "Set TMPDIR" in message
    assert cli.train("classifier").metrics["train/steps"] == 2
