"""Reading a results file: a detector's COCO results, or a classifier's predictions.json."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from anydet.datasets.formats.coco import id_key
from anydet.datasets.formats.parsing.text_files import located_errors, read_json
from anydet.datasets.index import Index
from anydet.evaluation.coco_scores import IouType
from anydet.evaluation.result_names import ClassFinder, ImageFinder
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.outputs.coco_results import Result


@dataclass(frozen=True)
class ResultsFile:
    """A file's entries, and the labels that they are scored on."""

    path: Path
    split: str
    index: Index
    images: ImageFinder  # which has the entries
    classes: ClassFinder


def _with_listed_names(content: dict[str, Any]) -> Any:
    """The annotations of a whole COCO file, with the names from its lists of images and classes."""
    files, names = (
        {id_key(each["id"]): each.get(field) for each in content.get(section) or ()}
        for section, field in (("images", "file_name"), ("categories", "name"))
    )
    return [
        {
            "file_name": files.get(id_key(each.get("image_id", ""))),
            "category_name": names.get(id_key(each.get("category_id", ""))),
            **each,
        }
        for each in content["annotations"]
    ]


def read_entries(path: Path) -> list[Result]:
    """The entries of a results file, as it has them."""
    content = read_json(path)
    if isinstance(content, dict) and isinstance(content.get("annotations"), list):
        with located_errors(path):
            content = _with_listed_names(content)
    if not isinstance(content, list) or not all(isinstance(each, dict) for each in content):
        raise UserError(f"{path} is not a COCO results file, which is a list of detections.")
    return content


def read_results(file: ResultsFile, kinds: Sequence[IouType]) -> list[Result]:
    """A detector's results in our own ids, each with what it has of `kinds`."""
    index, results = file.index, []
    labels = {name: label for label, name in enumerate(index.classes.names)}
    with located_errors(file.path) as place:
        for number, entry in enumerate(file.images.entries, 1):
            place.now = f"detection {number}"
            row = file.images.row(entry)
            if row is None or (label := labels.get(file.classes.name(entry) or "")) is None:
                continue
            result: Result = {"image_id": row + 1, "category_id": label + 1}
            result["score"] = float(entry["score"])
            for kind in kinds:
                if entry.get(kind.key):
                    result[kind.key] = kind.read(entry[kind.key], index, index.size(row))
                    if "bbox" not in result:
                        result["bbox"] = kind.box(result[kind.key])
            if not isfinite(sum(result["bbox"]) + result["score"]):
                raise ValueError("its box or its score is not a finite number")
            results.append(result)
    return results


def read_answers(file: ResultsFile) -> dict[int, Counter[str]]:
    """A classifier's probabilities for each row, by class. Merged classes have their sum."""
    index, answers = file.index, dict[int, Counter[str]]()
    with located_errors(file.path) as place:
        for number, entry in enumerate(file.images.entries, 1):
            place.now = f"answer {number}"
            if (row := file.images.row(entry)) is not None:
                answers[row] = Counter()
                for each in entry["top"]:
                    answers[row].update({file.classes.of_name(each["name"]): float(each["score"])})
    if lacking := [index.file(row) for row in range(len(index)) if not answers.get(row)]:
        raise UserError(
            f"{file.path} has no answer for {len(lacking):,} of the {len(index):,} {file.split} "
            f"images, such as {first_few(lacking)}. Predict on all of them."
        )
    return answers
