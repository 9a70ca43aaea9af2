"""Random datasets, and a writer per format that saves them as its tool does, quirks included."""

import base64
import io
import json
import struct
from dataclasses import dataclass
from itertools import groupby
from xml.sax.saxutils import escape, quoteattr

import google_crc32c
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

    def _write(self, relative, data):
        path = self.root / relative
        litter = self.root / "__MACOSX" / relative, path.with_name(f"._{path.name}")
        for each, content in ((path, data), *((each, b"\0\5\26\7") for each in litter)):
            each.parent.mkdir(parents=True, exist_ok=True)
            each.write_bytes(content)

    def text(self, relative, text):
        self._write(relative, f"{text}\n\n".replace("\n", self.newline).encode(self.encoding))

    def json(self, relative, content):
        self.text(relative, json.dumps(content, ensure_ascii=False, indent=self.pick(None, 1)))

    def pixels(self, picture):
        noise = self.rng.integers(0, 255, (*picture.size, 3), np.uint8)
        return encoded(noise, self.pick("PNG", "JPEG"))

    def image(self, folder, picture):
        """Save it, and return the name that a label file gives it."""
        self._write(
            f"{folder}/{picture.stem}{self.pick('.jpg', '.JPG', '.png')}", self.pixels(picture)
        )
        stale = self.pick("", "..\\..\\upload\\1\\", "/home/old/", "C:\\Users\\x\\")
        return f"{stale}{picture.stem}{self.pick('.jpg', '.png')}"

    def mask(self, relative, array):
        self._write(relative, encoded(array))

    def each(self):
        return [(self.folders[split], pictures) for split, pictures in self.splits.items()]


def _runs(flat):
    return [0] * bool(flat[0]) + [len(list(group)) for _, group in groupby(flat)]


def write_coco(saver):
    for folder, pictures in saver.each():
        ids = dict(zip(NAMES, saver.rng.permutation([0, 4, 90]).tolist(), strict=True))
        categories = [{"id": i, "name": name} for name, i in ids.items()]
        content = {"images": [], "annotations": [], "categories": categories}
        for n, picture in enumerate(pictures):
            image_id, (height, width) = saver.pick(n, f"ck{n}"), map(saver.number, picture.size)
            name = saver.image(folder, picture)
            content["images"].append(
                {"id": image_id, "file_name": name, "height": height, "width": width}
            )
            for thing in picture.things:
                runs = {
                    "size": picture.size,
                    "counts": _runs(thing.bitmap(picture.size).ravel("F")),
                }
                outline = [[saver.number(v) for point in thing.points for v in point]]
                content["annotations"].append(
                    {
                        "image_id": saver.number(image_id),
                        "category_id": saver.number(ids[thing.name]),
                        "bbox": list(map(saver.number, thing.box)),
                        "segmentation": saver.pick(runs, outline),
                    }
                )
        saver.json(
            saver.pick(f"{folder}/result.json", f"annotations/instances_{folder}.json"), content
        )


def write_voc(saver):
    beside = saver.pick(False, True)
    for folder, pictures in saver.each():
        for picture in pictures:
            name = saver.image(folder if beside else f"{folder}/images", picture)
            text = f"<annotation>\n<filename>{escape(name)}</filename>"
            text += "<size><height>{}</height><width>{}</width></size>".format(*picture.size)
            for thing in picture.things:
                box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(
                    *thing.corners
                )
                text += (
                    f"<object><name>{escape(thing.name)}</name><bndbox>{box}</bndbox></object>\n"
                )
            place = folder if beside else f"{folder}/Annotations"
            saver.text(
                f"{place}/{picture.stem}{saver.pick('.xml', '.XML')}", f"{text}</annotation>"
            )


def write_cvat(saver):
    project, texts = saver.pick(False, True), {}
    for folder, pictures in saver.each():
        text = ""
        for picture in pictures:
            name, (height, width) = (
                quoteattr(saver.image(f"images/{folder}", picture)),
                picture.size,
            )
            text += (
                f'<image name={name} height="{height}" width="{width}"'
                + f' subset="{folder}"' * project
                + ">\n"
            )
            for thing in picture.things:
                (x1, y1, x2, y2), label = thing.corners, quoteattr(thing.name)
                points = ";".join(f"{x:.2f},{y:.2f}" for x, y in thing.points)
                runs = ", ".join(map(str, _runs(thing.bitmap(picture.size)[y1:y2, x1:x2].ravel())))
                window = f'left="{x1}" top="{y1}" width="{thing.width}" height="{thing.height}"'
                text += saver.pick(
                    f'<polygon label={label} points="{points}"/>',
                    f'<mask label={label} rle="{runs}" {window}/>',
                )
            text += '<points label="cat" points="1,1"/></image>\n'
        name = "annotations.xml" if project else f"{folder}.xml"
        texts[name] = texts.get(name, "") + text
    for name, text in texts.items():
        saver.text(name, f"<annotations>\n<version>1.1</version>{text}</annotations>")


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


def write_via(saver):
    version = saver.pick(1, 2, "project")
    for folder, pictures in saver.each():
        entries = {}
        for picture in pictures:
            regions = []
            for thing in picture.things:
                xs, ys = (
                    [saver.number(v) for v in axis] for axis in zip(*thing.points, strict=True)
                )
                shape = {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
                regions.append(
                    {
                        "shape_attributes": shape,
                        "region_attributes": {"Class": thing.name, "note": "x"},
                    }
                )
            name = saver.image(folder, picture)
            regions = dict(enumerate(regions)) if version == 1 else regions
            entries[f"{name}123"] = {
                "filename": name,
                "size": 123,
                "regions": regions,
                "file_attributes": {},
            }
        content = (
            {"_via_settings": {}, "_via_img_metadata": entries} if version == "project" else entries
        )
        saver.json(f"{folder}/via_region_data.json", content)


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


def write_id_maps(saver):
    place = saver.pick("{}/masks/{}.png", "{}/PedMasks/{}_mask.png", "{}/images/{}_mask.PNG")
    colours = saver.pick(
        np.array([0, 1, 2, 3], np.uint8),
        np.array([0, 26001, 26002, 7], np.uint16),
        np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [255, 0, 1]], np.uint8),
    )
    for folder, pictures in saver.each():
        for picture in pictures:
            saver.image(f"{folder}/images", picture)
            ids = np.zeros(picture.size, int)
            for n, thing in enumerate(picture.things, 1):
                ids[thing.bitmap(picture.size)] = n
            saver.mask(place.format(folder, picture.stem), colours[ids])


def write_mask_files(saver):
    images, place = saver.pick(
        ("{0}/{1}/images", "{0}/{1}/masks/{2}.png"),
        ("{0}/images", "{0}/masks/{1}/{2}.png"),
        ("{0}/images", "{0}/annotations/{1}_{2}.png"),
    )
    for folder, pictures in saver.each():
        pictures[:] = [picture for picture in pictures if picture.things]
        for picture in pictures:
            saver.image(images.format(folder, picture.stem), picture)
            for n, thing in enumerate(picture.things):
                mask = thing.bitmap(picture.size) * np.uint8(saver.pick(1, 255))
                saver.mask(place.format(folder, picture.stem, n), mask)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def record(features):
    """One framed tf.train.Example, encoded by hand from the format's definition."""
    pairs = b""
    for key, values in features.items():
        if values and isinstance(values[0], bytes):
            value = _field(1, b"".join(_field(1, item) for item in values))
        elif values and isinstance(values[0], float):
            value = _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
        else:
            value = _field(3, _field(1, b"".join(map(_varint, values))))
        pairs += _field(1, _field(1, f"image/{key}".encode()) + _field(2, value))
    return framed(struct.pack("<Q", len(example := _field(1, pairs)))) + framed(example)


def framed(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def write_tfrecord(saver):
    omitted = saver.pick("object/class/text", "object/class/label", "height")
    name = saver.pick("{}-0000{}-of-00002.tfrecord", "{}.record-0000{}-of-00002", "{}/{}.TFRecord")
    items = (f"item {{\n  id: {n}\n  name: '{name}'\n}}" for n, name in enumerate(NAMES, 1))
    saver.text("label_map.pbtxt", "\n".join(items))
    for folder, pictures in saver.each():
        records = []
        for picture in pictures:
            (height, width), things = picture.size, picture.things
            features = {"encoded": [saver.pixels(picture)], "height": [height], "width": [width]}
            features["source_id"] = [picture.stem.encode()]
            for n, key in enumerate(("xmin", "ymin", "xmax", "ymax")):
                features[f"object/bbox/{key}"] = [
                    t.corners[n] / (width, height)[n % 2] for t in things
                ]
            features["object/class/text"] = [thing.name.encode() for thing in things]
            features["object/class/label"] = [NAMES.index(thing.name) + 1 for thing in things]
            features["object/mask"] = [
                encoded(t.bitmap(picture.size).astype(np.uint8)) for t in things
            ]
            records.append(record({k: v for k, v in features.items() if v and k != omitted}))
        for shard in (0, 1):
            saver._write(name.format(folder, shard), b"".join(records[shard::2]))


# Each writer's format, and whether it holds class names and masks.
WRITERS = {
    write_coco: ("coco", True, True),
    write_voc: ("voc", True, False),
    write_cvat: ("cvat", True, True),
    write_yolo: ("yolo", True, True),
    write_via: ("via", True, True),
    write_labelme: ("labelme", True, True),
    write_id_maps: ("masks", False, True),
    write_mask_files: ("masks", False, True),
    write_tfrecord: ("tfrecord", True, True),
}
