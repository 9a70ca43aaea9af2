"""PyAV and pillow-heif bundle GPL code. Photos need neither, and other files name them."""

import subprocess
import sys

import pillow_heif
import pytest
from PIL import Image

SCRIPT = """
import sys
sys.modules["av"] = sys.modules["pillow_heif"] = None  # importing them now fails

import anydet.workflows.predict
from anydet_runtime.engines.description import Description
from anydet_runtime.inputs.finding import find_images
from anydet_runtime.job import keep_nothing
from anydet_runtime.predict.sources import Source
from anydet_runtime.structures import LabelMap

source = Source(*find_images(sys.argv[1]))
model = Description("classes", LabelMap(("a", "b"), (0, 1)), {})
batches = source.read(model, 4, keep_nothing)
print([name for batch in batches for name, _, _ in batch], source.unreadable)
"""


@pytest.mark.slow
def test_photos_are_read_without_them(tmp_path):
    (photo := Image.new("RGB", (64, 64))).save(tmp_path / "a.jpg")
    pillow_heif.from_pillow(photo).save(tmp_path / "b.heic")
    (tmp_path / "c.mp4").touch()
    said = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], text=True)
    assert said.startswith("['a.jpg']")
    assert "pip install pillow-heif" in said and "pip install av" in said
