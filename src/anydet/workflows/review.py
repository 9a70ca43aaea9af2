"""`anydet review`: which labels are most likely wrong?"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal

from anydet.bounds import at_least, between, positive
from anydet.errors import UserError
from anydet.hardware.distributed.launch import launch
from anydet.hardware.selection import HardwareRequest
from anydet.reports.suspects import write_suspects
from anydet.results import Result
from anydet.settings import parse_settings
from anydet.storage.outputs import check_output_dir, write_json
from anydet.workflows.folds import predict_out_of_fold, recipe_of
from anydet.workflows.invocation import Invocation
from anydet.workflows.scoring import load_split, put_on_classes, run_engine
from anydet.workflows.stored_models import SplitJob, open_model

_LIKELY = 0.5  # a suspect's score
_MEMORISED = (
    "The model has trained on these labels, and may have learnt their errors. folds=3 trains three "
    "more models, and asks each about the images that it has not seen."
)


@dataclass(frozen=True, kw_only=True)
class ReviewJob(SplitJob):
    """The keys of `anydet review`."""

    checkpoint: str | None = None  # a checkpoint, an export, or the folder of either
    split: Literal["train", "val", "test"] = "train"  # or val, or test
    folds: int | None = between(2, 100, None)  # train so many models, each without a part
    fold_steps: int | None = positive(None)  # by default as many as the checkpoint's run took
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


def review(invocation: Invocation) -> Result:
    """Rank the labels of a split by how strongly a model disagrees with them."""
    job, display = parse_settings(ReviewJob, invocation.config), invocation.display
    model = open_model(job.checkpoint or "", job)
    own, recipe = (
        model.engine.description,
        recipe_of(model.path, job.fold_steps) if job.folds else None,
    )
    check_output_dir(job.output_dir, model.data.places)
    dataset = load_split(model.data, own.task, job.split, model.earlier)

    with invocation.output_folder() as folder:
        images = f"{len(dataset.splits[job.split]):,} {job.split}"
        display.fields({"Model": model.path, "Device": model.engine.device, "Images": images})
        display.notes([*invocation.notes, *dataset.notes()])
        if recipe and job.folds:
            put_on_classes(dataset, own.task, own.classes, own.max_detections)
            work = partial(predict_out_of_fold, recipe, dataset, job.folds, display=display)
            request = HardwareRequest(
                job.accelerator, job.precision, owns_process=invocation.owns_process
            )
            outputs = launch(work, request)
        else:
            display.notes([_MEMORISED] if job.split == "train" else [])
            outputs = run_engine(model.engine, dataset, job.split, display).evaluator.outputs
        index = dataset.splits[job.split]
        suspects = own.task.find_suspects(index, outputs)
        write_suspects(folder, index, suspects, dataset.kinship(job.split).paths, job.max_pictures)
        likely = Counter(each.kind for each in suspects if each.score >= _LIKELY)
        metrics = {"labels": len(index.labels), "suspects": len(suspects), "likely": likely.total()}
        write_json(folder / "metrics.json", metrics)
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in likely.most_common()) or "none"
        display.fields(
            {
                "Suspects": f"{len(suspects):,}, beside {len(index.labels):,} labels",
                "Likely": f"{kinds}, with a score from {_LIKELY}",
                "Outputs": f"{folder}; start with suspects.jpg" if suspects else folder,
            }
        )
    return Result(metrics=metrics, output_dir=folder)
