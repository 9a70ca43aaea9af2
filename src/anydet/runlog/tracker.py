"""What the workflows record of a run, as events. Without tracking, MLflow is not even imported."""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from anydet.base.nested import flatten
from anydet.base.redaction import redacted, without_secrets
from anydet.storage.cache import short_hash

T = TypeVar("T")

_LONGEST = 240  # MLflow allows 250 characters, and a resumed run's tags have a prefix


def _as_path(key: str) -> str:
    """MLflow treats a key as a path, and refuses one that a file system would read as another."""
    parts = re.sub(r"[^\w ./-]", "_", key).split("/")
    return "/".join(re.sub(r"^\.\.|[ .]$", "_", part) or "_" for part in parts)


def with_safe_keys(values: Mapping[str, T]) -> dict[str, T]:
    """`values` under keys that MLflow takes everywhere. Different keys stay different."""
    safe: dict[str, T] = {}
    for key, value in values.items():
        name = _as_path(key)
        if len(name) > _LONGEST or (name != key and (name in values or name in safe)):
            suffix = f"_{short_hash(key)[:8]}"
            name = name[: _LONGEST - len(suffix)] + suffix
        safe[name] = value
    return safe


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Nested values as MLflow's parameters or tags, without secrets."""

    def text(value: Any) -> str:
        return without_secrets(str(value)).encode("utf-8", "replace").decode()[:5000]

    return with_safe_keys({key: text(value) for key, value in flatten(values)})


def _numbers(values: Mapping[str, float | None]) -> dict[str, float]:
    return with_safe_keys({key: float(value) for key, value in values.items() if value is not None})


def now() -> int:
    """The time as MLflow has it, in milliseconds."""
    return int(time.time() * 1000)


def _digest_of(file: Path) -> str:
    """A hash of a model's file. OpenVINO keeps its weights in a second one."""
    with (file.with_suffix(".bin") if file.suffix == ".xml" else file).open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


class Tracker:
    """The record of an output folder's run. This base drops it, and `TrackedRun` keeps it."""

    uri: str | None = None

    def __init__(self, folder: Path, name: str = "") -> None:
        self._folder, self._name = folder, name
        self._datasets: dict[str, tuple[str, str]] = {}  # the name and the digest of each split

    @property
    def run_id(self) -> str | None:
        """MLflow's id of the run."""
        return None

    @property
    def summary(self) -> dict[str, str]:
        """The lines that tell a user where to look."""
        return {}

    def _append(self, **event: Any) -> None:
        pass

    def _inside(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Record a nested config."""
        self._append(params=as_texts(redacted(dict(params))))

    def log_tags(self, tags: Mapping[str, Any]) -> None:
        """Record nested values that may change."""
        self._append(tags=as_texts(tags))

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        """Record the metrics that are not None."""
        self._append(metrics={"values": _numbers(metrics), "step": step or 0, "time": now()})

    def log_artifact(self, path: Path) -> None:
        """Record a file or a folder within the output folder, under the same relative path."""
        self._append(artifact=self._inside(path))

    def log_picture(self, path: Path, name: str, step: int) -> None:
        """Record a picture in the output folder as one of a series, which gets a step slider."""
        self._append(picture={"file": self._inside(path), "name": name, "step": step})

    def log_table(self, name: str, columns: Mapping[str, list[Any]]) -> None:
        """Record the run's table."""
        self._append(table={"name": name, "columns": columns})

    def log_dataset(
        self, split: str, name: str, digest: str, source: str, profile: Mapping[str, Any]
    ) -> None:
        """Record a split as an input of the run."""
        texts = as_texts({"name": name[-200:], "digest": digest, "source": source})
        self._datasets[split] = texts["name"], digest
        self._append(dataset=texts | {"split": split, "profile": json.dumps(profile)[:60_000]})

    def log_model(
        self,
        file: Path,
        scores: Mapping[str, float | None],
        step: int,
        trained_in: str | None = None,
        split: str = "val",
        servable: Path | None = None,
    ) -> None:
        """Record a checkpoint or an export as a logged model, or add `scores` to the one it has.

        Args:
            trained_in: the run that trained it, if that is another one
            servable: an MLflow model in the output folder, which is then uploaded
        """
        if not self.uri:  # its digest would read the whole file
            return
        model = {
            **as_texts({"name": f"{self._name}-{file.name}", "file": file.absolute()}),
            "digest": _digest_of(file),
            "scores": _numbers(scores),
            "step": step,
            "time": now(),
            "trained_in": trained_in,
            "dataset": self._datasets.get(split, (None, None)),
            "folder": servable and self._inside(servable),
        }
        self._append(model=model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        pass
