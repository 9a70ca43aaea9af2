"""From one split's files to its audited index."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from anydet.data.builder import IndexBuilder
from anydet.data.discovery import Located
from anydet.data.findings import Findings
from anydet.data.formats import Reading, coco, cvat, tfrecord, voc
from anydet.data.image_audit import audit_images
from anydet.data.image_finder import ImageFinder
from anydet.data.index import Index, open_file
from anydet.data.index_cache import Audited, cached_index
from anydet.data.measuring import measure_images
from anydet.data.object_audit import audit_objects
from anydet.data.settings import DataSettings
from anydet.errors import UserError

_KEYS_THAT_MATTER = "exif", "class_attribute", "separate_masks", "repair_boxes", "crowd_as_objects"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """It would walk the millions of parsed objects again and again, and find no cycle."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _with_opener(index: Index, located: Located) -> Index:
    reader = tfrecord if located.shards else located.reader
    return replace(index, open_image=getattr(reader, "open_image", open_file))


def read_split(located: Located, split: str, settings: DataSettings, with_images: bool) -> Audited:
    """Without images nothing is decoded, and formats that record sizes need no image files."""
    reader, source, shards = located.reader, located.source, located.shards
    looks_for_images = (with_images and not shards) or reader not in (coco, voc, cvat, tfrecord)

    def build(memory: Path | None) -> Audited:
        findings = Findings(split)
        images = ImageFinder(located.images if looks_for_images else None, source.path, split)
        with _collector_paused():
            builder = IndexBuilder(findings)
            reader.read(source, Reading(builder, images, located.labels, settings))
            index = _with_opener(builder.build(), located)
        if not len(index) and not findings.found:
            raise UserError(f"{source.path} lists no images. Check the export.")
        if with_images:
            index = tfrecord.join_records(index, shards, findings) if shards else index
            index = audit_images(index, measure_images(index, memory), settings.exif, findings)
        return audit_objects(index, settings, findings), findings

    trees = [located.labels]
    if (looks_for_images or shards) and not located.labels.holds(located.images.root):
        trees.append(located.images)
    place = reader.__name__, split, source.path, located.images, with_images
    state = (
        source,
        shards,
        [t.stamp for t in trees],
        [getattr(settings, k) for k in _KEYS_THAT_MATTER],
    )
    index, findings = cached_index(place, state, build)
    return _with_opener(index, located), findings
