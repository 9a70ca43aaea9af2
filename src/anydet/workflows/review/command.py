"""`anydet review`: which labels are most likely wrong?"""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from anydet.base.bounds import at_least, between, positive
from anydet.base.settings import parse_settings
from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.evaluation.reliability import UNPROVEN, Reliability
from anydet.evaluation.suspects import Suspects
from anydet.hardware.launch import launch
from anydet.hardware.selection import HardwareRequest
from anydet.reports.suspects import write_suspects
from anydet.results import ReviewResult
from anydet.storage.cache import cache_root
from anydet.storage.outputs import check_output_dir, lock_folder, write_json
from anydet.workflows.crowding import with_room_for
from anydet.workflows.invocation import Invocation
from anydet.workflows.review.folds import Folds, split_into_folds
from anydet.workflows.review.recipes import from_unseen_weights, may_have_seen, recipe_of
from anydet.workflows.scoring import load_split, put_on_classes, run_engine
from anydet.workflows.stored_models import SplitJob, StoredModel, engine_for, open_model
from anydet_runtime.errors import UserError, first_line

_FOLDS = ".folds"  # in the output folder of a review whose folds have yet to finish
_MEMORISED = (
    "The model has trained on these labels, so its reliability is measured on the validation "
    "images. To find the errors that it has learnt too, folds=3 trains three more models, and asks "
    "each about the images that it has not seen."
)


@dataclass(frozen=True, kw_only=True)
class ReviewJob(SplitJob):
    """The keys of `anydet review`."""

    checkpoint: str | None = None  # a checkpoint, an export, or the folder of either
    split: Literal["train", "val", "test"] = "train"  # or val, or test
    folds: int | None = between(2, 100, None)  # train so many models, each without a part
    fold_steps: int | None = positive(None)  # by default as many as the checkpoint's run took
    trust_run: bool = False  # let the run's config.yaml name code and downloads, for the folds
    max_pictures: int = at_least(0, 200)  # of the first suspects

    def check(self) -> None:
        if not self.checkpoint:
            raise UserError(
                "review needs checkpoint=FILE, such as OUTPUT_DIR/checkpoints/best.ckpt."
            )
        if self.folds and self.split != "train":
            raise UserError(f"The model has not seen the {self.split} split. Drop folds.")
        if self.fold_steps and not self.folds:
            raise UserError("fold_steps is the length of each fold's training. Add folds=3.")

    @property
    def unfinished(self) -> Path | None:
        """The output folder, if an earlier call was interrupted there among its folds."""
        folder = Path(self.output_dir).expanduser().absolute() if self.output_dir else None
        return folder if folder and self.folds and (folder / _FOLDS).is_dir() else None


@contextmanager
def _output_folder(job: ReviewJob, invocation: Invocation) -> Iterator[Path]:
    """A new folder, or the `unfinished` one."""
    if folder := job.unfinished:
        with ExitStack() as held:
            held.callback(lock_folder(folder).release)
            yield held.enter_context(invocation.recorded_in(folder, invocation.config))
    else:
        with invocation.output_folder() as folder:
            try:
                if job.folds:
                    (folder / _FOLDS).mkdir()
                yield folder
            except UserError:
                with suppress(OSError):  # a folder without a finished fold need not stay
                    (folder / _FOLDS).rmdir()
                raise


def _ask(
    model: StoredModel, dataset: Dataset, split: str, job: ReviewJob, display: Display
) -> Suspects:
    engine, notes = engine_for(model, dataset, job)
    display.notes(notes)
    evaluator = run_engine(engine, dataset, split, display).evaluator
    return model.task.find_suspects(evaluator.index, evaluator.outputs)


def _on_unseen_images(model: StoredModel, job: ReviewJob, display: Display) -> Reliability:
    """The model's reliability on the validation images that it has not trained on."""
    data, task = replace(model.data, score_seen=False), model.task
    try:
        unseen = load_split(data, task, "val", model.earlier)
        return _ask(model, unseen, "val", job, display).reliability
    except UserError as error:
        display.notes([f"{first_line(error)}."])
        return UNPROVEN


def _summarise(display: Display, suspects: Suspects, labels: int, folder: Path) -> None:
    likely = Counter(each.kind for each in suspects if each.likely)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in likely.most_common())
    agreement = suspects.reliability.agreement
    display.fields(
        {
            "Agreement": "unknown" if agreement is None else f"{agreement:.0%} of unseen labels",
            "Suspects": f"{len(suspects):,}, beside {labels:,} labels",
            "Likely": kinds or "none",
            "Outputs": f"{folder}; start with suspects.jpg" if suspects else folder,
        }
    )
    if weakness := suspects.reliability.weakness:
        display.say(
            f"\nThe model is too weak to call a label wrong: {weakness}. Its suspects may well be "
            "its own mistakes. Train for longer, or on more images."
        )


def review(invocation: Invocation) -> ReviewResult:
    """Rank the labels of a split by how strongly a model disagrees with them."""
    job, display = parse_settings(ReviewJob, invocation.config), invocation.display
    model = open_model(job.checkpoint or "", job)
    own = model.engine.description
    recipe = recipe_of(model.path, model.data, job.trust_run) if job.folds else None
    if not job.unfinished:
        check_output_dir(job.output_dir, model.data.places)
    dataset = load_split(model.data, model.task, job.split, model.earlier)

    with _output_folder(job, invocation) as folder:
        images, folds = f"{len(dataset.splits[job.split]):,} {job.split}", None
        display.fields({"Model": model.name, "Device": model.engine.device, "Images": images})
        display.notes([*invocation.notes, *dataset.notes(), *model.task.review_notes])
        if recipe and job.folds:
            put_on_classes(dataset, model.task, own.classes, own.max_detections)
            recipe, notes = from_unseen_weights(recipe, model.path, dataset, job.fold_steps)
            recipe = replace(recipe, model=with_room_for(dataset, recipe.model, ()))
            display.notes(notes)
            # Without output_dir, the same command gets another folder.
            store = folder / _FOLDS if job.output_dir else cache_root() / "folds"
            parts = split_into_folds(dataset, job.folds)
            folds = Folds(recipe, dataset, parts, job.trust_run, store)
            request = HardwareRequest(
                job.accelerator, job.precision, owns_process=invocation.owns_process
            )
            outputs = launch(partial(folds.predict, display=display), request)
            suspects = model.task.find_suspects(dataset.splits[job.split], outputs)
        else:
            suspects = _ask(model, dataset, job.split, job, display)
        index = dataset.splits[job.split]
        if job.split == "train" and not folds and may_have_seen(model.earlier, dataset):
            display.notes([_MEMORISED])
            suspects = suspects.judged_by(_on_unseen_images(model, job, display), index)
        write_suspects(folder, index, suspects, dataset.kinship(job.split).paths, job.max_pictures)
        metrics = {
            "labels": len(index.labels),
            "suspects": len(suspects),
            "likely": sum(each.likely for each in suspects),
            "agreement": suspects.reliability.agreement,
        }
        write_json(folder / "metrics.json", metrics)
        if folds:
            folds.forget()
            shutil.rmtree(folder / _FOLDS)
        _summarise(display, suspects, len(index.labels), folder)
    return ReviewResult(metrics=metrics, output_dir=folder)
