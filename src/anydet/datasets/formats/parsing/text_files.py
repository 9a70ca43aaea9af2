"""Reading label files: plain text, JSON, XML and YAML, with errors that name the place."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import msgspec
import yaml
from defusedxml import DefusedXmlException, ElementTree

from anydet.datasets.limits import MAX_JSON_BYTES, MAX_TEXT_BYTES, MAX_YAML_BYTES
from anydet.storage.text_encodings import encoding_of, wrong_encoding
from anydet_runtime.errors import UserError

START_BYTES = 2**16
Route = tuple[str | int, ...]  # into JSON: keys, and positions in lists or mappings

_JSON_VALUE = re.compile(r"[^\s,:]|\Z")  # its first character


def _read_bytes(path: Path, limit: int, only_start: bool = False) -> bytes:
    try:
        if not only_start and path.stat().st_size > limit:
            raise UserError(f"{path} is past the limit of {limit // 2**20:,} MiB. Split it.")
        with path.open("rb") as file:
            return file.read(limit if only_start else -1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def _line_at(text: str, position: int) -> int:
    return 1 + (text.count("\n", 0, position) or text.count("\r", 0, position))


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a label file of up to `limit` bytes."""
    encoding = encoding_of(data := _read_bytes(path, limit), path)
    try:
        return data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        line = _line_at(data.decode("latin-1"), error.start)
        raise wrong_encoding(f"{path}, line {line}", encoding) from error


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are neither blank nor comments, with their numbers."""
    for number, line in enumerate(read_text(path).rstrip("\x1a").splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def read_start(path: Path) -> str:
    """Enough of a file to tell its format. Only its ASCII is sure to be right."""
    data = _read_bytes(path, START_BYTES, only_start=True)
    return data.decode(json.detect_encoding(data), "replace")


def read_json(path: Path) -> Any:
    """The content of a JSON file. It may hold NaN and Infinity, as Python writes them."""
    text = read_text(path, MAX_JSON_BYTES)
    try:
        return json.loads(text)
    except RecursionError as error:
        raise UserError(f"{path} has nesting past the parser's limit. Export it again.") from error
    except ValueError as error:
        raise UserError(
            f"{path} is not valid JSON: {_json_fault(error)}. Repair it, or export it again."
        ) from error


def _json_fault(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):  # an integer of thousands of digits
        return str(error).partition(":")[0]
    text, position = error.doc, error.pos
    if not text.strip("\0 \t\r\n"):
        return "it is empty, or holds only zero bytes"
    is_cut = position >= len(text.rstrip()) or error.msg.startswith("Unterminated")
    cause = "it is truncated" if is_cut else error.msg.lower().removesuffix(" at")
    column = position - max(text.rfind(end, 0, position) for end in "\n\r")
    return f"{cause} at line {_line_at(text, position)}, column {column}"


class _LongList(Sequence[Any]):
    """A JSON list whose items are parsed when they are asked for, and not kept."""

    def __init__(self, items: list[msgspec.Raw]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, where: Any) -> Any:
        if not isinstance(where, slice):
            return msgspec.json.decode(self._items[where])
        return msgspec.json.decode(b"[%b]" % b",".join(self._items[where]))


def read_json_with_long_list(path: Path, key: str) -> Any:
    """Like `read_json`, at a fraction of the memory for an object that is mostly the list `key`."""
    data = _read_bytes(path, MAX_JSON_BYTES)
    if encoding_of(data, path) not in ("ascii", "utf-8"):  # those need no second copy
        data = read_text(path, MAX_JSON_BYTES).encode()
    with suppress(msgspec.MsgspecError, ValueError, KeyError, RecursionError):
        parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        items = _LongList(msgspec.json.decode(parts.pop(key), type=list[msgspec.Raw]))
        return {name: msgspec.json.decode(part) for name, part in parts.items()} | {key: items}
    return read_json(path)  # it has another shape, is not standard, or is broken


def read_xml(path: Path) -> Element:
    """The root of an XML file. Entities are refused."""
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except DefusedXmlException as error:
        raise UserError(f"{path} defines XML entities, which are refused. Remove them.") from error
    except (ParseError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Repair it, or remove it.") from error


def read_yaml(path: Path) -> Any:
    """Return lists, mappings and texts alone: no tag builds an object, and `no` stays a word."""
    text = read_text(path, MAX_YAML_BYTES)
    # A Windows path in double quotes is not valid YAML, and people write it all the same.
    text = re.sub(r'"[A-Za-z]:\\[^"\n]*"', lambda quoted: quoted[0].replace("\\", "/"), text)
    try:
        return yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())[:200]
        raise UserError(f"{path} is not valid YAML: {cause}. Repair it.") from error


# What Python raises when parsed content is not of the shape that a reader expects.
MALFORMED = (
    KeyError,
    TypeError,
    ValueError,
    AttributeError,
    IndexError,
    OverflowError,
    RecursionError,
    msgspec.DecodeError,
)


@dataclass
class Place:
    """Where in a file a reader is: in words, and as an XML element or a route into JSON."""

    now: str
    route: Route
    element: Element | None = None


def _json_line(path: Path, route: Route) -> int:
    """The parser keeps no positions, so each step is found in the text, past those before it."""
    text, decoder = read_text(path, MAX_JSON_BYTES), json.JSONDecoder()

    def next_value(position: int) -> int:
        return next(_JSON_VALUE.finditer(text, position)).start()

    position = next_value(0)
    for step in route:
        has_keys, position = text[position] == "{", next_value(position + 1)
        for number in count():
            key, end = decoder.raw_decode(text, position) if has_keys else (None, position)
            position = next_value(end)
            if step in (number, key):
                break
            position = next_value(decoder.raw_decode(text, position)[1])
    return _line_at(text, position)


def _xml_line(path: Path, root: Element, element: Element) -> int:
    """The parser keeps no positions, so the element's tag is counted out in the text."""
    text = "\n".join(read_text(path).splitlines())
    text = re.sub(r"(?s)<!--.*?-->", lambda comment: "\n" * comment[0].count("\n"), text)
    tags = re.finditer(rf"<{re.escape(element.tag)}[\s/>]", text)
    tag = next(islice(tags, list(root.iter(element.tag)).index(element), None), None)
    return 1 + text.count("\n", 0, tag.start() if tag else 0)


@contextmanager
def located_errors(
    path: Path | str, now: str = "its top level", route: Route = (), root: Element | None = None
) -> Iterator[Place]:
    """Report a missing field or a wrong value as the user's error, with its place.

    The error also gives the line of `Place.route`, or of `Place.element` under an XML `root`.
    """
    place = Place(now, route)
    try:
        yield place
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if root is not None and place.element is not None:
            cause += f" (line {_xml_line(Path(path), root, place.element)})"
        elif place.route:
            with suppress(*MALFORMED):  # the route itself may be the fault
                cause += f" (line {_json_line(Path(path), place.route)})"
        raise UserError(f"{path}, {place.now}: {cause}. Correct it, or export again.") from error
