"""Deciding which files hold each split, and in which format."""

from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from anydet.data.findings import Findings, Problem
from anydet.data.formats import coco, folders, voc
from anydet.data.settings import SPLITS, DataSettings
from anydet.data.text_files import read_json
from anydet.data.tree import Source, Tree
from anydet.errors import UserError, first_few

# Where a folder holds several formats, the first wins.
_READERS: tuple[ModuleType, ...] = (coco, voc, folders)


class Located(NamedTuple):
    reader: ModuleType
    source: Source
    images: Tree


def format_name(reader: ModuleType) -> str:
    return reader.__name__.rpartition(".")[2]


def _candidate_readers(name: str, classify: bool | None) -> list[ModuleType]:
    if name == "auto":
        return [reader for reader in _READERS if classify in (None, reader is folders)]
    if readers := [reader for reader in _READERS if format_name(reader) == name]:
        return readers
    known = ", ".join(map(format_name, _READERS))
    raise UserError(f"data.format={name} is unknown. Use auto, {known} or synthetic.")


def _existing(key: str, value: str, root: Path | None) -> Path:
    """A relative path is tried under `data.root`, then in the working folder."""
    given = Path(value).expanduser()
    tried = [root / given, given] if root else [given]
    for path in tried:
        if path.exists():
            return path.absolute()
    raise UserError(f"{key}: {tried[0].absolute()} does not exist. Check the path.")


def _nothing_found(tree: Tree, readers: list[ModuleType]) -> UserError:
    if coco in readers:
        for path in list(tree.files(".json"))[:20]:
            read_json(path)  # a broken file is the likelier cause, and has its own message
    for reader in _READERS:
        if reader not in readers and reader.discover(tree):
            if reader is folders:
                cure = "For class folders use model=classifier; for a detector, export COCO JSON"
            else:
                cure = f"It holds {format_name(reader)} labels, which are for a detector"
                cure += "; data.format=folders ignores them" * (folders in readers)
            break
    else:
        cure = "Set data.root to the folder that holds them, or name data.train.annotations"
    sought = " or ".join(map(format_name, readers)).replace("folders", "class folder")
    return UserError(f"No {sought} labels were found in {tree.root}. {cure}.")


def _discover(
    tree: Tree, readers: list[ModuleType], findings: Findings
) -> tuple[ModuleType, list[Source]] | None:
    found = [(reader, sources) for reader in readers if (sources := reader.discover(tree))]
    for reader, sources in found[1:]:
        if reader is not folders:  # any two folders of images look like classes
            example = f"{sources[0].path} ({format_name(reader)})"
            findings.note(Problem.OTHER_LABELS, example, count=len(sources))
    return found[0] if found else None


def _only(sources: list[Source], split: str) -> Source:
    if len(sources) > 1:
        raise UserError(
            f"The {split} labels could be {first_few([source.path for source in sources], 4)}. "
            f"Choose one with data.{split}.annotations."
        )
    return sources[0]


def _explicit(
    path: Path, split: str, readers: list[ModuleType], findings: Findings
) -> tuple[ModuleType, Source]:
    if found := _discover(Tree(path), readers, findings):
        return found[0], _only(found[1], split)
    if path.is_file() and coco in readers:
        return coco, Source(None, path)  # its errors say what the file lacks
    raise _nothing_found(Tree(path), readers)


def _dataset_around(labels: Path) -> Path:
    """Where to look for images when only the labels' path is known."""
    folder = labels if labels.is_dir() else labels.parent
    while folder.name.lower() in ("annotations", "annotation", "labels", "imagesets", "main"):
        folder = folder.parent
    return folder


class Layout:
    """The splits of a dataset. `classify` says which kind of labels to look for; None is either."""

    def __init__(self, settings: DataSettings, classify: bool | None, findings: Findings) -> None:
        self.settings, self.findings = settings, findings
        self.readers = _candidate_readers(settings.format, classify)
        self.tree = Tree(_existing("data.root", settings.root, None)) if settings.root else None
        if self.tree and not self.tree.root.is_dir():
            raise UserError(
                f"data.root: {self.tree.root} is a file. Give its folder, or name a label file "
                "as data.train.annotations."
            )
        self._discovered: dict[str, list[Source]] = defaultdict(list)
        self._reader = self.readers[0]
        named = any(self._named(split) for split in SPLITS)
        if not self.tree and not named:
            raise UserError("The data has no place. Set data.root=FOLDER.")
        # The image and mask folders of a detection dataset would pass for classes.
        guessing = classify and settings.format == "auto" and not named
        if self.tree and (found := _discover(self.tree, self.readers, findings)):
            if guessing and any(r.discover(self.tree) for r in _READERS if r is not folders):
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
        if paths.images and self.readers == [folders]:
            return f"data.{split}.images", paths.images
        return None

    def _named_path(self, split: str) -> Path | None:
        named = self._named(split)
        return _existing(*named, self.tree.root if self.tree else None) if named else None

    def _sources(self, split: str) -> list[Source]:
        """What was discovered for a split, less the files that a key gives to another."""
        if not self._discovered[split]:
            return []
        taken = {path.resolve() for other in SPLITS if (path := self._named_path(other))}
        return [source for source in self._discovered[split] if source.path.resolve() not in taken]

    def has(self, split: str) -> bool:
        return bool(self._named(split) or self._sources(split))

    def locate(self, split: str) -> Located:
        if path := self._named_path(split):
            reader, source = _explicit(path, split, self.readers, self.findings)
        elif sources := self._sources(split):
            reader, source = self._reader, _only(sources, split)
        else:
            present = " and ".join(other for other in SPLITS if self.has(other))
            raise UserError(
                f"The data has no {split} split, only {present}. "
                f"Name the labels to use with data.{split}.annotations."
            )
        if images := self.settings.paths(split).images:
            root = self.tree.root if self.tree else None
            return Located(reader, source, Tree(_existing(f"data.{split}.images", images, root)))
        return Located(reader, source, self.tree or Tree(_dataset_around(source.path)))
