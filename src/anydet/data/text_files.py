"""Reading label files in the encodings that people save them in."""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import pydantic_core
from defusedxml import DefusedXmlException, ElementTree

from anydet.errors import UserError


def _read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def _decode(data: bytes, whole: bool = True) -> str:
    # JSON's detector goes by byte-order marks and zero bytes, so it serves any text.
    try:
        return codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data, whole)
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")  # what Windows editors call ANSI


def read_text(path: Path) -> str:
    return _decode(_read_bytes(path))


def read_start(path: Path) -> str:
    """Return enough of a file to tell its format."""
    return _decode(_read_bytes(path, 2**16), whole=False)


def read_json(path: Path) -> Any:
    data = _read_bytes(path)
    try:
        return pydantic_core.from_json(data, cache_strings="keys")  # thrice json's speed
    except ValueError:
        pass  # another encoding, or broken
    try:
        return json.loads(_decode(data))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except (RecursionError, ValueError):
        cause = "its nesting or its numbers are too large"
    raise UserError(f"{path} is not valid JSON: {cause}. Repair it, or export it again.")


def read_xml(path: Path) -> Element:
    data = _read_bytes(path)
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


class Place:
    """Where in a file a reader is."""

    now: object = "its top level"


@contextmanager
def reading(path: Path) -> Iterator[Place]:
    """Report a missing field or a wrong value as the user's error, with its place."""
    place = Place()
    try:
        yield place
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path}, {place.now}: {cause}. Correct it, or export again.") from error
