"""Deciding which files hold each split, and in which format."""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from anydet.data.audit.findings import Findings, Problem
from anydet.data.discovery.places import local_tree
from anydet.data.discovery.tree import Source, Tree, source_of
from anydet.data.formats import FORMATS, LabelFormat, all_formats, tfrecord, yolo
from anydet.data.formats.coco import COCO
from anydet.data.formats.folders import FOLDERS
from anydet.data.formats.text_files import read_json
from anydet.data.formats.tfrecord import TFRECORD
from anydet.data.formats.yolo import YOLO
from anydet.data.settings import SPLITS, DataSettings
from anydet.data.sources import SOURCES
from anydet.errors import UserError, first_few
from anydet.storage.files import RECORDS

_LABEL_FOLDERS = ("annotations", "annotation", "labels", "masks", "imagesets", "main")

Found = tuple[LabelFormat, list[Source]]


class Located(NamedTuple):
    """Where one split's labels and images are, and the format that reads them."""

    reader: LabelFormat
    source: Source
    labels: Tree
    images: Tree
    shards: tuple[Path, ...] = ()  # TFRecords that hold the images of a COCO file


def _candidate_readers(name: str, classify: bool | None) -> list[LabelFormat]:
    if name == "auto":
        return [reader for reader in all_formats() if classify in (None, not reader.has_boxes)]
    if reader := FORMATS.find(name):
        return [reader]
    raise FORMATS.unknown(name, ["auto", *SOURCES.registered(), *SOURCES.entry_points()])


def _nothing_found(tree: Tree, readers: list[LabelFormat]) -> UserError:
    if COCO in readers:
        for path in list(tree.files(".json"))[:20]:
            read_json(path)  # a broken file is the likelier cause, and has its own message
    cure = "Set data.root to the folder that holds them, or name data.train.annotations"
    other = next((r for r in all_formats() if r not in readers and r.discover(tree)), None)
    if other is FOLDERS:
        cure = "For class folders use model=classifier; for a detector, export COCO JSON"
    elif other:
        cure = f"It holds {other.name} labels, which are for a detector"
        cure += (
            "; data.format=folders ignores them" if FOLDERS in readers else "; use data.format=auto"
        )
    elif archive := next(tree.files(".zip"), None):
        cure = f"If they are in {archive.name}, give that file as data.root"
    sought = f"{readers[0].name} ".replace("folders", "class folder") * (len(readers) == 1)
    return UserError(f"No {sought}labels were found in {tree.root}. {cure}.")


def _discover(tree: Tree, readers: list[LabelFormat], findings: Findings) -> Found | None:
    found = [(reader, sources) for reader in readers if (sources := reader.discover(tree))]
    if not tree.images:  # then only records can hold the pictures
        found.sort(key=lambda pair: pair[0] is not TFRECORD)
    for reader, sources in found[1:]:
        if reader is not FOLDERS:  # any two folders of images look like classes
            formats = f"{reader.name}; {found[0][0].name} was taken"
            findings.note(
                Problem.OTHER_LABELS, f"{sources[0].path} ({formats})", count=len(sources)
            )
    return found[0] if found else None


def _for_split(sources: list[Source], split: str) -> list[Source]:
    """In a place that a key names: the sources of that split, or all if none is named for it."""
    return [source for source in sources if source.split == split] or sources


def _only(sources: list[Source], split: str) -> Source:
    if len(sources) > 1:
        raise UserError(
            f"The {split} labels could be {first_few([source.path for source in sources], 4)}. "
            f"Choose one with data.{split}.annotations."
        )
    return sources[0]


def _dataset_around(labels: Path) -> Path:
    """Where to look for images when only the labels' path is known."""
    folder = labels if labels.is_dir() else labels.parent
    if folder.parent.name.lower() in _LABEL_FOLDERS:  # as in labels/train
        folder = folder.parent
    while folder.name.lower() in _LABEL_FOLDERS:
        folder = folder.parent
    return folder


class Layout:
    """The splits of a dataset. `classify` says which kind of labels to look for; None is either."""

    def __init__(self, settings: DataSettings, classify: bool | None, findings: Findings) -> None:
        self.settings, self.findings = settings, findings
        self.readers = _candidate_readers(settings.format, classify)
        self.tree = local_tree("data.root", settings.root) if settings.root else None
        if self.tree and self.tree.root.suffix.lower() in (".yaml", ".yml"):  # as YOLO's users do
            self.tree = Tree(self.tree.root.parent)
        if self.tree and not self.tree.root.is_dir():
            raise UserError(
                f"data.root: {self.tree.root} is a file. Give its folder or a zip archive, or name "
                "a label file as data.train.annotations."
            )
        self._place = cache(partial(local_tree, root=self.tree.root if self.tree else None))
        self._discovered: dict[str, list[Source]] = defaultdict(list)
        self._reader = self.readers[0]
        named = any(self._named(split) for split in SPLITS)
        if not self.tree and not named:
            raise UserError("The data has no place. Set data.root=FOLDER.")
        # The image and mask folders of a detection dataset would pass for classes.
        guessing = classify and settings.format == "auto" and not named
        if self.tree and (found := _discover(self.tree, self.readers, findings)):
            if guessing and any(r.discover(self.tree) for r in all_formats() if r.has_boxes):
                raise _nothing_found(self.tree, self.readers)
            self._reader, sources = found
            has_train = any(source.split == "train" for source in sources)
            for source in sources:
                if source.split or not has_train:
                    self._discovered[source.split or "train"].append(source)
                else:
                    findings.note(Problem.OTHER_LABELS, str(source.path))
        elif self.tree and not named:
            raise _nothing_found(self.tree, self.readers)

    def _named(self, split: str) -> tuple[str, str] | None:
        """The key that names a split's labels, and its value."""
        paths = self.settings.paths(split)
        if paths.annotations:
            return f"data.{split}.annotations", paths.annotations
        if paths.images and self.readers == [FOLDERS]:
            return f"data.{split}.images", paths.images
        return None

    def _sources(self, split: str) -> list[Source]:
        """What was discovered for a split, less the files that a key gives to another."""
        if not self._discovered[split]:
            return []
        places = [self._place(*named) for other in SPLITS if (named := self._named(other))]
        taken = {place.root.resolve() for place in places if not place.pattern}
        return [source for source in self._discovered[split] if source.path.resolve() not in taken]

    def has(self, split: str) -> bool:
        """Whether a key names this split, or discovery has found it."""
        return bool(self._named(split) or self._sources(split))

    def _around(self, path: Path) -> Tree:
        return self.tree if self.tree and self.tree.holds(path) else Tree(_dataset_around(path))

    def _explicit(self, place: Tree, split: str) -> tuple[LabelFormat, Source]:
        path, readers = place.root, self.readers + [COCO] * (self.readers == [TFRECORD])
        if path.suffix.lower() in (".yaml", ".yml", ".txt") and YOLO in readers:
            # A dataset's YAML or a list of images says nothing without the label files near it.
            sources = yolo.discover(self._around(path))
            if sources and path.suffix.lower() != ".txt":
                return YOLO, _only(_for_split(sources, split), split)
            if sources and yolo.is_image_list(path):
                return YOLO, Source(split, path, tuple({f: 0 for s in sources for f in s.files}))
        if found := _discover(place, readers, self.findings):
            reader, sources = found
            if place.pattern and sources[0].files:
                return reader, source_of(split, [file for s in sources for file in s.files])
            return reader, _only(_for_split(sources, split), split)
        if path.is_file() and (single := [r for r in readers if r.single_file]):
            return single[0], Source(None, path)  # its errors say what the file lacks
        raise _nothing_found(place, self.readers)

    def locate(self, split: str) -> Located:
        """The files of a split, and their format."""
        if named := self._named(split):
            reader, source = self._explicit(self._place(*named), split)
        elif sources := self._sources(split):
            reader, source = self._reader, _only(sources, split)
        else:
            present = " and ".join(other for other in SPLITS if self.has(other))
            raise UserError(
                f"The data has no {split} split, only {present}. "
                f"Name the labels to use with data.{split}.annotations."
            )
        around = self._around(source.path)
        in_root = around is self.tree
        labels = Tree(source.path) if reader.single_file and not in_root else around
        if given := self.settings.paths(split).images:
            images = self._place(f"data.{split}.images", given)
        else:
            images = self.tree or around
        shards: tuple[Path, ...] = ()
        # A JSON file may lie anywhere, so its own surroundings are searched only when need be.
        if (
            reader is COCO
            and (given or self.tree)
            and images.by_folder(RECORDS)
            and not images.images
        ):
            found = _for_split(tfrecord.discover(images), split)
            shards = tuple(file for each in found for file in each.files)
        return Located(reader, source, labels, images, shards)
