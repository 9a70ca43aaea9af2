"""TFRecord files and their `.pbtxt` label maps, without TensorFlow.

A record is its length (8 bytes), that length's checksum (4), a `tf.train.Example`, and its
checksum (4). An image's `file` in the index names its shard and its offset there.
"""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError
from PIL import Image

from anydet.datasets.formats.parsing.text_files import read_text
from anydet.datasets.index import Index
from anydet.datasets.limits import MAX_RECORD_BYTES
from anydet_runtime.errors import UserError, first_line

Features = Mapping[str, Sequence[Any]]
PLACE = ", record at byte "

_Field = descriptor_pb2.FieldDescriptorProto

# The fields of each message: a name, a type, and whether it repeats. In the wire format, the map
# of `tf.train.Example` is a list of key and value pairs.
_MESSAGES: dict[str, list[tuple[str, int | str, bool]]] = {
    "Bytes": [("value", _Field.TYPE_BYTES, True)],
    "Floats": [("value", _Field.TYPE_FLOAT, True)],
    "Integers": [("value", _Field.TYPE_INT64, True)],
    "Feature": [
        ("texts", "Bytes", False),
        ("floats", "Floats", False),
        ("integers", "Integers", False),
    ],
    "Pair": [("key", _Field.TYPE_STRING, False), ("value", "Feature", False)],
    "Features": [("pairs", "Pair", True)],
    "Example": [("features", "Features", False)],
    "Item": [
        ("name", _Field.TYPE_STRING, False),
        ("id", _Field.TYPE_INT64, False),
        ("display_name", _Field.TYPE_STRING, False),
    ],
    "LabelMap": [("item", "Item", True)],
}


@cache
def _message_class(top: str) -> Any:
    """The protobuf class of one of `_MESSAGES`."""
    file = descriptor_pb2.FileDescriptorProto(name=f"{top}.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind, repeated) in enumerate(fields, 1):
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(top))


def read_label_map(path: Path) -> dict[int, str]:
    """The name of each class id. Other fields, such as keypoints, are passed over."""
    lines, label_map = read_text(path).splitlines(), _message_class("LabelMap")()
    try:
        text_format.MergeLines(lines, label_map, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise UserError(
            f"{path} is not a valid label map: line {first_line(error)}. Repair it, or remove it."
        ) from error
    return {item.id: name for item in label_map.item if (name := item.display_name or item.name)}


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def _next_length(file: BinaryIO) -> int:
    if not (head := file.read(12)):
        raise ValueError("the file is truncated")
    if _checksum(head[:8]) != head[8:]:
        packed = file.tell() <= 12 and head[:2] in (b"\x1f\x8b", b"\x78\x9c")
        raise ValueError(
            "it is compressed, which allows no random access; unpack it"
            if packed
            else "it is damaged, or is not a TFRecord"
        )
    if (length := int.from_bytes(head[:8], "little")) > MAX_RECORD_BYTES:
        raise ValueError(f"its {length:,} bytes are past the limit of {MAX_RECORD_BYTES:,}")
    return length


def _next_features(file: BinaryIO) -> Features | None:
    """None if the record is damaged. The one after it can still be found."""
    data, checksum = file.read(_next_length(file)), file.read(4)
    if len(checksum) < 4:
        raise ValueError("the file is truncated")
    if _checksum(data) != checksum:
        return None
    try:
        pairs = _message_class("Example").FromString(data).features.pairs
    except DecodeError as error:
        raise ValueError("it is not a tf.train.Example") from error
    return {
        p.key: p.value.texts.value or p.value.floats.value or p.value.integers.value for p in pairs
    }


def read_records(path: Path) -> Iterator[tuple[str, Features | None]]:
    """Yield each record's place, and its features."""
    place = str(path)
    try:
        with path.open("rb") as file:
            while file.peek(1):
                place = f"{path}{PLACE}{file.tell()}"
                yield place, _next_features(file)
    except (OSError, ValueError) as error:
        raise UserError(f"{place}: {error}. Copy the file again, or write it again.") from error


def open_record(index: Index, row: int) -> Image.Image:
    """The image that an index's row names by its shard and its offset."""
    path, mark, offset = index.file(row).rpartition(PLACE)
    if not mark:
        raise FileNotFoundError(offset)
    with Path(path).open("rb") as file:
        file.seek(int(offset))
        features = _next_features(file)
    if features is None:
        raise ValueError("its checksum is wrong")
    if not isinstance(encoded := next(iter(features.get("image/encoded", ())), None), bytes):
        raise ValueError("it has no image/encoded")
    return Image.open(io.BytesIO(encoded))
