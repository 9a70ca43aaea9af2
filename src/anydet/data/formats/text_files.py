"""Reading label files in the encodings that people save them in."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import msgspec
import pydantic_core
import yaml
from defusedxml import DefusedXmlException, ElementTree

from anydet.data.limits import MAX_JSON_BYTES, MAX_JSON_DEPTH, MAX_TEXT_BYTES, MAX_YAML_BYTES
from anydet.errors import UserError


def _read_bytes(path: Path, limit: int, only_start: bool = False) -> bytes:
    try:
        if not only_start and path.stat().st_size > limit:
            raise UserError(f"{path} is past the limit of {limit // 2**20:,} MiB. Split it.")
        with path.open("rb") as file:
            return file.read(limit if only_start else -1)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def _decode(data: bytes, whole: bool = True) -> str:
    # JSON's detector goes by byte-order marks and zero bytes, so it serves any text.
    try:
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data, whole)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")  # what Windows editors call ANSI


def read_text(path: Path) -> str:
    """The text of a label file."""
    return _decode(_read_bytes(path, MAX_TEXT_BYTES))


def read_start(path: Path) -> str:
    """Return enough of a file to tell its format."""
    return _decode(_read_bytes(path, 2**16, only_start=True), whole=False)


def read_json(path: Path) -> Any:
    """The content of a JSON file."""
    data = _read_bytes(path, MAX_JSON_BYTES)
    try:
        return pydantic_core.from_json(data, cache_strings="keys")  # thrice json's speed
    except ValueError as error:  # or else it is in another encoding, or broken
        if "recursion limit" in str(error):
            raise UserError(
                f"{path} has nesting past the limit of {MAX_JSON_DEPTH} levels. Export it again."
            ) from error
    try:
        return json.loads(_decode(data))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except (RecursionError, ValueError):
        cause = "its nesting or its numbers are too large"
    raise UserError(f"{path} is not valid JSON: {cause}. Repair it, or export it again.")


class _LongList(Sequence[Any]):
    """A JSON list whose items are parsed when they are asked for, and not kept."""

    def __init__(self, items: list[msgspec.Raw]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, where: Any) -> Any:
        if not isinstance(where, slice):
            return pydantic_core.from_json(bytes(self._items[where]))
        return pydantic_core.from_json(
            b"[%b]" % b",".join(self._items[where]), cache_strings="keys"
        )


def read_json_with_long_list(path: Path, key: str) -> Any:
    """Like `read_json`, at a fraction of the memory for an object that is mostly the list `key`."""
    with suppress(msgspec.MsgspecError, ValueError, KeyError, RecursionError):
        parts = msgspec.json.decode(_read_bytes(path, MAX_JSON_BYTES), type=dict[str, msgspec.Raw])
        items = _LongList(msgspec.json.decode(parts.pop(key), type=list[msgspec.Raw]))
        return {name: pydantic_core.from_json(bytes(p)) for name, p in parts.items()} | {key: items}
    return read_json(path)  # which knows other encodings, and names what is wrong


def read_xml(path: Path) -> Element:
    """The root of an XML file. Entities are refused."""
    data = _read_bytes(path, MAX_TEXT_BYTES)
    try:
        try:
            return ElementTree.fromstring(data)  # in the encoding that the file declares
        except DefusedXmlException:
            raise
        except (ParseError, ValueError, LookupError):
            return ElementTree.fromstring(_decode(data).lstrip())
    except DefusedXmlException as error:
        raise UserError(f"{path} defines XML entities, which are refused. Remove them.") from error
    except (ParseError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}. Repair it, or remove it.") from error


def read_yaml(path: Path) -> Any:
    """Return lists, mappings and texts alone: no tag builds an object, and `no` stays a word."""
    text = _decode(_read_bytes(path, MAX_YAML_BYTES))
    # A Windows path in double quotes is not valid YAML, and people write it all the same.
    text = re.sub(r'"[A-Za-z]:\\[^"\n]*"', lambda quoted: quoted[0].replace("\\", "/"), text)
    try:
        return yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())[:200]
        raise UserError(f"{path} is not valid YAML: {cause}. Repair it.") from error


# What Python raises when parsed content is not of the shape that a reader expects.
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


class Place:
    """Where in a file a reader is."""

    now: object = "its top level"


@contextmanager
def located_errors(path: Path | str) -> Iterator[Place]:
    """Report a missing field or a wrong value as the user's error, with its place."""
    place = Place()
    try:
        yield place
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path}, {place.now}: {cause}. Correct it, or export again.") from error
