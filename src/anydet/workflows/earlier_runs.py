"""What a model's files tell of its training, and `split.json`, which tells a run's split."""

import json
from contextlib import suppress
from pathlib import Path

from anydet.base.settings import parse_settings
from anydet.datasets.dataset import Dataset
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import EarlierRun, SplitRecord
from anydet.models.base import ModelSettings
from anydet.storage.outputs import write_json
from anydet.weights.checkpoints import Checkpoint, load_checkpoint
from anydet_runtime.errors import UserError
from anydet_runtime.structures import LabelMap

_SPLIT_FILE = "split.json"


def parse_record(text: str | None, path: Path) -> SplitRecord | None:
    """The split that the file at `path` carries as `text`."""
    try:
        return None if text is None else SplitRecord.from_text(text)
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged: its split cannot be read. Use another.") from error


def _fingerprint(checkpoint: Checkpoint, path: Path) -> str | None:
    """Only a run's last checkpoint has it, so the best one asks its neighbour."""
    if not checkpoint.training:
        with suppress(UserError):
            last = load_checkpoint(path.with_name("last.ckpt"))
            if (last.run_id, last.data) == (checkpoint.run_id, checkpoint.data):
                checkpoint = last
    return (checkpoint.training or {}).get("fingerprint")


def run_of_checkpoint(checkpoint: Checkpoint, path: Path) -> EarlierRun:
    """The training that wrote the checkpoint at `path`."""
    record = parse_record(checkpoint.split, path)
    fingerprint = None if record else _fingerprint(checkpoint, path)
    return EarlierRun(path, checkpoint.data, checkpoint.classes, record, fingerprint)


def start_of(model: ModelSettings) -> str | None:
    """`model.weights`, or else `model.backbone.weights`."""
    return model.weights or (model.timm_backbone.weights if model.timm_backbone else None)


def starting_checkpoint(model: ModelSettings) -> Checkpoint | None:
    """The checkpoint that a model starts from, if its starting weights are anydet's."""
    try:
        return load_checkpoint(Path(start).expanduser()) if (start := start_of(model)) else None
    except UserError:  # they are someone else's weights, or loading them will say what is wrong
        return None


def run_of_weights(model: ModelSettings) -> EarlierRun | None:
    """The training behind a model's starting weights, if it was anydet's."""
    if not (checkpoint := starting_checkpoint(model)):
        return None
    return run_of_checkpoint(checkpoint, Path(start_of(model) or "").expanduser())


def write_split(folder: Path, dataset: Dataset) -> None:
    """Write the images of each split, and the ids of the classes, as `split.json`."""
    first, earlier = next(iter(dataset.splits.values())), dataset.earlier
    content: dict[str, object] = {
        "held_out": dataset.held_out,
        "classes": first.classes.as_dict(),
        **{split: dataset.kinship(split).paths for split in dataset.splits},
    }
    if "train" not in dataset.splits:  # so that its predictions can be scored without the model
        record = earlier.record if earlier else SplitRecord.empty()
        content["record"] = record.to_text() if record else None
    write_json(folder / _SPLIT_FILE, content)


def run_of_results(path: Path, data: DataSettings) -> EarlierRun | None:
    """The training behind a `predictions.json` that still lies beside its `split.json`."""
    beside = path.with_name(_SPLIT_FILE)
    if path.name == "predictions.json":
        with suppress(OSError, ValueError, KeyError, TypeError):
            content = json.loads(beside.read_bytes())
            classes = parse_settings(LabelMap, content["classes"], "classes")
            return EarlierRun(beside, data, classes, parse_record(content["record"], beside))
    return None
