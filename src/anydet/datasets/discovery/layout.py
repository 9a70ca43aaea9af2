"""Deciding which files hold each split, and in which format."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from anydet.datasets.discovery.places import local_tree
from anydet.datasets.formats import FORMATS, LabelFormat, all_formats, coco_files, tfrecord
from anydet.datasets.formats.coco import COCO
from anydet.datasets.formats.csv_boxes import CSV_BOXES
from anydet.datasets.formats.folders import FOLDERS
from anydet.datasets.formats.masks.files import refuse_unpaired_masks
from anydet.datasets.formats.parsing.split_lists import listed_sources, split_of_list
from anydet.datasets.formats.parsing.text_files import read_json
from anydet.datasets.formats.tfrecord import TFRECORD
from anydet.datasets.formats.unread import unread_format
from anydet.datasets.formats.yolo import reader as yolo
from anydet.datasets.formats.yolo.reader import YOLO
from anydet.datasets.index import Fields
from anydet.datasets.needs import LabelNeeds
from anydet.datasets.settings import SPLITS, DataSettings
from anydet.datasets.sources import SOURCES
from anydet.datasets.tree import Source, Tree, source_of
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.inputs.file_kinds import RECORDS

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
        refuse_unpaired_masks(tree)
        cure = "For class folders use model=classifier; for a detector, export COCO JSON"
    elif other and not other.has_boxes:
        cure = f"It holds {other.name} labels, which are for model=classifier with data.format=auto"
    elif other:
        instead = (
            "data.format=folders ignores them" if FOLDERS in readers else "use data.format=auto"
        )
        cure = f"It holds {other.name} labels, which are for a detector; {instead}"
    elif unread := unread_format(tree):
        cure = unread
    elif archive := next(tree.files(".zip"), None):
        cure = f"If they are in {archive.name}, give that file as data.root"
    sought = f"{readers[0].name} ".replace("folders", "class folder") * (len(readers) == 1)
    return UserError(f"No {sought}labels were found in {tree.root}. {cure}.")


def _discover(tree: Tree, readers: list[LabelFormat], fields: Fields = ()) -> list[Found]:
    """The formats that a tree holds. The first is the one to read."""
    found = []
    for reader in readers:
        # COCO alone has a file for each task.
        sources = coco_files.discover(tree, fields) if reader is COCO else reader.discover(tree)
        if sources:
            found.append((reader, listed_sources(tree, sources)))
    if not tree.images:  # then only records can hold the pictures
        found.sort(key=lambda pair: pair[0] is not TFRECORD)
    # Any two folders of images look like classes.
    found[1:] = [pair for pair in found[1:] if pair[0] is not FOLDERS]
    return found


def _training_first(found: list[Found]) -> list[Found]:
    """A format that has only a test split must not hide one that can be trained on."""
    return sorted(found, key=lambda pair: not any(s.split in ("train", None) for s in pair[1]))


def _for_split(sources: list[Source], split: str) -> list[Source]:
    """In a place that a key names: the sources of that split, or all if none is named for it."""
    return [source for source in sources if source.split == split] or sources


def _only(sources: list[Source], split: str) -> Source:
    if len(sources) > 1:
        raise UserError(
            f"The {split} labels could be {first_few([source.path for source in sources], 4)}. "
            f"List those to join as data.{split}.annotations=[a,b], or if they are versions of "
            "one set, name the right one."
        )
    return sources[0]


def _has_photos(tree: Tree, source: Source) -> bool:
    """Whether a tree has images besides the masks that are a source's labels."""
    masks = set(source.files)
    return any(f / name not in masks for f, names in tree.images.items() for name in names)


def _dataset_around(labels: Path) -> Path:
    """Where to look for images when only the labels' path is known."""
    folder = labels if labels.is_dir() else labels.parent
    if folder.parent.name.lower() in _LABEL_FOLDERS:  # as in labels/train
        folder = folder.parent
    while folder.name.lower() in _LABEL_FOLDERS:
        folder = folder.parent
    return folder


class Layout:
    """The splits of a dataset. `task` says which kind of labels to look for; None is any."""

    def __init__(self, settings: DataSettings, task: LabelNeeds | None) -> None:
        self.settings = settings
        self._fields = task.optional_fields if task else ()
        classify = task.reads_image_classes if task else None
        self.readers = _candidate_readers(settings.format, classify)
        tree_of = partial(local_tree, encoding=settings.encoding)
        self.tree = tree_of("data.root", settings.root) if settings.root else None
        if self.tree and self.tree.root.suffix.lower() in (".yaml", ".yml"):  # as YOLO's users do
            self.tree = Tree(self.tree.root.parent)
        if self.tree and not self.tree.root.is_dir():
            raise UserError(
                f"data.root: {self.tree.root} is a file. Give its folder or a zip archive, or name "
                "a label file as data.train.annotations."
            )
        self._place = cache(partial(tree_of, root=self.tree.root if self.tree else None))
        self._discovered: dict[str, list[Source]] = defaultdict(list)
        self._others: list[Found] = []  # recognised, and not taken for any split
        self._reader = FOLDERS if FOLDERS in self.readers else self.readers[0]
        named = any(self._named(split) for split in SPLITS)
        if not self.tree and not named:
            raise UserError("The data has no place. Set data.root=FOLDER.")
        # The image and mask folders of a detection dataset would pass for classes.
        guessing = classify and settings.format == "auto" and not named
        if self.tree and (found := _discover(self.tree, self.readers, self._fields)):
            (self._reader, sources), *self._others = _training_first(found)
            if guessing and self._reader is FOLDERS:
                # A table of boxes is often a mere extra beside class folders.
                detectors = [r for r in all_formats() if r.has_boxes and r is not CSV_BOXES]
                if any(detector.discover(self.tree) for detector in detectors):
                    raise _nothing_found(self.tree, self.readers)
            has_train = any(source.split == "train" for source in sources)
            for source in sources:
                if source.split or not has_train:
                    self._discovered[source.split or "train"].append(source)
                else:
                    self._others.append((self._reader, [source]))
        elif self.tree and not named:
            raise _nothing_found(self.tree, self.readers)

    def _named(self, split: str) -> list[tuple[str, str]]:
        """The key that names a split's labels, with each of its paths."""
        paths = self.settings.paths(split)
        if paths.label_places:
            return [(f"data.{split}.annotations", path) for path in paths.label_places]
        if self._reader is FOLDERS and not any(reader.has_boxes for reader in self.readers):
            return [(f"data.{split}.images", path) for path in paths.image_places]
        return []

    def _sources(self, split: str) -> list[Source]:
        """What was discovered for a split, less the files that a key gives to another."""
        if not self._discovered[split]:
            return []
        places = (self._place(*named) for other in SPLITS for named in self._named(other))
        taken = {place.root.resolve() for place in places if not place.pattern}
        return [source for source in self._discovered[split] if source.path.resolve() not in taken]

    def has(self, split: str) -> bool:
        """Whether a key names this split, or discovery has found it."""
        return bool(self._named(split) or self._sources(split))

    def passed_over(self) -> dict[Path, str]:
        """The label files that were recognised and not chosen, with the names of their formats."""
        replaced = [s for split in SPLITS if self._named(split) for s in self._discovered[split]]
        found = [*self._others, (self._reader, replaced)]
        files: dict[Path, str] = {}
        for reader, sources in found:
            if reader is not FOLDERS:  # its images are counted as images
                files |= {file: reader.name for source in sources for file in source.paths}
        for split in SPLITS:  # two readers may both know a file
            for source in () if self._named(split) else self._discovered[split]:
                for file in source.paths if files else ():
                    files.pop(file, None)
        return files

    def named_files(self, split: str) -> list[Path]:
        """The files in the places that a key names for a split's labels."""
        folders = [self._place(*named).folders for named in self._named(split)]
        return [f / name for each in folders for f, names in each.items() for name in names]

    def _around(self, path: Path) -> Tree:
        return self.tree if self.tree and self.tree.holds(path) else Tree(_dataset_around(path))

    def _explicit(self, place: Tree, split: str) -> Found:
        if beside := coco_files.file_beside(place.root, self._fields):
            return COCO, [Source(None, beside)]
        path, readers = place.root, self.readers + [COCO] * (self.readers == [TFRECORD])
        if path.suffix.lower() in (".yaml", ".yml", ".txt") and YOLO in readers:
            # A dataset's YAML or a list of images says nothing without the label files near it.
            sources = yolo.discover(self._around(path))
            if sources and path.suffix.lower() != ".txt":
                return YOLO, [_only(_for_split(sources, split), split)]
            if sources and yolo.is_image_list(path):
                return YOLO, [Source(split, path, tuple({f: 0 for s in sources for f in s.files}))]
        if found := _discover(place, readers, self._fields):
            (reader, sources), *others = found
            self._others += others
            if place.pattern and sources[0].files:
                return reader, [source_of(split, [file for s in sources for file in s.files])]
            sources = _for_split(sources, split)
            return reader, sources if place.pattern else [_only(sources, split)]
        is_list = split_of_list(path.name)
        for reader, sources in _discover(self._around(path), readers) if is_list else ():
            if listed := [source for source in sources if source.path == path and source.files]:
                return reader, listed
        if path.is_file() and (single := [r for r in readers if r.single_file]):
            return single[0], [Source(None, path)]  # its errors say what the file lacks
        adds_to_others = FOLDERS in readers and len(self._named(split)) > 1
        if adds_to_others and any(folder.parent == path for folder in place.images):
            return FOLDERS, [Source(None, path)]  # one class, too few to be discovered
        raise _nothing_found(place, self.readers)

    def locate(self, split: str) -> list[Located]:
        """The files of each of a split's label sets, and their formats."""
        if named := self._named(split):
            sets = [self._explicit(self._place(*each), split) for each in named]
        elif sources := self._sources(split):
            sets = [(self._reader, [_only(sources, split)])]
        else:
            present = " and ".join(other for other in SPLITS if self.has(other))
            raise UserError(
                f"The data has no {split} split, only {present}. "
                f"Name the labels to use with data.{split}.annotations."
            )
        given: Sequence[str | None] = self.settings.paths(split).image_places or (None,)
        if len(given) not in (1, len(sets)):
            raise UserError(
                f"data.{split}.images lists {len(given)} folders, for {len(sets)} label sets. Give "
                f"one folder, or one for each of data.{split}.annotations."
            )
        located = {
            (source.path, source.files): self._with_images(reader, source, split, images)
            for (reader, sources), images in zip(sets, cycle(given))
            for source in sources
        }
        return list(located.values())

    def _with_images(
        self, reader: LabelFormat, source: Source, split: str, given: str | None
    ) -> Located:
        around = self._around(source.path)
        in_root = around is self.tree
        for place in () if in_root else (self._place(*named) for named in self._named(split)):
            if not place.pattern and place.holds(around.root):  # a whole export has been named
                around = place
        labels = Tree(source.path) if reader.single_file and not in_root else around
        if given:
            images = self._place(f"data.{split}.images", given)
        elif not in_root and len(self._named(split)) > 1 and _has_photos(around, source):
            images = around  # a further export, which has brought its own images
        else:
            images = self.tree or around
        shards: tuple[Path, ...] = ()
        # A JSON file may lie anywhere, so its own surroundings are searched only when need be.
        may_have_shards = reader is COCO and (given or self.tree)
        if may_have_shards and images.by_folder(RECORDS) and not images.images:
            found = _for_split(tfrecord.discover(images), split)
            shards = tuple(file for each in found for file in each.files)
        return Located(reader, source, labels, images, shards)
