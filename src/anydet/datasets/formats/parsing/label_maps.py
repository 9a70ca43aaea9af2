"""The `.pbtxt` label maps of TensorFlow's object detection API."""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, text_format

from anydet.datasets.formats.parsing.records import message_class
from anydet.datasets.formats.parsing.text_files import read_text
from anydet_runtime.errors import UserError, first_line


@cache
def _label_map_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    item = [
        ("name", kinds.TYPE_STRING, False),
        ("id", kinds.TYPE_INT64, False),
        ("display_name", kinds.TYPE_STRING, False),
    ]
    return message_class("LabelMap", {"Item": item, "LabelMap": [("item", "Item", True)]})


def read_label_map(path: Path) -> dict[int, str]:
    """The name of each class id. Other fields, such as keypoints, are passed over."""
    lines, label_map = read_text(path).splitlines(), _label_map_class()()
    try:
        text_format.MergeLines(lines, label_map, allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise UserError(
            f"{path} is not a valid label map: line {first_line(error)}. Repair it, or remove it."
        ) from error
    return {item.id: name for item in label_map.item if (name := item.display_name or item.name)}
