"""Supervisely's projects."""

import base64
import io
import zlib

import numpy as np
from PIL import Image

from support.label_writers.saver import NAMES


def _bitmap(thing, size):
    x1, y1, x2, y2 = thing.corners
    image = Image.fromarray(thing.bitmap(size)[y1:y2, x1:x2].astype(np.uint8))
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(png := io.BytesIO(), "PNG", transparency=0)
    return {"data": base64.b64encode(zlib.compress(png.getvalue())).decode(), "origin": [x1, y1]}


def write_supervisely(saver):
    saver.json("meta.json", {"classes": [{"title": name, "shape": "any"} for name in NAMES]})
    for folder, pictures in saver.each():
        for picture in pictures:
            saver.image(f"{folder}/img", picture)
            objects = []
            for thing in picture.things:
                (x1, y1, x2, y2), (x, y) = thing.corners, thing.points[2]
                whole = [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
                hole = [[x, y1], [x2, y1], [x2, y], [x, y]]
                shape = saver.pick(
                    {"geometryType": "polygon", "points": {"exterior": thing.points}},
                    {"geometryType": "polygon", "points": {"exterior": whole, "interior": [hole]}},
                    {"geometryType": "bitmap", "bitmap": _bitmap(thing, picture.size)},
                )
                objects.append({"classTitle": thing.name, **shape})
            size = dict(zip(("height", "width"), picture.size, strict=True))
            content = {"tags": [], "size": size, "objects": objects}
            saver.json(f"{folder}/ann/{picture.stem}.png.json", content)
