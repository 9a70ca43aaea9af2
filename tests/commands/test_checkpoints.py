import errno
import json
from pathlib import Path

import pytest
import torch
from support.cli import Run, tiny

from anydet.cli.main import run_command
from anydet.storage import remote_outputs
from anydet.storage.buckets import open_bucket
from anydet.training.callbacks import checkpointing


def test_a_checkpoint_cannot_name_code_or_come_from_a_later_format(cli):
    run, mark = cli.train("classifier"), cli.folder / "ran"

    class Trap:
        def __reduce__(self):
            return Path.touch, (mark,)

    content, target = run.checkpoint(), {"_target_": "pathlib.Path.touch", "_args_": [str(mark)]}
    for change, cause in (
        ({"format_version": 99}, "Upgrade anydet"),
        ({"run_id": Trap()}, "never loaded"),
        ({"model": content["model"] | target}, "_target_ is not a setting"),
    ):
        torch.save(content | change, "changed.ckpt")
        assert cause in cli.refused("evaluate", "checkpoint=changed.ckpt")
    assert not mark.exists()


def test_a_full_disk_leaves_the_previous_checkpoint_whole(cli, monkeypatch):
    save = torch.save

    def filling(content, file):
        if content["global_step"] < 2:
            return save(content, file)
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", filling)
        message = cli.refused("train", tiny("classifier", "checkpoint_every_steps=1"))
    run = Run(cli.folder / "run0")
    assert "No space left" in message and list(run.path().parent.iterdir()) == [run.path()]
    assert run.checkpoint()["global_step"] == 1
    run_command("train", ["resume=run0"])
    assert run.metrics["train/steps"] == 2


def test_checkpoints_are_saved_by_the_clock(cli, monkeypatch):
    """On this clock, a step takes four minutes."""
    now, saved, step = [0], [], checkpointing.TrainingModule.training_step
    monkeypatch.setattr(checkpointing, "monotonic", lambda: now[-1])
    monkeypatch.setattr(
        checkpointing, "save_checkpoint", lambda each, _: saved.append(each.global_step)
    )
    monkeypatch.setattr(
        checkpointing.TrainingModule,
        "training_step",
        lambda *a: now.append(now[-1] + 240) or step(*a),
    )
    cli.train("classifier", "trainer.max_steps=9 trainer.val_check_interval=100")
    assert sorted(set(saved)) == [4, 8, 9]


@pytest.mark.slow
def test_a_run_lives_in_a_bucket_and_resumes_on_another_machine(cli, bucket, monkeypatch):
    url, (system, path) = f"{bucket}/runs/one", open_bucket(f"{bucket}/runs/one")
    first = cli.train("classifier", [f"output_dir={url}"])
    assert f"Copied to {url}" in first.text and system.exists(f"{path}/checkpoints/best.ckpt")
    assert "in use" in cli.refused("train", tiny("classifier", [f"output_dir={url}"]))

    monkeypatch.setenv("ANYDET_CACHE", str(cli.folder / "another machine"))
    monkeypatch.setattr(remote_outputs, "_SECONDS_BETWEEN_COPIES", 0.1)
    with remote_outputs.mirrored(url, continues=True):
        monkeypatch.setenv("ANYDET_CACHE", str(cli.folder / "a third"))
        monkeypatch.setattr(remote_outputs, "_MISSED_HEARTBEATS", 20)
        assert "still going" in cli.refused("train", [f"resume={url}", f"output_dir={url}"])
    system.pipe_file(f"{path}/.running", b'["a machine that was pre-empted", 0]')
    run_command("train", [f"resume={url}", "trainer.max_steps=3"])
    metrics = json.loads(system.cat_file(f"{path}/metrics.json"))
    scored = cli.run("evaluate", [f"checkpoint={url}/checkpoints/last.ckpt"], "precision=fp32")
    assert metrics["train/steps"] == 3 and scored.metrics["val/top1"] == metrics["val/top1"]
    trained = cli.client.get_run(cli.tracked(scored).data.tags["training_run"])
    assert trained.data.tags["resumed.trainer.max_steps"] == "3"
