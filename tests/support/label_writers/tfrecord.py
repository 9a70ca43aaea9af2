"""TFRecord shards."""

import struct

import google_crc32c
import numpy as np

from support.label_writers.saver import NAMES, encoded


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
            saver.file(name.format(folder, shard), b"".join(records[shard::2]))
