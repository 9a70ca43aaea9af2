"""Commands import only what they use, and what they put off still works for a user's code."""

import subprocess
import sys

import pytest
from support.datasets import write_coco
from support.imports import run_listing_imports

# Each statement runs in a process of its own, as the first use of what was put off.
AFTER_A_WORKFLOW = """
import os, sys
from anydet.workflows.importing import import_workflow
import_workflow("train", {}, owns_process=True)
assert not {"scipy.signal", "torchmetrics.functional", "matplotlib", "wandb.sdk"} & {*sys.modules}
for statement in sys.argv[1:]:
    if not os.fork():
        exec(statement)
        os._exit(0)
    assert os.wait()[1] == 0, statement
"""


def imports_of(folder, *arguments):
    done, imported = run_listing_imports(folder, *arguments)
    assert done.returncode == 0, done.stderr
    return imported


def test_inspect_imports_nothing_that_trains(tmp_path):
    imported = imports_of(tmp_path, "inspect", f"data.root={write_coco(tmp_path / 'coco')}")
    assert "torch" in imported and not {"lightning", "mlflow", "timm"} & imported


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_the_packages_that_were_put_off_work_in_a_users_code():
    statements = [
        "import torchmetrics as t; assert issubclass(t.Accuracy, t.Metric)",
        "from torchmetrics import *; MeanMetric().update(1)",
        "from torchmetrics.classification import MulticlassF1Score",
        "from torchmetrics.detection import MeanAveragePrecision",
        "from torchmetrics.functional import accuracy",
        "from torchmetrics.segmentation import MeanIoU",
        "from torchmetrics import Metric; import torch; Metric._plot(Metric, torch.ones(1))",
        "from torchmetrics.classification import BinaryROC as R; import torch; "
        "R().plot((torch.rand(3),) * 3)[0].savefig(os.devnull, format='png')",
        "import wandb; assert callable(wandb.init)",
        "from wandb.sdk.lib import RunDisabled",
    ]
    subprocess.run([sys.executable, "-c", AFTER_A_WORKFLOW, *statements], check=True)
