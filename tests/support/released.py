"""The stored files: those that releases wrote, and trained weights."""

import lzma
import shutil
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"


def unpacked(name, folder):
    stored = shutil.copytree(FIXTURES / name, folder / "stored")
    for packed in stored.glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return stored
