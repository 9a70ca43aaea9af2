"""`anydet label make=masks`: a mask for each box of a dataset."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from anydet.base.extras import require
from anydet.config.data import settle_data
from anydet.console.display import Display, describe_classes
from anydet.datasets.class_mapping import with_ids_of
from anydet.datasets.dataset import Dataset, survey_dataset
from anydet.datasets.findings import Problem
from anydet.datasets.formats.coco_writing import ALL_ALIKE
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.kinship import first_rows
from anydet.deploy.prelabels.label_files import write_yolo_project
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware
from anydet.models.detr_family import library
from anydet.reports.files import write_csv
from anydet.results import LabelResult
from anydet.storage.cache import short_hash
from anydet.storage.outputs import check_output_dir, lock_folder, write_json
from anydet.workflows.invocation import Invocation
from anydet.workflows.label.mask_reports import NewMask, ranked_masks, write_pictures, write_table
from anydet.workflows.label.mask_store import MaskStore
from anydet.workflows.label.masked_dataset import write_coco_split, write_for_tool
from anydet.workflows.label.masker import Masker
from anydet.workflows.label.settings import LabelJob
from anydet_runtime.errors import UserError
from anydet_runtime.structures import LabelMap

Stores = dict[str, MaskStore]


def _load(data: DataSettings) -> Dataset:
    """Every split, as a training would have them."""
    dataset = survey_dataset(data, None)
    unchecked = [
        reason
        for split, reason in dataset.unusable.items()
        if dataset.findings_of(split).among((Problem.UNCHECKED_PRELABELS,))
    ]
    if reasons := dataset.stops + unchecked:
        raise UserError("\n".join(reasons))
    if not any(index.has_boxes and len(index.labels) for index in dataset.splits.values()):
        raise UserError(f"make=masks needs boxes, and these {dataset.format} labels have none.")
    _leave_out_trained_groups(dataset)
    return dataset


def _leave_out_trained_groups(dataset: Dataset) -> None:
    """A training finds other leaks again, but the copies have lost the folders that name groups."""
    if dataset.settings.score_seen or "train" not in dataset.splits:
        return
    trained, why = dataset.kinship("train").groups, Problem.LEAKED_GROUP.value[0]
    for split in dataset.splits.keys() - {"train"}:
        index = dataset.splits[split]
        tied = first_rows(dataset.kinship(split).groups, trained) >= 0
        if split == "val" and split in dataset.unusable and tied.all():
            raise UserError(dataset.unusable[split])
        files = map(index.file, np.flatnonzero(tied).tolist())
        dataset.findings_of(split).lost += ([file, why] for file in files)
        dataset.splits[split] = index.select_images(np.flatnonzero(~tied))


def _on_shared_classes(dataset: Dataset) -> dict[str, Index]:
    """The splits that have images, all with the classes of all, and the first one's ids."""
    first, *others = (index.classes for index in dataset.splits.values())
    classes = with_ids_of(reduce(LabelMap.extended, others, first), first)
    return {split: x.relabelled(classes) for split, x in dataset.splits.items() if len(x)}


def _open_masker(weights: str, hardware: Hardware) -> Masker:
    place = weights if weights.startswith(library.HUB) else str(Path(weights).expanduser())
    if not (kind := library.read_config(place)["model_type"]).startswith("sam2"):
        raise UserError(f"weights={weights} is a {kind}. Give a SAM 2, such as {LabelJob.weights}.")
    return Masker(library.weights_file(place).parent, hardware)


@contextmanager
def _continued(invocation: Invocation, folder: Path) -> Iterator[Path]:
    lock = lock_folder(folder)
    try:
        with invocation.recorded_in(folder, invocation.config):
            yield folder
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _unfinished_run(output_dir: str | None, store_name: str) -> Path | None:
    """The folder in which this command was stopped, if it was."""
    folders = [Path(output_dir).expanduser()] if output_dir else Path("outputs").glob("*_label*")
    return next((x.absolute() for x in folders if (x / store_name).is_dir()), None)


def _draw(stores: Stores, weights: str, hardware: Hardware, display: Display) -> None:
    waiting = {split: store.waiting() for split, store in stores.items()}
    if not (count := sum(map(len, waiting.values()))):
        return
    masker, total = _open_masker(weights, hardware), sum(len(x.index) for x in stores.values())
    images = chain.from_iterable(
        stores[split].fill(masker, rows) for split, rows in waiting.items()
    )
    try:
        with display.meter("images", total, total - count) as meter:
            for done, _ in enumerate(images, total - count + 1):
                meter.update(done)
    except KeyboardInterrupt:
        display.say("The masks so far are kept. Run the same command to continue.")
        raise


def _write_labels(folder: Path, dataset: Dataset, stores: Stores, weights: str) -> None:
    name = weights.removeprefix(library.HUB) if weights.startswith(library.HUB) else "SAM 2"
    info: dict[str, Any] = {"description": f"The marked masks are model-labelled, by {name}."}
    if dataset.findings_of("train").among((Problem.ALL_ALIKE,)):
        info[ALL_ALIKE] = True  # or else the held-out images would be left out, as leaks
    for split, store in stores.items():
        write_coco_split(folder, split, store, info)
        info.pop(ALL_ALIKE, None)


def _write_for_tool(folder: Path, tool: str, stores: Stores, ranked: list[NewMask]) -> None:
    """A folder for each split. The images with the least certain masks come first."""
    for split, store in stores.items():
        doubtful = (mask.row for mask in ranked if mask.split == split)
        rows = dict.fromkeys(chain(doubtful, range(len(store.index))))
        write_for_tool(folder / split, tool, store, [x for x in rows if x not in store.unreadable])
        (folder / split / "data.yaml").unlink(missing_ok=True)  # one is for all splits
    if tool == "yolo":
        classes = replace(next(iter(stores.values())).index.classes, skeleton=None)
        write_yolo_project(folder, {split: f"{split}/images" for split in stores}, classes)


def _skipped(dataset: Dataset, stores: Stores, ranked: list[NewMask]) -> Iterator[list[str]]:
    for split in dataset.splits:
        yield from ([split, *lost] for lost in dataset.findings_of(split).lost)
    for split, store in stores.items():
        yield from ([split, store.index.file(row), why] for row, why in store.unreadable.items())
    for mask in ranked:
        if not mask.is_drawn:
            what = stores[mask.split].index.describe(mask.item)
            yield [mask.split, what, "its mask is empty, so it keeps only its box"]


def _training_command(labels: Path, given: DataSettings) -> str:
    """The copies keep their pixels, crowds and given boxes, so the keys about those apply."""
    keys = {"pixel_range": given.pixel_range, "bands": given.bands}
    own = [f"data.{k}=[{','.join(map(str, v))}]" for k, v in keys.items() if isinstance(v, tuple)]
    own += ["data.repair_boxes=false"] * (not given.repair_boxes)
    own += ["data.crowd_as_objects=false"] * (given.crowd_as_objects is False)
    own += ["data.score_seen=true"] * given.score_seen
    return shlex.join(["anydet", "train", "experiment=auto", f"data.root={labels}", *own])


def make(job: LabelJob, invocation: Invocation) -> LabelResult:
    """Write a copy of a dataset in which every box has a mask."""
    display, data = invocation.display, settle_data(job.data, None)
    if not job.has_data:
        raise UserError("make=masks needs data.root=FOLDER, a dataset with boxes.")
    require("transformers", "make=masks", "transformers")
    if "data.max_dropped" not in invocation.given:  # what is dropped is listed
        data = replace(data, max_dropped=1.0)
    store_name = f".unfinished-{short_hash(data.root, data.train, data.val, data.test)}"
    if not (earlier := _unfinished_run(job.output_dir, store_name)):
        check_output_dir(job.output_dir, data.places)
    hardware = select_hardware(
        HardwareRequest(job.accelerator, job.precision, owns_process=invocation.owns_process)
    )
    dataset = _load(data)
    splits = _on_shared_classes(dataset)

    with _continued(invocation, earlier) if earlier else invocation.output_folder() as folder:
        (store := folder / store_name / short_hash(job.weights)).mkdir(parents=True, exist_ok=True)
        stores = {split: MaskStore(store, index) for split, index in splits.items()}
        sizes = {s: f"{len(x):,} images, {len(x.labels):,} objects" for s, x in splits.items()}
        device = f"{hardware.describe()}, {hardware.precision}"
        names = describe_classes(dataset.class_names)
        display.fields({"Model": job.weights, "Device": device, "Classes": names, **sizes})
        display.notes([*invocation.notes, *hardware.notices, *dataset.notes()])
        if job.labels_as and any(index.classes.skeleton for index in splits.values()):
            display.notes([f"The keypoints stay in labels/, and {job.labels_as}/ will have none."])
        _draw(stores, job.weights, hardware, display)

        ranked = ranked_masks(stores)
        skipped = list(_skipped(dataset, stores, ranked))
        write_csv(folder / "skipped.csv", ("split", "what", "why"), skipped)
        made = sum(mask.is_drawn for mask in ranked)
        kept = sum(int(index.has_mask.sum()) for index in splits.values())
        metrics = {"masks_made": made, "masks_kept": kept, "skipped": len(skipped)}
        # Before any copy: by this file, a dataset around the folder knows it for no part of itself.
        write_json(folder / "metrics.json", metrics)
        for name in filter(None, ("labels", "pictures", job.labels_as)):  # of the stopped run
            shutil.rmtree(folder / name, ignore_errors=True)
        _write_labels(folder / "labels", dataset, stores, job.weights)
        if job.labels_as:
            _write_for_tool(folder / job.labels_as, job.labels_as, stores, ranked)
        write_table(folder / "masks.csv", stores, ranked)
        write_pictures(folder / "pictures", stores, ranked[: job.max_pictures])
        shutil.rmtree(folder / store_name, ignore_errors=True)

        lines = {"Masks": f"{made:,} made, which are model-labelled; {kept:,} kept"}
        if skipped:
            lines["Skipped"] = f"{len(skipped):,}, such as {skipped[0][1]}; see skipped.csv"
        train = _training_command(folder / "labels", data)
        display.fields({**lines, "Outputs": folder, "To train": train})
    return LabelResult(metrics=metrics, output_dir=folder, dataset=folder / "labels")
