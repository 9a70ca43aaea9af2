"""What a file's name says about its kind, and whether a file has changed."""

import os
import re
from contextlib import suppress

_FORMATS = "jpg jpeg jpe jfif png bmp webp tif tiff gif avif heic heif hif ppm pgm jp2"
IMAGE_SUFFIXES = frozenset(f".{suffix}" for suffix in _FORMATS.split())
RECORDS = ".tfrecord"
_LABEL_FORMATS = "json xml txt csv tsv yaml yml data names labels pbtxt"
LABEL_SUFFIXES = {RECORDS, *(f".{suffix}" for suffix in _LABEL_FORMATS.split())}
_RECORD_NAME = re.compile(r"\.(tfrecords?|tfrec|records?)(-\d+-of-\d+)?(\.gz)?$|-\d{5}-of-\d{5}$")
_LITTER = {"__MACOSX", "$RECYCLE.BIN", "$Recycle.Bin"}


def suffix_of(file: str) -> str:
    """In lower case. All the ways to name a TFRecord shard give `RECORDS`."""
    suffix = file[file.rfind(".") :].lower()
    known = suffix in IMAGE_SUFFIXES or suffix in LABEL_SUFFIXES
    return suffix if known or not _RECORD_NAME.search(file.lower()) else RECORDS


def is_image_or_labels(file: str) -> bool:
    """Whether a file's suffix is that of an image or of labels."""
    return (suffix := suffix_of(file)) in IMAGE_SUFFIXES or suffix in LABEL_SUFFIXES


def is_hidden(name: str) -> bool:
    """Whether a folder is hidden, or is an archive's or a system's litter."""
    return name[0] == "." or name in _LITTER


def file_stamp(file: str) -> tuple[str, int, int, int]:
    """A file's name, size and times, which change when it does. A missing file has zeros."""
    with suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116
        return file, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return file, 0, 0, 0
