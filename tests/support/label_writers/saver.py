"""Random datasets, and the ordinary ways in which their files vary."""

import csv
import io
import json
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from PIL import Image

NAMES = ("cat", "no", "größe & <ünï>")


@dataclass
class Thing:
    """An L, which fills its box but for the top right quarter."""

    name: str
    x: int
    y: int
    width: int
    height: int

    @property
    def box(self):
        return [self.x, self.y, self.width, self.height]

    @property
    def corners(self):
        return [self.x, self.y, self.x + self.width, self.y + self.height]

    @property
    def points(self):
        x1, y1, x2, y2 = self.corners
        x, y = (x1 + x2) // 2, (y1 + y2) // 2
        return [[x1, y1], [x, y1], [x, y], [x2, y], [x2, y2], [x1, y2]]

    def bitmap(self, size):
        (x1, y1, x2, y2), (x, y) = self.corners, self.points[2]
        mask = np.zeros(size, bool)
        mask[y1:y2, x1:x2] = True
        mask[y1:y, x:x2] = False
        return mask


@dataclass
class Picture:
    stem: str
    size: tuple
    things: list

    @property
    def label(self):
        """Its class, for a classifier."""
        return NAMES[self.size[0] % 3]


def encoded(array, kind="PNG"):
    Image.fromarray(array).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


class Saver:
    """One seed decides the dataset, and the ordinary ways in which its files vary."""

    def __init__(self, root, seed):
        self.root, self.rng = root, np.random.default_rng(seed)
        self.encoding = self.pick("utf-8", "utf-8-sig", "utf-16")
        self.newline, self.as_text = self.pick("\n", "\r\n", "\r"), self.pick(False, True)
        self.folders = {
            "train": self.pick("train", "Train", "train2017", "TRAINING"),
            "val": self.pick("val", "valid", "Validation", "val2017"),
        }
        self.splits = {split: [self._picture(n) for n in range(3)] for split in self.folders}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def _picture(self, number):
        height, width = self.rng.integers((20, 45), (40, 70)).tolist()
        things = []
        for slot in range(3 if number == 0 else self.rng.integers(3)):
            x, y, w, h = self.rng.integers((0, 0, 4, 4), (4, 8, 11, 12)).tolist()
            things.append(Thing(NAMES[(slot + number) % 3], 15 * slot + x, y, w, h))
        # Both splits use the same names, as exports that number their frames do.
        return Picture(("фото 0", "img.v1", "IMG_2")[number], (height, width), things)

    def number(self, value):
        return str(value) if self.as_text else value

    def file(self, relative, data):
        path = self.root / relative
        litter = self.root / "__MACOSX" / relative, path.with_name(f"._{path.name}")
        for each, content in ((path, data), *((each, b"\0\5\26\7") for each in litter)):
            each.parent.mkdir(parents=True, exist_ok=True)
            each.write_bytes(content)

    def text(self, relative, text):
        self.file(relative, f"{text}\n\n".replace("\n", self.newline).encode(self.encoding))

    def json(self, relative, content):
        self.text(relative, json.dumps(content, ensure_ascii=False, indent=self.pick(None, 1)))

    def table(self, relative, rows):
        text, delimiter = io.StringIO(), self.pick(",", ";", "\t")
        quoting = self.pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
        csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
        self.text(relative, text.getvalue())

    def pixels(self, picture):
        noise = self.rng.integers(0, 255, (*picture.size, 3), np.uint8)
        return encoded(noise, self.pick("PNG", "JPEG"))

    def image(self, folder, picture):
        """Save it, and return the name that a label file gives it."""
        self.file(
            f"{folder}/{picture.stem}{self.pick('.jpg', '.JPG', '.png')}", self.pixels(picture)
        )
        stale = self.pick("", "..\\..\\upload\\1\\", "/home/old/", "C:\\Users\\x\\")
        return f"{stale}{picture.stem}{self.pick('.jpg', '.png')}"

    def mask(self, relative, array):
        self.file(relative, encoded(array))

    def each(self):
        return [(self.folders[split], pictures) for split, pictures in self.splits.items()]


def runs_of(flat):
    return [0] * bool(flat[0]) + [len(list(group)) for _, group in groupby(flat)]
