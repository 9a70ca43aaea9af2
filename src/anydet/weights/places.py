"""The model's file that a place stands for: a run's or an export's folder, or an address."""

import os
from pathlib import Path

from anydet_runtime.errors import UserError

# A run that was stopped before its first validation has only its last checkpoint.
_CHECKPOINTS = ("checkpoints/best.ckpt", "checkpoints/last.ckpt", "best.ckpt", "last.ckpt")
_EXPORTS = ("model.onnx", "model.xml")
_SCHEMES = ("hf://", "torchvision://")


def find_model(folder: Path) -> Path | None:
    """The checkpoint or the export in `folder`, if it has one."""
    return next(filter(Path.is_file, (folder / name for name in _CHECKPOINTS + _EXPORTS)), None)


def is_published(place: str | os.PathLike[str]) -> bool:
    """Whether `place` is a published model's address, or a folder that transformers has written."""
    if not place:  # which would stand for the working folder
        return False
    folder = Path(place).expanduser()
    is_download = folder.is_dir() and (folder / "config.json").is_file() and not find_model(folder)
    return is_download or str(place).startswith(_SCHEMES)


def model_file(place: str | os.PathLike[str]) -> Path:
    """The file itself, the model in that folder, or a published model as a checkpoint."""
    if is_published(place):
        from anydet.weights.published import published  # which imports the models

        return published(os.fspath(place)).checkpoint_file()
    path = Path(place).expanduser()
    if not path.is_dir():
        return path
    if found := find_model(path):
        return found
    raise UserError(
        f"{path} has no {_CHECKPOINTS[0]}, {' or '.join(_EXPORTS)}. Give the output_dir of a run "
        "or an export, or a model's file."
    )
