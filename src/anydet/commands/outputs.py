"""A run's output folder."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from anydet.errors import UserError
from anydet.tracking.store import without_credentials


def check_output_dir(output_dir: str | None, protected: Iterable[str | None] = ()) -> None:
    """Refuse a folder that holds files, or that lies in one of the `protected` datasets."""
    path = Path(output_dir or "outputs").expanduser().resolve()
    if output_dir and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(
            f"output_dir={output_dir} is in use, and nothing in it is overwritten. "
            "Choose another folder, or delete this one."
        )
    for dataset in filter(None, protected):
        root = Path(dataset).resolve()
        # Someone who works inside their dataset's folder expects their outputs there.
        if path.is_relative_to(root) and not Path.cwd().resolve().is_relative_to(root):
            raise UserError(f"output_dir lies inside the dataset {root}. Choose a folder outside.")


def create_output_dir(output_dir: str | None, name: str) -> Path:
    """Make the folder. Without `output_dir` it is a new one, named by the time and by `name`."""
    try:
        if output_dir:
            path = Path(output_dir).expanduser().absolute()
            path.mkdir(parents=True, exist_ok=True)
            (path / "config.yaml").touch(exist_ok=False)  # of two runs, only one gets past this
            return path
        stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
        Path("outputs").mkdir(exist_ok=True)
        path, attempt = Path("outputs", stem).absolute(), 1
        while True:
            with suppress(FileExistsError):
                path.mkdir()
                return path
            attempt += 1
            path = path.with_name(f"{stem}_{attempt}")
    except OSError as error:
        raise UserError(
            f"{error.filename} cannot be created: {error.strerror}. Choose another output_dir."
        ) from error


def write_json(path: Path, content: Any, indent: int | None = 2) -> Path:
    text = json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
    return path


def _literal(value: Any) -> Any:
    """Make a resolved value read back as itself."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_literal(item) for item in value]
    return without_credentials(value).replace("${", "\\${") if isinstance(value, str) else value


def write_config(folder: Path, config: dict[str, Any]) -> Path:
    path = folder / "config.yaml"
    path.write_text(OmegaConf.to_yaml(_literal(config)), encoding="utf-8")
    return path
