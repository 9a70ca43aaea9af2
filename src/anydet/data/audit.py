"""Checks that run before the first step, so that no data problem surfaces hours later."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from anydet.data.findings import Findings, Problem
from anydet.data.images import DECODE_ERRORS, check_pixels, orientation, why_unreadable
from anydet.data.index import Index
from anydet.errors import UserError, first_few


def note_where(
    findings: Findings, problem: Problem, affected: np.ndarray, name: Callable[[int], str]
) -> None:
    """Record the cases where `affected` is true; `name` describes one by its position."""
    positions = np.flatnonzero(affected)
    findings.note(problem, *map(name, positions[:5].tolist()), count=len(positions))


def _measure(index: Index, row: int) -> tuple[int, int, int] | str:
    """Decode an image. Return its stored height, width and orientation, or what is wrong."""
    try:
        with index.open_image(index, row) as image:
            check_pixels(image)
            measures = image.height, image.width, orientation(image)
            image.draft(None, (1, 1))  # an eighth of the size still reads every byte
            image.load()
            return measures
    except DECODE_ERRORS as error:
        return f"{index.file(row)} ({why_unreadable(error)})"


def audit_images(index: Index, findings: Findings) -> Index:
    """Decode every image, fill in unknown sizes, and pick the orientation that the labels fit."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        results = list(pool.map(lambda row: _measure(index, row), range(len(index))))
    if bad := [result for result in results if isinstance(result, str)]:
        raise UserError(
            f"{len(bad)} of {len(index)} {findings.split} images cannot be read: {first_few(bad)}."
            f"\nRestore them, remove them and their labels, or set data.{findings.split}.images."
        )
    measured = np.array(results, np.int64).reshape(-1, 3)
    stored = measured[:, :2]
    turned = np.where(measured[:, 2:] >= 5, stored[:, ::-1], stored)
    sizes = np.where(index.sizes > 0, index.sizes, turned)

    def same_shape(actual: np.ndarray) -> np.ndarray:
        return abs(np.log(actual[:, 0] * sizes[:, 1] / (actual[:, 1] * sizes[:, 0]))) < 0.02

    upright = same_shape(turned) | ~same_shape(stored)
    actual = np.where(upright[:, None], turned, stored)

    def both_sizes(row: int) -> str:
        (height, width), (said_height, said_width) = actual[row], sizes[row]
        return f"{index.file(row)} ({width} x {height}, labelled as {said_width} x {said_height})"

    if len(wrong := np.flatnonzero(~same_shape(actual))):
        raise UserError(
            f"{len(wrong)} {findings.split} images do not have the shape that their labels "
            f"record: {first_few([both_sizes(row) for row in wrong.tolist()])}.\n"
            "Use the images that were labelled, or correct the recorded sizes."
        )
    note_where(findings, Problem.EXIF_IGNORED, ~upright, index.file)
    note_where(findings, Problem.RESIZED_IMAGE, (actual != sizes).any(1), both_sizes)
    return replace(index, sizes=sizes, upright=upright)


def _check_vertices(index: Index) -> None:
    values = index.vertices.values
    if len(values) and not max(-values.min(), values.max()) < 1e6:  # false for NaN too
        position = np.flatnonzero(~(abs(values) < 1e6))[0]
        row = np.searchsorted(index.vertices.offsets, position, side="right") - 1
        for item in np.flatnonzero(index.shape_rows == row).tolist():
            raise UserError(
                f"{index.describe(item)} has a polygon coordinate of {values[position]}. "
                "Correct it, or remove the annotation."
            )


def audit_objects(index: Index, findings: Findings) -> Index:
    """Drop the boxes that cover nothing, and note the rest of what is odd."""
    if not index.has_boxes:
        return index
    _check_vertices(index)
    limits = index.sizes[index.image_of_object, ::-1].astype(float)
    limits[limits == 0] = np.inf  # scoring a results file needs no sizes
    start, sides = index.boxes[:, :2], index.boxes[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):
        visible = np.minimum(start + sides, limits) - np.maximum(start, 0)
        usable = (visible > 0).all(1) & np.isfinite(index.boxes).all(1)
        leaving = usable & ((start < -1) | (start + sides > limits + 1)).any(1)
    note_where(findings, Problem.EMPTY_BOX, ~usable, index.describe)
    note_where(findings, Problem.BOX_LEAVES_IMAGE, leaving, index.describe)
    if leaving.sum() > 0.1 * len(leaving) and ((sides >= start) & (sides <= limits + 1)).all():
        note_where(findings, Problem.CORNER_BOXES, leaving, index.describe)
    if (index.boxes <= 1).all():
        note_where(findings, Problem.NORMALISED_BOXES, usable, index.describe)
    index = index.select_objects(usable)
    note_where(findings, Problem.EMPTY_IMAGE, np.diff(index.object_offsets) == 0, index.file)
    return index
