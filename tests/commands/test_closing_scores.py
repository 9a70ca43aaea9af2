"""What `train` reports at its end, and under which names."""

import shutil

import numpy as np
import pytest
from support.cli import tiny
from support.datasets import write_coco
from support.released import unpacked
from support.scenes import evaluator_of, index_of, result

from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.datasets.settings import DataSettings
from anydet.workflows.scoring import show_scores

BOX, ELSEWHERE = (10, 10, 50, 50), (200, 200, 50, 50)


def test_no_image_is_counted_at_a_threshold_that_it_has_set(tmp_path):
    """Only the first image shows that objects may score 0.3, and only the second that junk 0.2."""
    index = index_of(tmp_path, [[(0, BOX, False)]] * 10)
    results = [result(n, 0, BOX, 0.3 if n == 1 else 0.9) for n in range(1, 11)]
    evaluator = evaluator_of(index, [*results, result(2, 0, ELSEWHERE, 0.2)])
    point = evaluator.operating_point()
    assert np.array_equal(evaluator.outcome(point.rule), [[10, 0, 0], [0, 0, 0]])
    assert np.array_equal(evaluator.outcome(), [[9, 1, 1], [0, 0, 0]])


def test_one_image_gives_no_precision_and_no_recall(tmp_path):
    index = index_of(tmp_path, [[(0, BOX, False)]])
    assert evaluator_of(index, [result(1, 0, BOX, 0.9)]).outcome() is None


def test_the_table_has_the_classes_own_names(tmp_path, capsys):
    names = "nut/bolt", "nut_bolt", "[red]5%"
    index = index_of(tmp_path, [[(label, BOX, False)] for label in range(3)], names)
    evaluator = evaluator_of(index, [result(1, 0, BOX, 0.9)])
    show_scores(Display(), evaluator.score(), "val", evaluator, Dataset(DataSettings()))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    for name, ap in zip(names, ("1.000", "0.000", "0.000"), strict=True):
        assert [name, ap] in rows


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_the_best_checkpoint_is_scored_on_the_test_split(cli, tmp_path, devices):
    root = write_coco(tmp_path / "data", ("train", "val", "test"))
    weights = unpacked("rectangles", tmp_path) / "best.ckpt"
    places = [f"data.root={root}", f"model.weights={weights}"]
    keys = "data=custom trainer.max_steps=4 trainer.val_check_interval=1 optimizer.lr=0.1"
    keys = tiny("maskrcnn", keys, f"schedule.warmup=0.99 trainer.devices={devices}", places)
    run = cli.run("train", keys) if devices == 1 else cli.process("train", keys)
    alone = cli.evaluate(run, "split=test", name="best")
    assert {name: run.metrics[name] for name in alone.metrics} == pytest.approx(alone.metrics)
    assert run.metrics["test/segm/AP"] > 0 and run.metrics["test/recall"] > 0
    validation, test = run.text.split("on 6 test images")
    assert "optimistic" in validation and "optimistic" not in test + alone.text
    assert "optimistic" in cli.evaluate(run, name="best").text


@pytest.mark.slow
def test_validation_images_in_the_test_split_are_no_test(cli, tmp_path):
    root = write_coco(tmp_path / "data", ("train", "val", "test"))
    for count, name in ((5, "2_0.png"), (0, "*")):
        for file in (root / "test").glob(name):
            shutil.copy(root / "val" / file.name.replace("2_", "1_"), file)
        run = cli.train("retinanet", "data=custom tracking.enabled=false", [f"data.root={root}"])
        assert (f"on {count} test images" in run.text) == bool(run.scores("test")) == bool(count)


@pytest.mark.slow
def test_train_evaluate_and_export_log_the_delivered_score_under_one_name(cli):
    run = cli.train("classifier")
    score = run.metrics["best/top1"]
    for each in (run, cli.evaluate(run, name="best"), cli.export(run)):
        logged = cli.tracked(each).data.metrics
        assert logged["best/top1"] == pytest.approx(score) and "top1" not in logged
