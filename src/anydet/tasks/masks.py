"""Instance segmentation: a box, a class and a mask for each object."""

from anydet.batches.transforms.fields import Field
from anydet.batches.transforms.patches import MaskPatches
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import Index
from anydet.evaluation.coco_scores import BBOX
from anydet.evaluation.mask_scores import SEGM
from anydet.tasks.boxes import Boxes
from anydet_runtime.errors import UserError


class Masks(Boxes):
    """Detection, with a mask for each object."""

    name = "masks"
    iou_types = (BBOX, SEGM)
    result_types = Boxes.result_types | {"segmentation": {"size": [int], "counts": str}}
    default_model_problem = None

    def fields(self, index: Index) -> tuple[Field, ...]:
        return (MaskPatches(index),)

    def check_trainable(self, train: Index) -> None:
        if not train.has_mask[~train.crowd].any():
            raise UserError(
                "This model needs masks, and the training labels hold only boxes. Use "
                "experiment=auto, which chooses a model for them, or model=retinanet_small, or "
                "export the labels with polygons."
            )

    def note_gaps(self, index: Index, findings: Findings) -> None:
        findings.note_where(Problem.NO_MASK, ~index.has_mask & ~index.crowd, index.describe)


MASKS = Masks()
