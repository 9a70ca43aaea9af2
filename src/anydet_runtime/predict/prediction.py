"""What a model says about one image."""

import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ..arrays import Found
from ..counting import USUAL_THRESHOLD, CountRule
from ..errors import UserError
from ..inputs.loading import ImageInput, load_image
from ..inputs.origins import Origin
from ..masks import mask_windows
from ..outputs.coco_results import class_result, image_results
from ..outputs.object_table import ObjectTable
from ..outputs.pixel_size import PixelSize
from ..pictures.predictions import draw_results, threshold_caption
from ..structures import LabelMap, Size

if TYPE_CHECKING:
    from pandas import DataFrame


class Prediction:
    """N detections, or a classifier's N classes, best first.

    `draw`, `to_pandas` and `to_supervision` show the objects that count. After `above`, they show
    every detection that has reached its threshold.

    Attributes:
        size: the upright image's height and width
        scores: float32 [N]
        names, category_ids: each one's class, as in the training data
        boxes: float32 [N, 4], (x1, y1, x2, y2) in the upright image; None for a classifier
        keypoints: float32 [N, J, 2], x and y in the upright image; None for a model without them
        keypoint_scores: float32 [N, J], from 0 to 1; 0 for a point that the class lacks
        keypoint_names: of the J points
        counted: bool [N], which are objects; of a classifier's classes, the best
        doubt: why this image's count cannot be relied on, if that is so
    """

    def __init__(
        self,
        found: Found,
        size: Size,
        classes: LabelMap,
        rule: CountRule | None = None,
        doubt: str | None = None,
    ) -> None:
        rule = rule or CountRule((USUAL_THRESHOLD,) * len(classes))
        if "boxes" not in found:
            found = found.replace(labels=np.arange(len(found)))
            found = found[np.argsort(-found.scores, kind="stable")]
        self._found, self._classes, self._rule = found, classes, rule
        self._origin: Origin | None = None  # which `Predictor` sets
        self._above: Mapping[str, float] | None = None  # the thresholds that `above` was given
        self.doubt: str | None = doubt
        self.size: tuple[int, int] = size
        self.scores: np.ndarray = found.scores
        self.names: list[str] = [classes.names[label] for label in found.labels.tolist()]
        self.category_ids: list[int | str] = [classes.ids[label] for label in found.labels.tolist()]
        self.boxes: np.ndarray | None = vars(found).get("boxes")
        self.keypoints: np.ndarray | None = vars(found).get("keypoints")
        self.keypoint_scores: np.ndarray | None = vars(found).get("keypoint_scores")
        self.keypoint_names: tuple[str, ...] = classes.point_names
        self.counted: np.ndarray = (
            np.arange(len(found)) == 0
            if self.boxes is None
            else rule.counted(self.boxes, found.scores, found.labels)
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        best = [f"{n} {s:.2f}" for n, s in zip(self.names[:5], self.scores[:5], strict=True)]
        return f"<Prediction of {len(self)}: {', '.join(best + ['...'] * (len(self) > 5))}>"

    @property
    def masks(self) -> np.ndarray | None:
        """bool [N, height, width], drawn anew at each use; None for a model without masks."""
        if (windows := mask_windows(self._found, self.size)) is None:
            return None
        masks = np.zeros((len(self), *self.size), bool)
        for whole, (window, top, left) in zip(masks, windows, strict=True):
            whole[top : top + window.shape[0], left : left + window.shape[1]] = window
        return masks

    def above(self, threshold: float | Mapping[str, float]) -> "Prediction":
        """The detections whose scores reach `threshold`, which may be given by class name.

        A classifier's prediction stays as it is.
        """
        if not isinstance(threshold, Mapping):
            threshold = dict.fromkeys(self._classes.names, threshold)
        kept = self.scores >= np.array([threshold[name] for name in self.names])
        return self._only(kept, dict(threshold))

    def objects(self) -> "Prediction":
        """One detection for each object, as `anydet predict` counts them.

        A classifier's prediction stays as it is.
        """
        return self._only(self.counted)

    def _only(self, kept: np.ndarray, above: Mapping[str, float] | None = None) -> "Prediction":
        if self.boxes is None:
            return self
        part = Prediction(self._found[kept], self.size, self._classes, self._rule, self.doubt)
        part._origin, part._above = self._origin, above
        return part

    @property
    def _shown(self) -> "Prediction":
        return self if self._above else self.objects()

    @property
    def _thresholds(self) -> Mapping[str, float]:
        """What the shown detections have reached, by class name."""
        return self._above or dict(zip(self._classes.names, self._rule.thresholds, strict=True))

    def to_coco(self) -> list[dict[str, Any]]:
        """Return this image's entries of predictions.json, without an `image_id`."""
        if self.boxes is None:
            best = class_result(
                self._found.labels[:5].tolist(), self.scores[:5].tolist(), self._classes
            )
            return [{**best, "category_name": self.names[0]}]
        entries = zip(
            image_results(self._found, self.size), self.category_ids, self.names, strict=True
        )
        return [{**entry, "category_id": i, "category_name": name} for entry, i, name in entries]

    def to_pandas(self, pixel_size: str | None = None) -> "DataFrame":
        """Return this image's rows of objects.csv, from the column `class` on.

        A `pixel_size` such as "0.2mm" adds the lengths and areas in its unit.
        """
        from pandas import DataFrame

        scale = None if pixel_size is None else PixelSize.parse(pixel_size)
        table = ObjectTable(self._classes, self._thresholds, scale)
        frame = DataFrame(table.rows(self._shown.to_coco()), columns=list(table.columns))
        return frame.astype(dict.fromkeys(table.columns, float) | {"class": str})

    def to_supervision(self) -> Any:
        """Return a `supervision.Detections`, or for a classifier a `Classifications`."""
        from .for_supervision import as_supervision

        shown = self._shown
        return as_supervision(shown._found, shown.masks, self._classes)

    def draw(self, image: ImageInput | None = None) -> Image.Image:
        """Return the picture that `anydet predict` would write.

        `image` is needed only where the prediction's own is gone: a file that has been removed,
        or an array that nothing holds any more, after many later predictions.
        """
        if image is not None:
            pixels = self._origin.given_again(image) if self._origin else load_image(image)
            if pixels.size[::-1] != self.size:
                raise UserError(
                    f"This image has the height and width {pixels.size[::-1]}, and the "
                    f"prediction's had {self.size}. Give that one."
                )
        elif self._origin:
            pixels = self._origin.image()
        else:
            raise UserError("This prediction has no image. Give it as draw(image).")
        caption = threshold_caption(list(self._thresholds.values()))
        results, classes = self._shown.to_coco(), self._classes
        return draw_results(pixels, results, self.size, classes.names, caption, classes.skeleton)

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows. Without the image, that is the text of `repr`."""
        try:
            self.draw().save(file := io.BytesIO(), "JPEG", quality=90)
        except UserError:
            return None
        return file.getvalue()
