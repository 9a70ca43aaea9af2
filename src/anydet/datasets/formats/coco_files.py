"""Which JSON files are COCO's, and which of those a task reads."""

import re
from pathlib import Path

from anydet.datasets.formats.parsing.sniffing import with_damaged
from anydet.datasets.formats.parsing.text_files import read_start
from anydet.datasets.index import Fields
from anydet.datasets.tree import Source, Tree

_KEYS = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_USUAL_NAMES = re.compile("instances|annotations|coco", re.IGNORECASE)
_OTHER_FORMATS = re.compile(r'"(shapes|regions|imageData|_via_settings|classTitle|from_name)"\s*:')
_OTHER_TASKS = re.compile(
    "(?<![a-z])((person_)?keypoints|captions|panoptic|stuff|image_info)", re.IGNORECASE
)


def _is_coco(path: Path) -> bool:
    start = read_start(path).lstrip()
    if start.startswith("[") or _OTHER_FORMATS.search(start) or "createml" in path.name:
        return False
    keys = set(_KEYS.findall(start))
    if keys == {"categories"} and path.stat().st_size < 2**15:  # as beside Label Studio's YOLO
        keys.clear()
    # A file so named is taken even when it is broken, so that the error can name it.
    return bool(keys or _USUAL_NAMES.search(path.name))


def _files(tree: Tree) -> list[Source]:
    # A folder of thousands of JSON files has one per image, and is not worth reading through.
    paths = [
        folder / name
        for folder, names in tree.by_folder(".json").items()
        for name in names
        if (len(names) < 200 or _USUAL_NAMES.search(name)) and _is_coco(folder / name)
    ]
    return [tree.source(path) for path in paths]


def _for_instances(sources: list[Source]) -> list[Source]:
    plain = [source for source in sources if not _OTHER_TASKS.search(source.path.name)]
    splits = {source.split for source in plain}
    # COCO's own files start with their task. A user's may have the word anywhere, and be all
    # that its split has. Keypoint files have boxes too, so they serve when there are no others.
    chosen = [
        source
        for source in sources
        if source in plain or not (source.split in splits or _OTHER_TASKS.match(source.path.name))
    ]
    return chosen or [source for source in sources if "keypoints" in source.path.name] or sources


def discover(tree: Tree, fields: Fields = ()) -> list[Source]:
    """The COCO files of a dataset. For keypoints, a file so named replaces others of its split."""
    sources = _files(tree)
    usual = with_damaged(tree, _for_instances(sources), ".json")
    if "keypoints" not in fields:
        return usual
    named = [source for source in sources if "keypoint" in source.path.name.lower()]
    splits = {source.split for source in named}
    return named + [source for source in usual if source.split not in splits]


def file_beside(path: Path, fields: Fields) -> Path | None:
    """For a file of COCO's own instances, the one that has the `fields`, if that is another."""
    if "keypoints" not in fields or not path.name.startswith("instances_"):
        return None
    twin = path.parent / path.name.replace("instances_", "person_keypoints_")
    return twin if twin.is_file() else None
