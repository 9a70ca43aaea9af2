"""LabelMe, with shapes or with flags."""

import base64

from support.label_writers.saver import NAMES, encoded


def write_labelme(saver):
    for folder, pictures in saver.each():
        for picture in pictures:
            shapes = [{"label": "__ignore__", "points": [[0, 0], [5, 0], [5, 5]]}]
            for group, thing in enumerate(picture.things):
                x1, y1, x2, y2 = thing.corners
                window = base64.b64encode(
                    encoded(thing.bitmap(picture.size)[y1:y2, x1:x2])
                ).decode()
                x, y = thing.points[2]
                parts = saver.pick(
                    [{"shape_type": "polygon", "points": thing.points}],
                    [
                        {
                            "shape_type": "mask",
                            "points": [[x1, y1], [x2 - 1, y2 - 1]],
                            "mask": window,
                        }
                    ],
                    [
                        {"points": [[x1, y1], [x, y1], [x, y], [x1, y]], "group_id": group},
                        {
                            "shape_type": "rectangle",
                            "points": [[x2, y2], [x1, y]],
                            "group_id": group,
                        },
                    ],
                )
                shapes += [{"label": thing.name, **part} for part in parts]
            content = {
                "shapes": shapes,
                "imageHeight": picture.size[0],
                "imageWidth": picture.size[1],
            }
            content["imagePath"] = saver.image(folder, picture)
            saver.json(f"{folder}/{picture.stem}.json", content)


def write_labelme_flags(saver):
    for folder, pictures in saver.each():
        for picture in pictures:
            flags = {"__ignore__": False} | {name: name == picture.label for name in NAMES}
            content = {"flags": flags, "shapes": [], "imagePath": saver.image(folder, picture)}
            saver.json(f"{folder}/{picture.stem}.json", content)
