"""Which signals end a loader's worker, for each way of starting one."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support.servers import wait_until

pytestmark = pytest.mark.skipif(not hasattr(signal, "sigwaitinfo"), reason="needs sigwaitinfo")

PARENT = """
import multiprocessing, os, sys, time
from anydet.base.signals import leave_signals_to_parent

def work():
    leave_signals_to_parent(0)
    print(os.getpid(), flush=True)
    time.sleep(60)

if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    sys.stdin.readline()
    worker.terminate()
    worker.join()
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(params=["fork", "forkserver", "spawn"])
def family(request, tmp_path):
    (script := tmp_path / "parent.py").write_text(PARENT, encoding="utf-8")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, script, request.param], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        yield parent, worker
        if not has_ended(worker):
            worker.kill()


def test_a_worker_obeys_its_parent_alone(family):
    parent, worker = family
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        os.kill(worker.pid, number)
    with pytest.raises(psutil.TimeoutExpired):
        worker.wait(0.2)
    parent.communicate("\n", timeout=20)
    assert parent.returncode == 0 and has_ended(worker)


def test_a_worker_ends_with_a_killed_parent(family):
    parent, worker = family
    parent.kill()
    wait_until(lambda: has_ended(worker), 20)


LOADING = """
import multiprocessing, signal, subprocess, sys, time
from anydet.tasks import CLASSES
from anydet.batches.loading.loaders import Loaders
from anydet.datasets.settings import DataSettings, SyntheticSettings
from anydet.datasets.sources.synthetic import synthetic_index

if __name__ == "__main__":
    multiprocessing.set_start_method("forkserver")
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    many = SyntheticSettings(val_images=12)
    data = DataSettings(image_size=32, batch_size=1, num_workers=1, synthetic=many)
    batches = iter(Loaders(data, CLASSES).evaluation(synthetic_index(data, "val", classify=True)))
    next(batches)
    subprocess.run(["sh", "-c", "trap '' 1 15; kill -1 0; kill -15 0"])  # not from the parent
    time.sleep(3)  # for a server that does not survive to be gone
    print(1 + sum(1 for _ in batches))
"""


@pytest.mark.slow
def test_a_fork_servers_workers_load_on_after_a_signal_to_the_whole_job(tmp_path):
    (script := tmp_path / "loading.py").write_text(LOADING, encoding="utf-8")
    options = {"capture_output": True, "encoding": "utf-8", "start_new_session": True}
    done = subprocess.run([sys.executable, script], timeout=600, **options)
    assert (done.returncode, done.stdout) == (0, "12\n"), done.stderr
