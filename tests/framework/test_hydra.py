"""What Hydra's users expect, and keys that must not pass in silence."""

import csv
import runpy

import pytest
import yaml
from support.cli import REPOSITORY, Run, tiny, words
from support.datasets import write_coco

import anydet
from anydet.cli.main import run_command
from anydet.config.hydra_errors import CONF
from anydet.datasets.settings import DataSettings
from anydet.models.retinanet import RetinaNetSettings
from anydet.storage.buckets import open_bucket


def write_experiment(folder, name, text):
    (folder / "conf/experiment").mkdir(parents=True, exist_ok=True)
    (folder / f"conf/experiment/{name}.yaml").write_text(f"# @package _global_\n{text}", "utf-8")


def test_conf_has_the_defaults_of_the_settings_classes():
    generated = runpy.run_path(REPOSITORY / "scripts/write_defaults.py")["generated"]
    texts = [path.read_text(encoding="utf-8") for path in CONF.rglob("*.yaml")]
    assert list(map(generated, texts)) == texts, "Run scripts/write_defaults.py"


@pytest.mark.parametrize(
    ("kind", "keys"),
    [(DataSettings, {"batch_size": 0}), (RetinaNetSettings, {"focal_alpha": float("nan")})],
)
def test_bounds_hold_without_a_config_too(kind, keys):
    with pytest.raises(anydet.UserError, match=f"{next(iter(keys))}=.* is not valid"):
        kind(**keys)


def test_the_folder_that_hydra_run_dir_names_has_the_overrides_and_a_log(cli, capsys):
    keys = tiny("classifier", "seed=7")
    run_command("train", [*keys, "hydra.run.dir=runs/${model.architecture}_${seed}"])
    folder = cli.folder / "runs" / "classifier_7"
    assert [path.name for path in cli.folder.iterdir()] == ["runs"]
    assert {path.name for path in folder.glob("[!.]*")} == {
        "audit.json",
        "checkpoints",
        "config.yaml",
        "curves.csv",
        "metrics.json",
        "train.log",
    }
    stored = yaml.safe_load((folder / ".hydra/overrides.yaml").read_bytes())
    assert [override.lstrip("+") for override in stored] == keys
    log = (folder / "train.log").read_text(encoding="utf-8")
    shown = [line for line in capsys.readouterr().out.splitlines() if " left " not in line]
    assert set(shown) <= set(log.splitlines()) and "\x1b" not in log


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ("augment.mixup=0.2", "augment.mixup does nothing for retinanet"),
        (
            "trainer.val_check_interval=1 trainer.check_val_every_n_epoch=2",
            "every_n_epoch does nothing",
        ),
        (
            "hydra.run.dir=other ddp.static_graph=true",
            "hydra.run.dir does nothing beside output_dir",
        ),
    ],
)
def test_a_key_that_does_nothing_gets_a_note(cli, keys, note):
    assert note in cli.train("retinanet", keys).text


def test_a_run_without_an_end_is_refused(cli):
    keys = tiny("classifier", "trainer.max_steps=null trainer.max_epochs=-1")
    assert "without an end" in cli.refused("train", keys)


def test_a_group_on_a_resumed_run_keeps_the_stored_keys_and_says_what_it_changes(cli, tmp_path):
    data = ["data=custom", f"data.root={write_coco(tmp_path / 'data', ['train'])}"]
    run = cli.train("retinanet", data, "data.split_seed=7")
    place, before = [f"resume={run.folder}", f"output_dir={run.folder}"], run.config
    cli.run("train", place, "data=custom")
    assert run.config == before

    write_experiment(cli.folder, "longer", "trainer: {max_steps: 3}\naugment: {vflip: 0.5}")
    text = cli.run("train", place, "experiment=longer").text
    assert "augment.vflip from 0.0 to 0.5" in text and run.metrics["train/steps"] == 3
    assert run.config["data"] == before["data"]


@pytest.mark.slow
def test_a_sweep_goes_where_hydras_keys_say_and_a_pruner_stops_its_poor_trial(cli):
    places = "hydra.sweep.dir=sweeps/one hydra.sweep.subdir=lr_${optimizer.lr}"
    keys = "optimizer.lr=0.005,0 trainer.max_steps=90 trainer.val_check_interval=30 "
    keys += "data.batch_size=8 data.synthetic.train_images=200 data.synthetic.val_images=60 "
    pruner = "pruner=median pruner.n_startup_trials=1 pruner.n_warmup_steps=60"
    run_command("train", [*tiny("classifier", keys, places, pruner), "-m"])
    with (cli.folder / "sweeps/one/ranking.csv").open(encoding="utf-8") as file:
        rows = [(row["folder"], row["status"]) for row in csv.DictReader(file)]
    assert rows == [("lr_0.005", "finished"), ("lr_0", "pruned")]
    assert Run(cli.folder / "sweeps/one/lr_0").metrics["train/steps"] == 60


@pytest.mark.slow
def test_a_sweep_takes_an_experiments_folder_and_fetches_its_checkpoints(cli, bucket):
    write_experiment(cli.folder, "placed", "output_dir: placed")
    run_command("train", words(tiny("classifier"), "experiment=placed -m"))
    system, path = open_bucket(bucket)
    system.put_file(str(Run(cli.folder / "placed/0").path()), f"{path}/a.ckpt")
    keys = [f"checkpoint={bucket}/a.ckpt", "split=val,test", "report=false", "output_dir=scored"]
    run_command("evaluate", [*keys, "-m"])
    assert "test/top1" in Run(cli.folder / "scored/1").metrics
