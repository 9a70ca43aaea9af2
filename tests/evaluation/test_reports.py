import csv
import json

import numpy as np
import pytest
from PIL import Image
from support.datasets import write_coco, write_json

NAMES = ("=cmd|' /C calc'!A0", "_$a^{b$ / ..\\猫")


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


@pytest.fixture
def scored(cli, tmp_path):
    """Score the truth against itself, after `change` has put errors into the detections."""

    def score(change):
        root = write_coco(tmp_path / "data", names=NAMES)
        truth = json.loads((root / "annotations/instances_val.json").read_text(encoding="utf-8"))
        found = [
            {k: item[k] for k in ("image_id", "category_id", "bbox")} | {"score": 0.8}
            for item in truth["annotations"]
        ]
        change(found)
        place = [f"predictions={write_json(tmp_path / 'found.json', found)}", f"data.root={root}"]
        return cli.run("evaluate", place, "data=custom")

    return score


def shifted(box):
    return [box[0], box[1] + 0.55 * box[3], *box[2:]]


ERRORS = {
    "class": lambda found: found[0].update(category_id=7),
    "location": lambda found: found[0].update(bbox=shifted(found[0]["bbox"])),
    "duplicate": lambda found: found.extend(
        [found[0].update(score=0.95) or found[0] | {"score": 0.9}]
    ),
    "background": lambda found: found.append(found[0] | {"bbox": [0, 46, 2, 2], "score": 0.9}),
    "miss": lambda found: found.pop(0),
}


@pytest.mark.parametrize("kind", ERRORS)
def test_lost_ap_goes_to_the_error_that_was_made(scored, kind):
    run = scored(ERRORS[kind])
    lost = {name.rpartition("/")[2]: v for name, v in run.metrics.items() if "lost_AP50" in name}
    assert lost.pop(kind) == pytest.approx(1 - run.metrics["val/bbox/AP50"], abs=1e-6)
    assert run.metrics["val/bbox/AP50"] < 0.99 and max(lost.values()) < 1e-6
    assert [row[0][-7:] for row in table(run.folder / "report/worst_images.csv")] == ["1_0.png"]


def test_the_best_threshold_and_the_tables_at_it(cli, scored):
    def change(found):
        found[0].update(category_id=7)
        found[2].update(score=0.4)
        found += [found[1] | {"bbox": [n, 46, 1, 1], "score": 0.3} for n in range(5)]

    run = scored(change)
    assert run.metrics["report/best_f1_threshold"] == 0.4
    assert run.metrics["report/best_f1"] == pytest.approx(11 / 12)
    first, second = f"'{NAMES[0]}", NAMES[1]
    assert [[row[0], row[1], *row[-4:]] for row in table(run.folder / "report/classes.csv")] == [
        [first, "6", "1.0", "0.8333", "0", "1"],
        [second, "6", "0.8571", "1.0", "1", "0"],
    ]
    expected = [[first, first, "5"], [first, second, "1"], [second, second, "6"]]
    assert table(run.folder / "report/confusion_matrix.csv") == expected
    assert cli.tracked(run).data.metrics["report/best_f1_threshold"] == 0.4


def test_a_report_without_detections(scored):
    run = scored(list.clear)
    assert run.metrics["report/best_f1"] == 0 and run.metrics["report/best_f1_threshold"] is None


def test_training_and_evaluation_give_the_same_report(cli, tmp_path):
    root = write_coco(tmp_path / "data", names=NAMES)
    trained = cli.train(
        "maskrcnn", "data=custom trainer.val_check_interval=1 report=true", [f"data.root={root}"]
    )
    again = cli.evaluate(trained, "report=true")
    logged = cli.client.list_artifacts(cli.tracked(again).info.run_id, "report")
    assert len(logged) == 8
    for name in (artifact.path for artifact in logged):
        assert (trained.folder / name).read_bytes() == (again.folder / name).read_bytes()
        assert name.endswith(".csv") or np.asarray(Image.open(again.folder / name)).std() > 10
    run_id = cli.tracked(trained).info.run_id
    assert len(cli.client.list_artifacts(run_id, "progress")) == 2
    assert cli.tracked(again).data.tags["training_run"] == run_id
