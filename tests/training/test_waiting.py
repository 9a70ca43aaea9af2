"""A device is not left waiting for the host."""

import threading
from unittest import mock

import pytest
import torch
from support.batches import batch_for

from anydet.datasets.settings import DataSettings
from anydet.hardware.distributed.ranks import Ranks
from anydet.training.callbacks.checkpointing import LastCheckpoint
from anydet.training.validation import ValidationModule


@pytest.mark.parametrize(("stalls", "steps"), [(False, list(range(1, 10))), (True, [4, 8])])
def test_ranks_whose_exchange_stalls_the_device_confer_once_per_logging_interval(
    cli, monkeypatch, stalls, steps
):
    asked, agreed = [], LastCheckpoint._agreed

    def watched(self, step):
        with mock.patch.object(Ranks, "all_gather", lambda _, own: asked.append(step) or [own]):
            return agreed(self, step)

    monkeypatch.setattr(Ranks, "waits_for_device", stalls)
    monkeypatch.setattr(LastCheckpoint, "_agreed", watched)
    keys = "trainer.max_steps=9 trainer.log_every_n_steps=4 trainer.limit_val_batches=0"
    cli.train("classifier", keys)
    assert asked == steps


def validator_on_an_accelerator(add):
    evaluator = mock.Mock(add=add, monitored="AP", **{"score.return_value": {}})
    validator = ValidationModule(torch.nn.Identity(), evaluator, Ranks(), DataSettings()).to("meta")
    validator.log = mock.Mock()
    validator.on_validation_epoch_start()
    return validator


def test_a_batch_is_encoded_while_the_next_one_runs_and_before_the_scores():
    next_batch_started, encoded = threading.Event(), []
    validator = validator_on_an_accelerator(
        lambda batch, output: encoded.append((next_batch_started.wait(10), output))
    )
    validator.on_validation_batch_end("first", batch_for("maskrcnn"), 0)
    next_batch_started.set()
    validator.on_validation_batch_end("second", batch_for("maskrcnn"), 1)
    validator.on_validation_epoch_end()
    assert encoded == [(True, "first"), (True, "second")]


def test_an_error_while_encoding_reaches_the_run():
    validator = validator_on_an_accelerator(mock.Mock(side_effect=MemoryError))
    validator.on_validation_batch_end(None, batch_for("maskrcnn"), 0)
    with pytest.raises(MemoryError):
        validator.on_validation_epoch_end()
