"""Finding the model in the output folder of a training or an export."""

import os
from pathlib import Path

from anydet_runtime.errors import UserError

# A run that was stopped before its first validation has only its last checkpoint.
_CHECKPOINTS = ("checkpoints/best.ckpt", "checkpoints/last.ckpt", "best.ckpt", "last.ckpt")
_EXPORTS = ("model.onnx", "model.xml")


def find_model(folder: Path) -> Path | None:
    """The checkpoint or the export in `folder`, if it has one."""
    return next(filter(Path.is_file, (folder / name for name in _CHECKPOINTS + _EXPORTS)), None)


def model_file(place: str | os.PathLike[str]) -> Path:
    """The model that `place` stands for: the file itself, or the one in that folder."""
    path = Path(place).expanduser()
    if not path.is_dir():
        return path
    if found := find_model(path):
        return found
    raise UserError(
        f"{path} has no {_CHECKPOINTS[0]}, {' or '.join(_EXPORTS)}. Give the output_dir of a run "
        "or an export, or a model's file."
    )
