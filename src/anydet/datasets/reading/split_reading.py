"""From one split's files to its audited index."""

import sys
from dataclasses import replace
from pathlib import Path

from anydet.base.process_state import collector_paused
from anydet.datasets.audit.images import audit_images
from anydet.datasets.audit.objects import audit_objects
from anydet.datasets.builder import IndexBuilder
from anydet.datasets.discovery.layout import Located
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.formats import Reading, tfrecord
from anydet.datasets.formats.parsing.image_finder import ImageFinder
from anydet.datasets.index import Fields, Index
from anydet.datasets.reading.index_cache import Audited, cached_index
from anydet.datasets.settings import DataSettings
from anydet.storage.archives import code_page_of_names
from anydet.storage.text_encodings import guessed_code_pages
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.file_kinds import file_stamp

_KEYS_THAT_MATTER = (
    "exif",
    "encoding",
    "class_attribute",
    "mask_values",
    "separate_masks",
    "box_format",
    "bands",
    "repair_boxes",
    "crowd_as_objects",
)


def _with_opener(index: Index, located: Located, settings: DataSettings) -> Index:
    reader = tfrecord.TFRECORD if located.shards else located.reader
    return replace(index, open_image=reader.open_image, bands=settings.bands)


def _stamps_of_own_format(located: Located, settings: DataSettings) -> list[object]:
    """A user's reader may change, and so may its files, whose suffixes a tree's stamp ignores."""
    read, source = located.reader.read, located.source
    if (module := getattr(read, "__module__", "")).startswith("anydet."):
        return []
    code = getattr(sys.modules.get(module), "__file__", None)
    files = code, source.path, *source.files
    # A notebook's reader has no file to show that it has changed.
    return [settings.options, *map(file_stamp, map(str, files)), None if code else id(read)]


def read_split(
    located: Located, split: str, settings: DataSettings, with_images: bool, fields: Fields
) -> Audited:
    """Without images nothing is decoded, and formats that record sizes need no image files."""
    reader, source, shards = located.reader, located.source, located.shards
    looks_for_images = (with_images and not shards) or not reader.records_sizes

    def build(memory: Path | None) -> Audited:
        findings = Findings(split)
        images = ImageFinder(located.images if looks_for_images else None, source.path, split)
        with collector_paused(), guessed_code_pages() as guessed:
            builder = IndexBuilder(findings, fields)
            builder.has_boxes = reader.has_boxes
            reader.read(source, Reading(builder, images, located.labels, settings))
            index = _with_opener(builder.build(), located, settings)
        findings.images_with = builder.images_with()
        if not len(index) and not findings.found:
            raise UserError(f"{source.path} lists no images. Check the export.")
        if of_names := code_page_of_names(located.images.root):
            guessed.setdefault(of_names, "the names in the zip file")
        findings.note(
            Problem.CODE_PAGE, *(f"{name} for {place}" for name, place in guessed.items())
        )
        labelled = index.used_classes
        if with_images:
            index = tfrecord.join_records(index, shards, findings) if shards else index
            index = audit_images(index, memory, settings.exif, findings)
        index = audit_objects(index, settings, findings, builder.plain_boxes)
        if len(index):
            findings.note(Problem.LOST_CLASS, *sorted(labelled - index.used_classes))
        return index, findings

    trees = [located.labels]
    if (looks_for_images or shards) and not located.labels.holds(located.images.root):
        trees.append(located.images)
    place = reader.name, split, source.path, located.images, with_images, fields
    state = (
        source,
        shards,
        [t.stamp for t in trees],
        [getattr(settings, k) for k in _KEYS_THAT_MATTER],
        _stamps_of_own_format(located, settings),
    )
    index, findings = cached_index(place, state, build)
    return _with_opener(index, located, settings), findings
