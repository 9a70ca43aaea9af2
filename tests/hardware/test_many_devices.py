"""Real processes on the CPU, talking over loopback."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys

import pytest
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from support.cli import REPOSITORY, tiny, words
from torch.testing import assert_close

# Plain SGD at a constant rate, so that the weights' change is the gradients' sum.
KEYS = "optimizer=sgd optimizer.lr=0.05 trainer.gradient_clip_val=null model.backbone.norm=group"
MPIRUN = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader -n 2"


def assert_like_one_process(cli, run, model, keys):
    """Two ranks at batch 1 against one at batch 2, with five validation images."""
    assert [path.name for path in cli.folder.iterdir()] == [run.folder.name]
    assert cli.tracked(run).info.status == "FINISHED"
    assert run.text.count("Device") == 1 and "Warning" not in run.text, run.text
    single = cli.train(model, keys)
    start = cli.train(model, keys, "optimizer.lr=0").weights()
    changes = [{k: v - start[k] for k, v in r.weights().items()} for r in (run, single)]
    assert max(float(change.abs().max()) for change in changes[0].values()) > 1e-3
    assert_close(*changes, atol=2e-5, rtol=1e-2)
    assert run.metrics["train/loss"] == pytest.approx(single.metrics["train/loss"], rel=1e-4)
    assert run.scores() == pytest.approx(cli.evaluate(run, "data.batch_size=1").metrics, abs=1e-9)


@pytest.mark.slow
def test_two_ranks_started_by_the_devices_key(cli):
    keys = f"{KEYS} finetune.train=2 finetune.unfreeze_at=0.5 ema_decay=0.5 model.score_threshold=0"
    run = cli.process("train", tiny("maskrcnn", keys, "trainer.devices=2 data.batch_size=1"))
    assert "2 x cpu" in run.text
    assert_like_one_process(cli, run, "maskrcnn", keys)


@pytest.mark.slow
def test_two_ranks_replay_graphs_with_their_collectives_between_them(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests"), prepend=os.pathsep)
    keys = f"{KEYS} optimizer.lr=0.005 fixed_shapes=true data.canvas=[64,96] trainer.max_steps=5"
    ranks = "trainer.devices=2 data.batch_size=1 capture=true imports=[support.cpu_with_graphs]"
    run = cli.process("train", tiny("maskrcnn", keys, ranks))
    # Three counts cut a step into four graphs. Each rank checks them once, and takes three steps.
    assert run.text.count("A graph is replayed.") == 2 * 4 * (1 + 3)
    assert_like_one_process(cli, run, "maskrcnn", keys)


@pytest.mark.slow
def test_two_ranks_under_torchrun(cli):
    keys = f"{KEYS} model.loss_normalizer=batch trainer.accumulate_grad_batches=2"
    point = f"--master-addr 127.0.0.1 --master-port {find_free_network_port()}"
    prefix = [sys.executable, *f"-m torch.distributed.run --nproc-per-node 2 {point}".split()]
    run = cli.process("train", tiny("retinanet", keys, "data.batch_size=1"), prefix=prefix)
    assert_like_one_process(cli, run, "retinanet", keys)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="Open MPI is not installed")
def test_two_ranks_under_mpirun_with_synchronised_norms(cli):
    keys = f"{KEYS} model.backbone.norm=sync data.image_size=64"
    prefix = ["mpirun.openmpi", *MPIRUN.split(), sys.executable]
    run = cli.process("train", tiny("classifier", keys, "data.batch_size=1"), prefix=prefix)
    assert "started by mpirun" in run.text
    assert_like_one_process(cli, run, "classifier", keys)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="Open MPI is not installed")
def test_mpi4py_finds_the_meeting_point_that_several_nodes_need():
    if not importlib.util.find_spec("mpi4py"):
        pytest.skip("the mpi extra is not installed")
    code = "from anydet.hardware.distributed.cluster import _ask_mpi as ask\n"
    code += "m = ask(); print(f'{m.rank}/{m.count}/{m.port} ')"
    command = ["mpirun.openmpi", *MPIRUN.split(), sys.executable, "-c", code]
    first, second = sorted(subprocess.check_output(command, encoding="utf-8", timeout=120).split())
    assert first.startswith("0/2/") and second == f"1{first[1:]}"


@pytest.mark.slow
def test_two_nodes_on_loopback(cli):
    point = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    arguments = tiny("classifier", KEYS, "trainer.num_nodes=2 data.batch_size=1")
    nodes = [cli.start("train", arguments, env=os.environ | point | {"NODE_RANK": n}) for n in "01"]
    run = nodes[0][1]
    run.text = "".join(process.communicate(timeout=300)[0] for process, _ in nodes)
    assert [process.returncode for process, _ in nodes] == [0, 0], run.text
    assert_like_one_process(cli, run, "classifier", KEYS)


def run_on_two_nodes(cli, own_arguments):
    """Each node has its own cache. Returns what they printed."""
    point = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    nodes = []
    for node, arguments in enumerate(own_arguments):
        own = {"NODE_RANK": str(node), "ANYDET_CACHE": str(cli.folder.parent / f"cache{node}")}
        arguments = words("trainer.num_nodes=2 data.batch_size=1", arguments)
        nodes.append(cli.start("train", arguments, env=os.environ | point | own)[0])
    texts = [process.communicate(timeout=400)[0] for process in nodes]
    assert [process.returncode for process in nodes] == [0, 0], texts
    return texts


@pytest.mark.slow
def test_a_node_without_the_folder_resumes_where_the_first_one_does(cli):
    keys = f"{KEYS} schedule=step schedule.drops=[] schedule.warmup=0"
    run, whole = cli.train("classifier", keys), cli.train("classifier", keys, "trainer.max_steps=4")
    again = "resume=auto trainer.max_steps=4 accelerator=cpu precision=fp32"
    run_on_two_nodes(cli, [words(again, [f"output_dir={at}"]) for at in (run.folder, "elsewhere")])
    assert_close(run.weights(), whole.weights(), atol=2e-5, rtol=1e-3)
    assert not (cli.folder / "elsewhere").exists()


@pytest.mark.slow
def test_only_the_first_node_writes_to_a_bucket(cli, bucket):
    arguments = tiny("classifier", KEYS, f"output_dir={bucket}/run data.batch_size=1")
    assert ["Copied to" in text for text in run_on_two_nodes(cli, [arguments] * 2)] == [True, False]


@pytest.mark.slow
def test_evaluation_on_two_ranks_counts_each_image_once(cli):
    run = cli.train("retinanet")
    single, double = (cli.evaluate(run, f"trainer.devices={count}") for count in (1, 2))
    assert double.metrics == pytest.approx(single.metrics, abs=1e-9)
    assert len(double.read("predictions.json")) == len(single.read("predictions.json")) == 50


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_rank_that_dies_ends_the_job(cli):
    keys = "trainer.devices=2 trainer.max_steps=100000 trainer.val_check_interval=5"
    process, run = cli.start("train", tiny("classifier", keys))
    next(line for line in process.stdout if "val/top1" in line)
    children = subprocess.check_output(
        ["pgrep", "-P", str(process.pid), "-f", "spawn_main"]
    ).split()
    os.kill(int(children[-1]), signal.SIGKILL)
    text = process.communicate(timeout=60)[0]
    assert process.returncode == 1 and "Rank 1 ended with SIGKILL" in text, text
    assert cli.tracked(run).info.status == "FAILED"


@pytest.mark.slow
def test_a_mistake_on_the_ranks_is_reported_once(cli):
    process, _ = cli.start(
        "train", tiny("classifier", "trainer.devices=2 data=custom data.root=no")
    )
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 1 and text.count("\n") == 1 and "does not exist" in text, text
