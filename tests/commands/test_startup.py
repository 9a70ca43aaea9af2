"""Commands import only what they use, and what they put off still works for a user's code."""

import subprocess
import sys

import pytest
from support.datasets import write_coco
from support.imports import run_listing_imports


def imports_of(folder, *arguments):
    done, imported = run_listing_imports(folder, *arguments)
    assert done.returncode == 0, done.stderr
    return imported


def test_inspect_imports_nothing_that_trains(tmp_path):
    imported = imports_of(tmp_path, "inspect", f"data.root={write_coco(tmp_path / 'coco')}")
    assert "torch" in imported and not {"lightning", "mlflow", "timm"} & imported


@pytest.mark.slow
def test_wandb_is_put_off_and_still_works_in_a_users_code():
    script = (
        "import sys; from anydet.workflows.importing import import_workflow\n"
        "import_workflow('train', owns_process=True); assert 'wandb.sdk' not in sys.modules\n"
        "import wandb; assert callable(wandb.init)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
