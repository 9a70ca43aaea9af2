"""A keypoint model through the commands."""

import shutil

import numpy as np
import pytest
from support.cli import timed, tiny
from support.datasets import write_coco
from support.kites import NAMES, write_kites

pytestmark = pytest.mark.slow


def on(root):
    return ["data=custom", f"data.root={root}", "model.score_threshold=0"]


def renamed(content):
    content["categories"][0]["keypoints"][0] = "beak"


def backwards(content):
    content["categories"][0]["keypoints"].reverse()
    for item in content["annotations"]:
        item["keypoints"] = np.reshape(item["keypoints"], (-1, 3))[::-1].ravel().tolist()


def test_a_run_keeps_its_sigmas_and_reports_each_point(cli):
    data = on(write_kites(cli.folder / "kites"))
    run = cli.train("keypointrcnn", data, "data.keypoint_sigmas=1 report=true")
    assert run.metrics["best/keypoints/AP"] == run.metrics["val/keypoints/AP"] > 0
    errors = {f"val/keypoints/point_error/{name}" for name in NAMES}
    assert errors <= set(run.metrics)
    assert {k for k, v in run.metrics.items() if v is not None} <= set(
        cli.tracked(run).data.metrics
    )
    assert (run.folder / "report/keypoints.csv").is_file()

    again = cli.evaluate(run)
    assert again.metrics == run.scores()
    strict = cli.evaluate(run, "data.keypoint_sigmas=0.05")
    assert strict.metrics["val/keypoints/AP"] < run.metrics["val/keypoints/AP"]
    shutil.rmtree(cli.folder / "kites")
    write_kites(cli.folder / "kites", edit=backwards)  # points are joined by their names
    assert cli.evaluate(run).metrics == again.metrics
    results = [f"predictions={again.folder / 'predictions.json'}", *data[:2]]
    scored = cli.run("evaluate", results, "data.keypoint_sigmas=1 max_detections=10 report=false")
    assert scored.metrics == pytest.approx(again.metrics)

    shutil.rmtree(cli.folder / "kites")
    write_kites(cli.folder / "kites")
    cli.run(
        "train",
        [f"resume={run.folder}", f"output_dir={run.folder}"],
        "trainer.max_steps=3 data.keypoint_sigmas=0.05",
    )
    assert run.metrics["best/step"] == 3
    assert run.path("best_of_step_2").is_file()


def test_other_commands_serve_a_keypoint_model_or_say_why_not(cli):
    data = on(kites := write_kites(cli.folder / "kites"))
    run, boxes = cli.train("keypointrcnn", data), cli.train("retinanet", data)
    assert "val/keypoints/AP" not in boxes.metrics

    def compared(*runs):
        listed = ",".join(str(each.folder) for each in runs)
        return cli.run("compare", [f"runs=[{listed}]"]).read("comparison.json")["metric"]

    assert compared(run, run) == "keypoints/AP"
    assert compared(run, boxes) == compared(boxes, run) == "bbox/AP"
    assert "not keypoints" in cli.run("review", [f"checkpoint={run.folder}"]).text
    assert cli.run("benchmark", timed("keypointrcnn")).metrics["benchmark/images_per_second"] > 0

    plain, checkpoint = (
        write_coco(cli.folder / "plain", names=("kite", "dog")),
        [f"checkpoint={run.folder}"],
    )
    assert "needs keypoints" in cli.refused("train", tiny("keypointrcnn", on(plain)))
    assert "val labels have none" in cli.refused("evaluate", checkpoint, on(plain)[:2])
    shutil.rmtree(kites)
    write_kites(kites, edit=renamed)
    assert "such as beak, which do not match" in cli.refused("evaluate", checkpoint)
    resumed = [f"resume={run.folder}", f"output_dir={run.folder}"]
    assert "cannot change the data's keypoints" in cli.refused("train", resumed)


def test_inspect_counts_and_draws_the_points(cli):
    run = cli.run(
        "inspect", on(write_kites(cli.folder / "kites"))[:2], "data.min_size=96 samples=2"
    )
    assert "12 with keypoints" in run.text
    assert "model=keypointrcnn_small" in run.text
    assert (run.folder / "as_the_model_sees_them.jpg").is_file()
