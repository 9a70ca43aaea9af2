"""Checking images against what their labels say of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from anydet.datasets.audit.measuring import measure_images
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import SHAPE_TOLERANCE, Index
from anydet_runtime.inputs.bands import default_bands
from anydet_runtime.inputs.photos import NOT_FOUND


def _note_bands(index: Index, counts: np.ndarray, usable: np.ndarray, findings: Findings) -> None:
    def choice(row: int) -> str:
        bands = ",".join(map(str, index.bands or default_bands(counts[row])))
        return f"{index.file(row)}, which has {counts[row]}; data.bands=[{bands}]"

    is_chosen = counts > 0 if index.bands else ~np.isin(counts, (0, 1, 3))
    findings.note_where(Problem.BANDS, usable & is_chosen, choice)
    if index.bands:
        findings.note_where(Problem.NO_BANDS, usable & ~is_chosen, index.file)


def _same_shape(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = first[:, 0] / first[:, 1] * second[:, 1] / second[:, 0]
        return abs(np.log(ratios)) < SHAPE_TOLERANCE


def _labels_fit(index: Index, sizes: np.ndarray) -> np.ndarray:
    """[N] bool: no box passes the right or the bottom edge."""
    with np.errstate(invalid="ignore", over="ignore"):
        ends = index.boxes[:, :2] + index.boxes[:, 2:]
    outside = (ends > sizes[index.image_of_object, ::-1] + 2).any(1)
    return np.bincount(index.image_of_object[outside], minlength=len(index)) == 0


def audit_images(index: Index, memory: Path | None, exif: str, findings: Findings) -> Index:
    """Drop the unusable images, fill in sizes, and pick the orientation that the labels fit.

    `memory` is as for `measure_images`.
    """
    measures, faults = measure_images(index, memory)
    for row, fault in sorted(faults.items()):
        problem = Problem.MISSING_IMAGE if fault == NOT_FOUND else Problem.CORRUPT_IMAGE
        findings.note(problem, f"{index.file(row)} ({fault})")
    stored, orientations = measures["size"], measures["orientation"]
    readable, recorded = stored[:, 0] > 0, index.sizes[:, 0] > 0
    turned = np.where(orientations[:, None] >= 5, stored[:, ::-1], stored)
    fits_turned, fits_stored = (
        np.where(recorded, _same_shape(frame, index.sizes), _labels_fit(index, frame))
        for frame in (turned, stored)
    )
    has_turn = readable & (orientations > 1)
    upright = fits_turned | ~fits_stored if exif == "auto" else np.full(len(index), exif == "apply")
    upright |= ~has_turn
    actual = np.where(upright[:, None], turned, stored)
    sizes = np.where(recorded[:, None], index.sizes, actual)

    def both_sizes(row: int) -> str:
        (height, width), (said_height, said_width) = actual[row], sizes[row]
        return f"{index.file(row)} ({width} x {height}, labelled as {said_width} x {said_height})"

    usable = readable & _same_shape(actual, sizes)
    findings.note_where(Problem.WRONG_SIZE, readable & ~usable, both_sizes)
    findings.note_where(Problem.RESIZED_IMAGE, usable & (actual != sizes).any(1), both_sizes)
    findings.note_where(Problem.FURTHER_PAGES, usable & measures["has_pages"], index.file)
    _note_bands(index, measures["bands"], usable, findings)
    findings.note_where(Problem.EXIF_IGNORED, usable & ~upright, index.file)
    if exif == "auto" and index.has_boxes:
        unsure = usable & has_turn & (fits_turned == fits_stored)
        findings.note_where(Problem.EXIF_ASSUMED, unsure, index.file)
    index = replace(index, sizes=sizes, upright=upright, digests=measures["digest"].copy())
    thumbnails, value_ranges = measures["thumbnail"].copy(), measures["range"].copy()
    index = replace(index, thumbnails=thumbnails, value_ranges=value_ranges)
    if not usable.all():
        findings.dropped_files += map(index.file, np.flatnonzero(~usable).tolist())
        index = index.select_images(np.flatnonzero(usable))
    _, firsts, groups = np.unique(index.digests, return_index=True, return_inverse=True)
    findings.note_where(
        Problem.DUPLICATE_IMAGE,
        firsts[groups] != np.arange(len(index)),
        lambda row: f"{index.file(row)} (as {index.file(firsts[groups[row]])})",
    )
    return index
