"""Which encoding the text of a label file, or the names in a zip archive, are in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import chardet

from anydet.errors import UserError

WINDOWS_WESTERN = "cp1252"
ZIP_WESTERN = "cp437"

_GIVEN: ContextVar[str | None] = ContextVar("encoding", default=None)
_WORD = re.compile(rb"[@-~]{0,20}[\x80-\xff][@-\xff]*")  # one that is not ASCII
_END_OF_WORD = re.compile(rb"[\0-?]|\Z")
_BLOCK = 2**16


@contextmanager
def decoding_as(encoding: str | None) -> Iterator[None]:
    """Apply `data.encoding` to the label files and zip archives that are read in the block."""
    if encoding is not None:
        try:
            b"text".decode(encoding, "replace")
        except (LookupError, ValueError) as error:
            raise UserError(
                f"data.encoding={encoding} is not a text encoding. Use one of Python's names, "
                "such as gbk, big5, cp932, cp949 or cp1251."
            ) from error
    token = _GIVEN.set(encoding)
    try:
        yield
    finally:
        _GIVEN.reset(token)


def given_encoding() -> str | None:
    """The encoding of the enclosing `decoding_as`."""
    return _GIVEN.get()


def _telling_words(data: bytes) -> bytes:
    """The first words that are not ASCII, which a file's markup and numbers would drown out."""
    for start in range(0, len(data), _BLOCK):
        if not data[start : start + _BLOCK].isascii():
            end = _END_OF_WORD.search(data, start + 2 * _BLOCK)
            words = _WORD.findall(data, start, end.start() if end else len(data))
            return b" ".join(dict.fromkeys(words))
    return b""


@lru_cache(maxsize=256)  # files of one dataset repeat the same few names
def _detect(words: bytes, western: str) -> str | None:
    # Given a word or two and every encoding to choose from, chardet takes French for Russian.
    candidates = "utf-8", western, "gb18030", "cp932", "big5hkscs"
    return chardet.detect(
        words, include_encodings=candidates, no_match_encoding=None, compat_names=False
    )["encoding"]


def encoding_of(data: bytes, western: str = WINDOWS_WESTERN) -> str | None:
    """The encoding of text that declares none: UTF-8, `data.encoding`, or the `western` code page.

    It is None for any other code page, since a few class names cannot tell GBK from Korean.
    """
    if not (words := _telling_words(data)):
        return "utf-8"
    detected = _detect(words, western)
    # An archive with GBK names may hold UTF-8 files. A character or two can be both by chance.
    if given_encoding() and (detected != "utf-8" or len(words) <= 4):
        return given_encoding()
    return detected if detected in ("utf-8", western) else None


def wrong_encoding(place: object, tried: str | None) -> UserError:
    """The error for text that is not in the encoding `tried`, or whose encoding is unknown."""
    cause = f"is not valid {tried}" if tried else "seems to be neither Unicode nor Western European"
    return UserError(
        f"{place}: the text {cause}. Set data.encoding to its encoding, such as gbk or big5 "
        "(Chinese), cp932 (Japanese), cp949 (Korean), cp1251 (Cyrillic) or cp1252 (Western)."
    )
