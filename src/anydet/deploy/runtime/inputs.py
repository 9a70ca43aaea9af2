"""From an upright RGB image to the model's input."""

import math
from typing import NamedTuple

from PIL import Image

from anydet.datasets.canvases import Size
from anydet.deploy.runtime.description import Description
from anydet.tasks import Tensors


class Fitted(NamedTuple):
    """An image at the model's size, which takes a small part of a photo's memory."""

    size: Size  # of the whole upright image
    inputs: Tensors  # a batch of one, as `Task.graph_inputs` gives it; empty for a model with tiles
    whole: Image.Image | None = None  # for a model with tiles

    @property
    def pixels(self) -> int:
        """How many it holds."""
        return math.prod(self.size) if self.whole else self.inputs["images"][..., 0].numel()


def fit(image: Image.Image, model: Description) -> Fitted:
    """Put an upright RGB image on its own canvas, as validation does."""
    size, task, rules = (image.height, image.width), model.task, model.data.preprocessing
    if rules.tile and model.max_detections:
        return Fitted(size, {}, image)
    return Fitted(size, task.graph_inputs(task.test_batch([image], rules)))
