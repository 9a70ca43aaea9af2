"""Which encoding the text of a label file, or the names in a zip archive, are in."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import chardet

from anydet_runtime.errors import UserError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
EAST_ASIAN = ("gb18030", "big5hkscs", "cp932", "cp949")
# Given every encoding to choose from, chardet misreads a few German words.
_OF_FILES = (*UNICODE, *EAST_ASIAN, "cp1250", "cp1251", "cp1252", "cp1253", "cp1254")

_GIVEN: ContextVar[str | None] = ContextVar("encoding", default=None)
_GUESSED: ContextVar[dict[str, str] | None] = ContextVar("guessed", default=None)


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


@contextmanager
def guessed_code_pages() -> Iterator[dict[str, str]]:
    """Collect the code pages that are guessed in the block, each with its first file."""
    token = _GUESSED.set(guessed := dict[str, str]())
    try:
        yield guessed
    finally:
        _GUESSED.reset(token)


def encoding_of(data: bytes, place: object, candidates: tuple[str, ...] = _OF_FILES) -> str:
    """`data.encoding`, or else chardet's choice for the text at `place`."""
    if given := _GIVEN.get():
        return given
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=candidates, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"
    if encoding not in UNICODE and (guessed := _GUESSED.get()) is not None:
        guessed.setdefault(encoding, str(place))
    return encoding


def wrong_encoding(place: object, tried: str) -> UserError:
    """The error for text that is not in the encoding `tried`."""
    return UserError(
        f"{place}: the text is not valid {tried}. Set data.encoding to its encoding, such as gbk "
        "or big5 (Chinese), cp932 (Japanese), cp949 (Korean), cp1251 (Cyrillic) or cp1252 "
        "(Western)."
    )
