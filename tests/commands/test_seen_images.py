"""What a model has seen stays out of its scores, in every command and in a resumed run."""

import pytest
import torch
from support.photos import photo, write_photo_classes

KEYS = "data=custom tracking.enabled=false"


@pytest.mark.slow
def test_train_and_evaluate_score_the_same_unseen_images(cli, tmp_path):
    root = tmp_path / "data"
    write_photo_classes(root / "train", range(12))
    write_photo_classes(root / "val", range(20, 26))
    for n in range(4):
        photo(n, shift=1).save(root / "val" / "abc"[n % 3] / f"other{n}.jpg")
    run = cli.train("classifier", KEYS, [f"data.root={root}"])
    scored = cli.evaluate(run, "tracking.enabled=false")
    assert scored.scores() == run.scores() and len(scored.read("predictions.json")) == 6
    for each in (run, scored):
        assert "Near-duplicates of training images (4 in val" in each.text.rpartition("top1")[2]
    for path in root.glob("val/*/p*.png"):
        path.unlink()
    assert "No val image is left" in cli.refused("evaluate", [f"checkpoint={run.path()}"])
    overfit = cli.evaluate(run, "tracking.enabled=false data.score_seen=true")
    assert len(overfit.read("predictions.json")) == 4 and "WARNING" in overfit.text


@pytest.mark.slow
@pytest.mark.parametrize("steps", [2, 3])
def test_a_run_resumed_with_other_validation_images_chooses_its_best_anew(cli, tmp_path, steps):
    root = tmp_path / "data"
    write_photo_classes(root / "train", range(12))
    write_photo_classes(root / "val", range(20, 26))
    run = cli.train("classifier", KEYS, "early_stopping_patience=3", [f"data.root={root}"])
    last, former = run.checkpoint(), run.path("best").read_bytes()
    last["training"]["standing"] |= {"best_score": 1.0, "validations_since_best": 3}
    torch.save(last, run.path())
    write_photo_classes(root / "val", range(26, 35))
    cli.run("train", [f"output_dir={run.folder}", "resume=auto"], f"trainer.max_steps={steps}")
    assert run.checkpoint("best")["global_step"] == run.metrics["best/step"] == steps
    assert run.metrics["best/top1"] == run.metrics["val/top1"] < 1
    assert run.path("best_of_step_2").read_bytes() == former
