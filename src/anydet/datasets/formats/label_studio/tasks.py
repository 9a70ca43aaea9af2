"""Label Studio's own exports, JSON and JSON-MIN, as one list of tasks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from anydet.datasets.findings import Problem
from anydet.datasets.formats import Reading
from anydet.datasets.formats.parsing.sniffing import with_damaged, written_starts
from anydet.datasets.formats.parsing.text_files import Route, located_errors, read_json
from anydet.datasets.tree import Source, Tree, is_image_name
from anydet_runtime.errors import UserError

# What a region's value has, whatever tag drew it.
SHAPE_KEYS = frozenset(("x", "points", "rle", "imageDataURL", "sequence", "vertices"))

_FULL = re.compile(r'"(result|drafts)"\s*:\s*\[')
_FULL_TOO = re.compile(
    r'"(from_name|original_width|was_cancelled|file_upload|completed_by|model_version)"\s*:'
)
_MINIMAL = re.compile(
    r'"annotation_id"\s*:|"(rectangle|polygon|ellipse|brush)labels"\s*:|"format"\s*:\s*"rle"'
)
_PLACEMENT = SHAPE_KEYS | {"y", "width"}
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}

Result = dict[str, Any]


class Task(NamedTuple):
    """An image, and the results of its annotation. They are None if nobody has submitted one."""

    path: Path
    id: int | str
    image: str
    results: list[Result] | None
    annotations: int
    route: Route  # to it in its file
    predicted: bool = False  # the results are those that `predict` wrote for import


def _fits(start: str) -> bool:
    if _FULL.search(start) and _FULL_TOO.search(start):
        return True
    return start.startswith("[") and bool(_MINIMAL.search(start))


def _image_of(data: dict[str, Any]) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    named = [texts[key] for key in ("image", "img", "image_url", "url", "ocr") if key in texts]
    images = named[:1] or [
        t for t in texts.values() if is_image_name(t) or is_image_name(t.partition("?")[0])
    ]
    if len(images) != 1:
        raise ValueError(f"it has {len(images)} images, and only tasks with one are read")
    return images[0]


def _our_predictions(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of a file that `predict` wrote for import. An export's predictions are never read."""
    return [each for each in task.get("predictions") or () if each.get("model_version") == "anydet"]


def _full_task(path: Path, route: Route, task_id: int | str, task: dict[str, Any]) -> Task:
    annotations = task.get("annotations") or task.get("completions") or ()
    predicted = [] if annotations or "annotations" in task else _our_predictions(task)
    annotations = annotations or predicted
    done = [a for a in annotations if not (a.get("was_cancelled") or a.get("skipped"))]

    def rank(annotation: dict[str, Any]) -> tuple[bool, str]:
        when = annotation.get("updated_at") or annotation.get("created_at") or ""
        return bool(annotation.get("ground_truth")), str(when)

    results = list(max(reversed(done), key=rank)["result"] or ()) if done else None
    return Task(path, task_id, _image_of(task["data"]), results, len(done), route, bool(predicted))


def _minimal_task(
    path: Path, route: Route, task_id: int | str, records: list[dict[str, Any]]
) -> Task:
    """JSON-MIN has a record per annotation, with the task's data and the results side by side."""
    record = max(reversed(records), key=lambda record: str(record.get("updated_at") or ""))
    results: list[Result] = []
    for key, value in record.items():
        if isinstance(value, list):
            # One region's shape and its labels come apart here, and have only the shape in common.
            for item in (item for item in value if isinstance(item, dict)):
                shape = repr([item[name] for name in sorted(item) if name in _PLACEMENT])
                results.append({**item, "id": shape, "from_name": key, "value": item})
        elif isinstance(value, dict):
            results.append({"from_name": key, "value": value})
        elif key not in _BOOKKEEPING and re.match("choice|label|class|categor", key) and value:
            results.append({"from_name": key, "value": {"choices": [value]}})
    submitted = results or record.get("annotation_id") not in (None, "")
    image = _image_of(record)
    return Task(path, task_id, image, results if submitted else None, len(records), route)


def _tasks(path: Path) -> list[Task]:
    content, tasks, minimal = read_json(path), [], defaultdict(list)
    routes = {}
    with located_errors(path) as place:
        for number, item in enumerate(content if isinstance(content, list) else [content], 1):
            place.now = f"task number {number}"
            place.route = route = (number - 1,) if isinstance(content, list) else ()
            if isinstance(item.get("task"), dict):  # a cloud storage gets a file per annotation
                item = {**item["task"], "annotations": [item]}
            task_id = given if isinstance(given := item.get("id", number), int) else str(given)
            if isinstance(item.get("data"), dict):
                tasks.append(_full_task(path, route, task_id, item))
            else:
                minimal[task_id].append(item)
                routes[task_id] = route
        for task_id, records in minimal.items():
            place.now, place.route = f"task {task_id}", routes[task_id]
            tasks.append(_minimal_task(path, place.route, task_id, records))
    return tasks


def _has_only_choices(source: Source) -> bool:
    with suppress(UserError, AttributeError, TypeError):  # reading it gives the error
        tasks = (task for path in source.paths[:50] for task in _tasks(path))
        keys = {key for task in tasks for r in task.results or () for key in r.get("value", ())}
        return "choices" in keys and SHAPE_KEYS.isdisjoint(keys)
    return False


def exports(tree: Tree, of_choices: bool) -> list[Source]:
    """The exports that have regions, or else those that only classify whole images."""
    sources, per_task = [], []
    for folder, names in tree.by_folder(".json").items():
        starts = {name: "".join(written_starts(folder, [name])) for name in names[:20]}
        fitting = [name for name, start in starts.items() if _fits(start)]
        if len(fitting) > 1 and all(starts[name].startswith("{") for name in fitting):
            per_task += [folder / name for name in names]
        else:
            sources += [tree.source(folder / name) for name in fitting]
    sources += tree.sources(per_task)
    return with_damaged(tree, [s for s in sources if _has_only_choices(s) == of_choices], ".json")


def annotated_tasks(source: Source, reading: Reading) -> Iterator[tuple[Task, str]]:
    """Each task that has been annotated, with its image's file."""
    tasks = [task for path in source.paths for task in _tasks(path)]
    findings = reading.builder.findings
    if tasks and all(task.results is None for task in tasks):
        raise UserError(
            f"No task in {source.path} has an annotation. Predictions and drafts are not read: "
            "submit them in Label Studio, and export again."
        )
    for task, file in zip(tasks, reading.images.find([t.image for t in tasks]), strict=True):
        if task.results is None:
            findings.note(Problem.UNLABELLED_IMAGE, file)
            continue
        if task.annotations > 1:
            findings.note(Problem.SEVERAL_ANNOTATIONS, f"{file} (task {task.id})")
        if task.predicted:
            findings.model_labelled.append(file)
        yield task, file
