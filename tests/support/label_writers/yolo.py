"""YOLO polygons."""

import numpy as np

from support.label_writers.saver import NAMES


def write_yolo(saver):
    layout = saver.pick("{split}/{kind}", "{kind}/{split}", "{split}")
    numbers = dict(zip(NAMES, saver.pick((0, 1, 2), (0, 3, 7)), strict=True))
    stale, lines = saver.pick("", "../", "C:\\Users\\x\\old\\"), []
    for key, (folder, pictures) in zip(("train", "val"), saver.each(), strict=True):
        images = layout.format(split=folder, kind="images")
        lines.append(f'{key}: "{stale}{images}"')
        for picture in pictures:
            saver.image(images, picture)
            rows = [
                f"{numbers[thing.name]} "
                + " ".join(
                    f"{v:.8f}" for v in (thing.points / np.array(picture.size[::-1])).ravel()
                )
                for thing in picture.things
            ]
            if rows or saver.pick(False, True):
                saver.text(
                    f"{layout.format(split=folder, kind='labels')}/{picture.stem}.txt",
                    "\n\n".join(rows),
                )
    lines += ["names:", *(f"  {number}: {name}" for name, number in numbers.items())]
    saver.text("data.yaml", "\n".join(lines))
