"""The tasks, a module each. A new one is registered in `_TASKS`."""

from anydet.datasets.index import Index
from anydet.tasks.base import Task
from anydet.tasks.boxes import BOXES
from anydet.tasks.classes import CLASSES
from anydet.tasks.keypoints import KEYPOINTS
from anydet.tasks.masks import MASKS
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.coco_results import Result

__all__ = [
    "BOXES",
    "CLASSES",
    "KEYPOINTS",
    "MASKS",
    "Task",
    "task_for_labels",
    "task_for_results",
    "task_named",
]

# Where several fit, the last wins.
_TASKS = {task.name: task for task in (BOXES, MASKS, KEYPOINTS, CLASSES)}


def task_named(name: str) -> Task:
    """The task that a model or an export names."""
    if name not in _TASKS:
        raise UserError(f"The task {name} is unknown. A model's task is {', '.join(_TASKS)}.")
    return _TASKS[name]


def task_for_labels(index: Index) -> Task:
    """The task that makes most of these labels."""
    return next(task for task in reversed(_TASKS.values()) if task.is_labelled(index))


def task_for_results(entries: list[Result]) -> Task:
    """The task of the model that has written the entries of a results file."""
    return next(task for task in reversed(_TASKS.values()) if task.has_written(entries))
