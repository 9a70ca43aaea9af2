"""Pose estimation: a box, a class and named points for each object."""

from pathlib import Path

import numpy as np

from anydet.batches.transforms.fields import Field
from anydet.batches.transforms.keypoints import BoxKeypoints
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import Index
from anydet.datasets.keypoints.declared import numbered
from anydet.evaluation.coco_scores import BBOX, IouType, Scores
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.keypoint_scores import OKS, KeypointEvaluator
from anydet.evaluation.mask_scores import SEGM
from anydet.evaluation.results_file import ResultsFile
from anydet.reports.keypoints import write_point_errors
from anydet.tasks.boxes import Boxes
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.structures import LabelMap


class Keypoints(Boxes):
    """Detection, with the same named points for each object of a class."""

    name = "keypoints"
    optional_fields = ("keypoints",)
    iou_types = (BBOX, OKS)
    evaluator_class = KeypointEvaluator
    result_types = Boxes.result_types | {"keypoints": [float]}
    default_model_problem = Problem.ONLY_KEYPOINTS
    review_notes = ("review checks boxes and classes, and not keypoints.",)

    def fields(self, index: Index) -> tuple[Field, ...]:
        return (BoxKeypoints(index),) if index.classes.skeleton else ()

    def check_trainable(self, train: Index) -> None:
        if not train.has_keypoints[~train.crowd].any():
            raise UserError(
                "This model needs keypoints, and the training labels have none. Use "
                "experiment=auto, which chooses a model for them, or export the labels with their "
                "points."
            )

    def check_scorable(self, index: Index, split: str, classes: LabelMap) -> None:
        if not index.has_keypoints[~index.crowd].any():
            raise UserError(
                f"This model is scored by its keypoints, and the {split} labels have none. Give "
                f"labels with points, as data.root or data.{split}.annotations."
            )
        labelled = index.classes.point_names
        predicted = classes.point_names or labelled
        unknown = [name for name in labelled if name not in predicted]
        # Some named points may be missing. Numbers mean nothing unless there are as many.
        if unknown or (labelled == numbered(len(labelled)) and len(labelled) < len(predicted)):
            raise UserError(
                f"The {split} labels have {len(labelled)} keypoints, such as "
                f"{first_few(unknown or labelled)}, which do not match the model's "
                f"{len(predicted)}: {first_few(predicted, 20)}. Give the labels' points those "
                "names, or train a model on them."
            )

    def note_gaps(self, index: Index, findings: Findings) -> None:
        if not (skeleton := index.classes.skeleton):
            return
        have_points = np.array([bool(skeleton.points_of(name)) for name in index.classes.names])
        expected = have_points[index.labels] & ~index.crowd
        findings.note_where(Problem.NO_KEYPOINTS, expected & ~index.has_keypoints, index.describe)
        if skeleton.flips is None and findings.split == "train":
            findings.note(Problem.UNKNOWN_PAIRS, *skeleton.names)

    def iou_types_of_file(self, file: ResultsFile) -> list[IouType]:
        if any(entry.get(BBOX.key) or entry.get(SEGM.key) for entry in file.images.entries):
            return [BBOX, SEGM, OKS]
        if not OKS.is_labelled(file.index):
            raise UserError(f"{file.path} has only keypoints, and the labels have none.")
        return [OKS]  # a box around an object's points is not the object's box

    def write_report(self, evaluator: DetectionEvaluator, folder: Path) -> Scores:
        figures = super().write_report(evaluator, folder)
        if isinstance(evaluator, KeypointEvaluator) and OKS in evaluator.kinds:
            write_point_errors(evaluator, folder)
        return figures


KEYPOINTS = Keypoints()
