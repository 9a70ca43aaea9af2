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
from anydet.signals import leave_signals_to_parent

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
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(worker.pid, number)
    with pytest.raises(psutil.TimeoutExpired):
        worker.wait(0.2)
    parent.communicate("\n", timeout=20)
    assert parent.returncode == 0 and has_ended(worker)


def test_a_worker_ends_with_a_killed_parent(family):
    parent, worker = family
    parent.kill()
    wait_until(lambda: has_ended(worker), 20)
