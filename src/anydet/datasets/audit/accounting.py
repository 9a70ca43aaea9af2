"""Accounting for every image and label file under the root: it is used, or a finding says why not.

This works from the tree, the sources and the built indexes, so it holds for any format's reader.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from anydet.datasets.discovery.layout import Layout, Located
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.formats.parsing.records import PLACE
from anydet.datasets.formats.parsing.split_lists import image_sets_of, split_of_list
from anydet.datasets.settings import SPLITS
from anydet.datasets.tree import (
    Tree,
    is_image_name,
    shared_start,
    split_named,
    stem_of,
    words_of,
)
from anydet_runtime.errors import first_few
from anydet_runtime.inputs.file_kinds import IMAGE_SUFFIXES, LABEL_SUFFIXES, suffix_of

# Files that describe labels, and hold none: class lists, projects' settings, prose.
_SIDE_FILE = re.compile(
    r".*\.(ya?ml|names|labels|pbtxt|data)|(readme|licen[cs]e|citation|requirements|notes?\.).*"
    r"|(_|predefined_|obj_)?(class(es)?|labels?|names|categories)\.txt|sample_?submission\.csv"
    r"|(_?(class|label)[-_ ]?(names?|map(ping)?|list|colou?rs?|dict)|_?classes|id2label|meta"
    r"|key_id_map|obj_class_to_machine_color)(_seg)?\.(txt|json|csv)",
    re.IGNORECASE,
)
_UNREAD_PICTURES = "jxl psd svg exr hdr raw cr2 cr3 nef arw dng dcm nii nrrd svs ndpi czi"
_UNREAD_OTHERS = "mp4 avi mov mkv npy npz mat csv tsv jsonl ndjson geojson xlsx parquet"
_UNREAD_KINDS = frozenset(f".{kind}" for kind in f"{_UNREAD_PICTURES} {_UNREAD_OTHERS}".split())
_MASK_FOLDER = re.compile("mask|segmentation|annot", re.IGNORECASE)
# With a split's word, these name its data. Others name something else, as in `val_results`.
_DATA_WORD = re.compile(
    r"(image|img|photo|label|annotation|anno|annot|ann|instance|mask|box|bbox|set|split|region"
    r"|file|data|dataset|coco|voc|yolo|via|json|xml|txt|gt|v)(e?s)?"
)


class Read(NamedTuple):
    """One label set that has been read, and the image files that it names, usable or not."""

    split: str
    located: Located
    images: Sequence[str]


class _Files:
    """A set of files, which holds one under any spelling of its folder."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self._real = cache(os.path.realpath)
        self._names: dict[str, set[str]] = defaultdict(set)
        self.add(files)

    def add(self, files: Iterable[str | Path]) -> None:
        for file in files:
            folder, _, name = str(file).partition(PLACE)[0].rpartition(os.sep)
            self._names[self._real(folder)].add(name)

    def names_in(self, folder: Path) -> Collection[str]:
        return self._names.get(self._real(str(folder)), ())

    def __contains__(self, file: Path) -> bool:
        return file.name in self.names_in(file.parent)


def _is_image(file: Path) -> bool:
    return is_image_name(file.name)


def _stem(name: str) -> str:
    """The same for `a.png`, `a.txt` and `a.png.txt`."""
    return stem_of(name.rpartition(".")[0])


def _first_bytes(file: Path) -> bytes:
    """Without what a cut-off copy or an editor leaves in a file that holds nothing."""
    try:
        with file.open("rb") as opened:
            return opened.read(4096).replace(b"\0", b"").strip(b" \t\r\n\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


def _is_list(file: Path) -> bool:
    """Whether a text file lists the images of a split, as Pascal VOC's and darknet's do."""
    if suffix_of(file.name) != ".txt":
        return False
    if split_of_list(file.name) or image_sets_of(file):
        return True
    first_line = _first_bytes(file).partition(b"\n")[0].strip().decode("latin-1")
    return is_image_name(first_line)


def _label_files(read: Read) -> Iterator[Path]:
    """The files that a reader has taken labels from."""
    reader, source, tree = read.located.reader, read.located.source, read.located.labels
    yield from (source.path, *read.located.shards)
    if not source.path.is_file():
        yield from source.files
        if source.files and _is_image(source.files[0]):  # masks, which may come with class maps
            stems, home = {_stem(file.name) for file in source.files}, source.path.parent
            for folder, names in tree.images.items():
                if folder.is_relative_to(home) and _MASK_FOLDER.search(folder.name):
                    yield from (folder / name for name in names if _stem(name) in stems)
    elif reader.single_file or not _is_list(source.path) or any(map(_is_image, source.files[:1])):
        yield from source.files
    else:  # a list names images, and each has the label file of its name
        stems = {_stem(image.rpartition(os.sep)[2]) for image in read.images}
        if source.files:
            yield from (file for file in source.files if _stem(file.name) in stems)
            return
        nearest_last = sorted(
            tree.folders, key=lambda f: (shared_start(f.parts, source.path.parts), -len(str(f)))
        )
        yield from {
            (stem, suffix): folder / name
            for folder in nearest_last
            for name in tree.folders[folder]
            if (suffix := suffix_of(name)) in LABEL_SUFFIXES and (stem := _stem(name)) in stems
        }.values()


def _split_of_data(name: str) -> str | None:
    """The split whose data a file or a folder of this name would hold."""
    split = split_named(name)
    others = (word for word in words_of(name) if not split_named(word))
    return split if split and all(map(_DATA_WORD.fullmatch, others)) else None


class Accounts:
    """Which of the files under a dataset's root are used by the label sets that were `read`."""

    def __init__(self, layout: Layout, tree: Tree, read: Sequence[Read]) -> None:
        self.layout, self.tree, self.read = layout, tree, read
        self.passed_over = _Files(layout.passed_over())
        self.images = {each.split: _Files() for each in read}
        self.labels = _Files(file for each in read for file in _label_files(each))
        for each in read:
            self.images[each.split].add(each.images)
        self.used = *self.images.values(), self.labels
        self.unused = [f / name for f in tree.folders for name in self._unused_names(f)]

    def _unused_names(self, folder: Path) -> list[str]:
        names = self.tree.folders[folder]
        for used in self.used:
            taken = used.names_in(folder)
            names = [name for name in names if name not in taken]
        kinds = IMAGE_SUFFIXES | LABEL_SUFFIXES | _UNREAD_KINDS
        names = [name for name in names if suffix_of(name) in kinds]
        return [n for n in names if is_image_name(n) or not _SIDE_FILE.fullmatch(n)]

    def _split_of(self, folder: Path) -> str:
        """The split that has other images in a folder, or that the folder is named for."""
        sharing = (split for split, used in self.images.items() if used.names_in(folder))
        return next(sharing, None) or self.tree.split_at(folder) or "all"

    def note_unused(self, findings_of: Callable[[str], Findings]) -> None:
        """Count each unused file in one finding. All splits must have been read."""
        split_of_folder = cache(self._split_of)
        for file in self.unused:
            suffix = suffix_of(file.name)
            if file in self.passed_over or (suffix in LABEL_SUFFIXES and _is_list(file)):
                continue  # `note_passed_over` counts the first kind, and the second is no labels
            if suffix in IMAGE_SUFFIXES:
                problem = Problem.UNLABELLED_IMAGE
            elif suffix in LABEL_SUFFIXES:
                problem = Problem.UNREAD_LABELS
            else:
                problem = Problem.UNREAD_KIND
            findings_of(split_of_folder(file.parent)).note(problem, str(file))

    def _barren_places(self, split: str) -> Iterator[tuple[Path, list[Path]]]:
        """What is named for a split and gives nothing, with its unused files."""
        tree, root = self.tree, self.tree.root

        def is_ours(folder: Path) -> bool:  # and not the outputs of another trainer
            return "runs" not in folder.relative_to(root).parts

        for file in self.unused:
            if not _is_image(file) and _split_of_data(file.stem) == split and is_ours(file.parent):
                yield file, [file]
        for place in tree.folders:
            if place != root and _split_of_data(place.name) == split and is_ours(place):
                inside = [folder for folder in tree.folders if folder.is_relative_to(place)]
                if not any(used.names_in(folder) for used in self.used for folder in inside):
                    yield place, [file for file in self.unused if file.is_relative_to(place)]

    def reason_to_stop(self, split: str) -> str | None:
        """Why a dataset cannot go without this split, for which no labels were found."""
        images_are_left = any(
            _is_image(file) and file not in self.passed_over for file in self.unused
        )
        chosen = bool(self.layout.settings.train.annotations)
        for place, files in self._barren_places(split):
            labels = [f for f in files if not _is_image(f) or f in self.passed_over]
            broken = [f for f in labels if f not in self.passed_over and not _first_bytes(f)]
            if labels and all(f in self.passed_over or _is_list(f) for f in labels):
                if not images_are_left and not all(map(_is_list, labels)):
                    continue  # the same images, in another format
                if image_sets_of(place):
                    continue
            if split == "test":  # which often comes without labels
                stops = any(suffix_of(file.name) != ".txt" for file in broken)
            else:
                stops = bool(broken) or not chosen
            if stops:
                return _barren_message(place, split, labels, broken, chosen)
        return None


def _barren_message(
    place: Path, split: str, labels: list[Path], broken: list[Path], chosen: bool
) -> str:
    if broken:
        cause = "it is empty" if broken == [place] else f"nothing is in {first_few(broken, 2)}"
    elif labels:
        cause = f"the format of the other labels does not read {first_few(labels, 2)}"
    else:
        cause = "it has no labels"
    cure = f"Repair or remove it, or name the labels with data.{split}.annotations."
    if split == "val" and not (broken or chosen):
        cure += " To hold out training images instead, name theirs with data.train.annotations."
    return f"{place} is named for the {split} split, and gives no labelled image: {cause}.\n{cure}"


def note_passed_over(layout: Layout, read: Sequence[Read], findings: Findings) -> None:
    """Count the label files that discovery has recognised, and that no split takes."""
    if not (passed_over := layout.passed_over()):
        return
    used = _Files(file for each in read for file in _label_files(each))
    for split in set(SPLITS) - {each.split for each in read}:
        used.add(layout.named_files(split))
    taken = read[0].located.reader.name
    for file, reader in passed_over.items():
        if file not in used:
            formats = f" ({reader}; {taken} was taken)" if reader != taken else ""
            findings.note(Problem.OTHER_LABELS, f"{file}{formats}")
