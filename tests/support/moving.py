"""Drawn videos of moving rectangles, and a model that finds those by their colours."""

from dataclasses import asdict
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from anydet_runtime.arrays import Found
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.engine import Engine
from anydet_runtime.preprocessing import Preprocessing
from anydet_runtime.structures import LabelMap

SIZE = 160, 96  # width, height
RED, GREEN, PILLAR = (255, 0, 0), (0, 255, 0), (0, 0, 200)
_SLOTS = 16


def drawn(boxes, size=SIZE):
    """Each box is x, y, width, height and a colour. Later ones hide earlier ones."""
    image = Image.new("RGB", size, (20, 30, 40))
    for x, y, width, height, colour in boxes:
        ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), colour)
    return image


def write_scene(path, scene, seconds, rate=10, size=SIZE):
    """`scene` gives the boxes at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        options = {"crf": "5", "preset": "ultrafast"}
        stream = video.add_stream("libx264", Fraction(rate), options=options)
        stream.width, stream.height = size
        for number in range(round(seconds * rate)):
            video.mux(stream.encode(av.VideoFrame.from_image(drawn(scene(number / rate), size))))
        video.mux(stream.encode())
    return path


class ColourEngine(Engine):
    """Each red or green patch is a detection. A duller one has a lower score."""

    device = "colours"

    def __init__(self):
        data = asdict(Preprocessing(SIZE[1], SIZE[0], SIZE[::-1])) | {"batch_size": 4}
        classes = LabelMap(("red", "green"), (1, 2))
        self.description = Description("boxes", classes, data, 100, 0.05, thresholds=(0.8, 0.8))

    def predict(self, inputs):
        rows = np.zeros((len(inputs["images"]), _SLOTS, 6), np.float32)
        for image, slots in zip(inputs["images"], rows, strict=True):
            found = [
                (np.median(image[y, x, label]) / 255, label, x.start, y.start, x.stop, y.stop)
                for label in (0, 1)
                for y, x in ndimage.find_objects(ndimage.label(image[..., label] > 110)[0])
            ]
            slots[: len(found)] = np.reshape(sorted(found, reverse=True), (-1, 6))
        scores, labels = rows[..., 0], rows[..., 1].astype(int)
        return Found(boxes=rows[..., 2:], scores=scores, labels=labels, valid=scores > 0)
