"""Reading label files: plain text, JSON, XML and YAML, with errors that name the place."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import msgspec
import yaml
from defusedxml import DefusedXmlException, ElementTree

from anydet.data.limits import MAX_JSON_BYTES, MAX_TEXT_BYTES, MAX_YAML_BYTES
from anydet.errors import UserError
from anydet.storage.text_encodings import encoding_of, wrong_encoding

START_BYTES = 2**16

# UTF-8 and UTF-16 are left out: tools write these words whatever a file is then saved as.
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.I)
# Windows programs declare the standard, and write Microsoft's extension of it.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
# Comments, and paths on the labeller's machine, which may stay garbled.
_UNUSED_TEXT = re.compile(
    rb"<(path|folder|filename|database)>[^<]*|(?m:(^|\s)#.*|^(path|train|val|valid|test) *[:=].*)"
    rb'|"(imagePath|description|contributor)"\s*:\s*"[^"]*'
)


def _read_bytes(path: Path, limit: int, only_start: bool = False) -> bytes:
    try:
        if not only_start and path.stat().st_size > limit:
            raise UserError(f"{path} is past the limit of {limit // 2**20:,} MiB. Split it.")
        with path.open("rb") as file:
            return file.read(limit if only_start else -1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def _encoding(path: Path, data: bytes) -> str | None:
    """The encoding that a file declares, by a byte-order mark or as XML does, or else has."""
    if (marked := json.detect_encoding(data)) != "utf-8":  # it serves any text
        return marked
    if not (declaration := _XML_DECLARATION.match(data)):
        return encoding_of(data)
    with suppress(LookupError):
        name = codecs.lookup(declaration[1].decode().lower().replace("windows-31j", "cp932")).name
        if not data.isascii() and name != "ascii" and b"<".decode(name, "replace") == "<":
            return _SUPERSETS.get(name, name)
    return encoding_of(data)


def _decode(path: Path, data: bytes) -> str:
    if (encoding := _encoding(path, data)) is None:
        used = _UNUSED_TEXT.sub(lambda unused: b"\n" * unused[0].count(b"\n"), data)
        if foreign := re.search(rb"[\x80-\xff]", used):
            raise wrong_encoding(f"{path}, line {_line_at(used, foreign.start())}", None)
        return data.decode("ascii", "replace")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise wrong_encoding(f"{path}, line {_line_at(data, error.start)}", encoding) from error


def _line_at(data: bytes, position: int) -> int:
    return 1 + (data.count(b"\n", 0, position) or data.count(b"\r", 0, position))


def read_text(path: Path) -> str:
    """The text of a label file."""
    return _decode(path, _read_bytes(path, MAX_TEXT_BYTES))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a text file that are neither blank nor comments, with their numbers."""
    for number, line in enumerate(read_text(path).rstrip("\x1a").splitlines(), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line


def read_start(path: Path) -> str:
    """Enough of a file to tell its format. Only its ASCII is sure to be right."""
    data = _read_bytes(path, START_BYTES, only_start=True)
    return data.decode(json.detect_encoding(data), "replace")


# Everything up to the next NaN or Infinity that is not inside a string.
_UP_TO_CONSTANT = re.compile(
    rb'((?:[^"NI-]++|"(?:[^"\\]++|\\.)*+"?|-(?!Infinity)|N(?!aN)|I(?!nfinity))*+)(NaN|-?Infinity)?'
)
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def _standard_json(path: Path) -> bytes:
    """A file's JSON in UTF-8, without the two things that Python writes and the standard lacks."""
    data = _read_bytes(path, MAX_JSON_BYTES)
    if _encoding(path, data) != "utf-8":
        data = _decode(path, data).encode()
    # Looking for one letter is many times faster than for a word, and most files lack these.
    if (b"N" in data and b"NaN" in data) or (b"I" in data and b"Infinity" in data):
        # They become text, which the readers take for numbers.
        data = _UP_TO_CONSTANT.sub(lambda m: b'%b"%b"' % m.groups() if m[2] else m[0], data)
    if b"\\" in data and b"\\ud" in data:  # half of a surrogate pair
        data = _ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], data)
    return data


def _parse_json(path: Path, data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError as error:
        raise UserError(f"{path} has nesting past the parser's limit. Export it again.") from error
    except UnicodeDecodeError as error:
        raise wrong_encoding(path, "UTF-8") from error
    except msgspec.DecodeError as error:
        cause, _, byte = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        if not data.strip(b"\0 \t\r\n"):
            cause = "it is empty, or holds only zero bytes"
        elif byte or "truncated" in cause:
            position = int(byte.rstrip(")")) if byte else len(data)
            column = position - max(data.rfind(end, 0, position) for end in (b"\n", b"\r"))
            cause += f" at line {_line_at(data, position)}, column {column}"
        raise UserError(
            f"{path} is not valid JSON: {cause}. Repair it, or export it again."
        ) from error


def read_json(path: Path) -> Any:
    """The content of a JSON file."""
    return _parse_json(path, _standard_json(path))


class _LongList(Sequence[Any]):
    """A JSON list whose items are parsed when they are asked for, and not kept."""

    def __init__(self, path: Path, items: list[msgspec.Raw]) -> None:
        self._path, self._items = path, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, where: Any) -> Any:
        if not isinstance(where, slice):
            return _parse_json(self._path, bytes(self._items[where]))
        return _parse_json(self._path, b"[%b]" % b",".join(self._items[where]))


def read_json_with_long_list(path: Path, key: str) -> Any:
    """Like `read_json`, at a fraction of the memory for an object that is mostly the list `key`."""
    data = _standard_json(path)
    with suppress(msgspec.MsgspecError, ValueError, KeyError, RecursionError):
        parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        items = _LongList(path, msgspec.json.decode(parts.pop(key), type=list[msgspec.Raw]))
        return {name: msgspec.json.decode(part) for name, part in parts.items()} | {key: items}
    return _parse_json(path, data)  # it has another shape, or is broken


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
    text = _decode(path, _read_bytes(path, MAX_YAML_BYTES))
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
)


class Place:
    """Where in a file a reader is: in words, and as an XML element or a route into JSON."""

    now: object = "its top level"
    element: Element | None = None
    route: tuple[str | int, ...] = ()  # keys, and positions in lists or mappings


def _json_line(path: Path, route: tuple[str | int, ...]) -> int:
    """The parser keeps no positions, so each step is found in the text, past those before it."""
    data = part = _standard_json(path)
    position = 0
    for step in route:
        members: Any = msgspec.json.decode(part, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
        count = step if isinstance(step, int) else list(members).index(step)
        parts = list(members.values() if isinstance(members, dict) else members)
        for earlier in map(bytes, parts[:count]):
            position = data.index(earlier, position) + len(earlier)
        part = bytes(parts[count])
        position = data.index(part, position)
    return _line_at(data, position)


def _xml_line(path: Path, root: Element, element: Element) -> int:
    """The parser keeps no positions, so the element's tag is counted out in the text."""
    text = "\n".join(read_text(path).splitlines())
    text = re.sub(r"(?s)<!--.*?-->", lambda comment: "\n" * comment[0].count("\n"), text)
    tags = re.finditer(rf"<{re.escape(element.tag)}[\s/>]", text)
    tag = next(islice(tags, list(root.iter(element.tag)).index(element), None), None)
    return 1 + text.count("\n", 0, tag.start() if tag else 0)


@contextmanager
def located_errors(path: Path | str, root: Element | None = None) -> Iterator[Place]:
    """Report a missing field or a wrong value as the user's error, with its place.

    The error also gives the line of `Place.route`, or of `Place.element` under an XML `root`.
    """
    place = Place()
    try:
        yield place
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if root is not None and place.element is not None:
            cause += f" (line {_xml_line(Path(path), root, place.element)})"
        elif place.route:
            with suppress(*MALFORMED, msgspec.MsgspecError):  # the route itself may be the fault
                cause += f" (line {_json_line(Path(path), place.route)})"
        raise UserError(f"{path}, {place.now}: {cause}. Correct it, or export again.") from error
