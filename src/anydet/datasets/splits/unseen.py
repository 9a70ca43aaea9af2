"""Keeping what a model has seen out of the splits that it is scored on."""

import numpy as np

from anydet.datasets.findings import LEAKS, Problem
from anydet.datasets.splits.kinship import first_rows
from anydet.datasets.splits.loaded import Dataset
from anydet.datasets.splits.record import SplitRecord

_CERTAIN = Problem.LEAKED_IMAGE, Problem.LEAKED_GROUP


def _tied(ties: dict[Problem, np.ndarray]) -> np.ndarray:
    return np.stack(list(ties.values())).max(0) >= 0


def _ties(dataset: Dataset, split: str, record: SplitRecord) -> dict[Problem, np.ndarray]:
    """Where all images are alike, a likeness that most held-out ones have tells none apart."""
    ties = dict(record.ties(dataset.kinship(split)))
    one_scene = split == "val" and dataset.findings_of("train").among((Problem.ALL_ALIKE,))
    certain = {problem: ties[problem] for problem in _CERTAIN}
    alike = _tied(ties) & ~_tied(certain)
    if one_scene and alike.mean() > 0.5:
        dataset.findings_of(split).note_where(Problem.ONE_SCENE, alike, dataset.splits[split].file)
        return certain
    return ties


def _seen_images(dataset: Dataset, split: str, record: SplitRecord) -> np.ndarray:
    """[N] bool. Each of these images is noted once, under its closest tie to training."""
    index, findings = dataset.splits[split], dataset.findings_of(split)
    train = dataset.kinship("train") if "train" in dataset.splits else None
    train_rows = first_rows(record.trained["content"], train.contents if train else np.zeros(0))
    seen = np.zeros(len(index), bool)
    for problem, twins in _ties(dataset, split, record).items():

        def both(row: int, twins: np.ndarray = twins) -> str:
            file, twin = index.file(row), train_rows[twins[row]]
            return f"{file} (as {train.index.file(twin)})" if train and twin >= 0 else file

        kind = Problem.TRAINED_ON if dataset.settings.score_seen else problem
        findings.note_where(kind, (twins >= 0) & ~seen, both)
        seen |= twins >= 0
    return seen


def _nothing_left(dataset: Dataset, split: str) -> str:
    found = dataset.findings_of(split).among(LEAKS)
    causes = "; ".join(f"{each.what} ({each.count}), such as {each.examples[0]}" for each in found)
    cure = "Give other images"
    if split == "val" and not dataset.held_out and "train" in dataset.splits:
        cure += ", or none, so that some are held out from training"
    return (
        f"No {split} image is left to score, as the model has trained on each, or would: {causes}."
        f"\n{cure}. data.score_seen=true scores them anyway, to check that a model can overfit."
    )


def leave_out_seen(dataset: Dataset, only_note: bool) -> None:
    """Take out of the validation and test splits what the model has seen once it has trained."""
    scored = [split for split, index in dataset.splits.items() if split != "train" and len(index)]
    if not scored:
        return
    record = dataset.record()
    for split in scored:
        index, seen = dataset.splits[split], _seen_images(dataset, split, record)
        if dataset.settings.score_seen or not seen.any():
            continue
        if seen.all():
            dataset.unusable[split] = _nothing_left(dataset, split)
        elif not only_note:
            dataset.splits[split] = index.select_images(np.flatnonzero(~seen))
            dataset.left_out[split] = index.select_images(np.flatnonzero(seen))
